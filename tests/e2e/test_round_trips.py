"""Random values of every type, by query and by log, with the database as the oracle."""

import os
from random import Random

import pytest

from harness import values

ROWS = 150
SEED = int(os.environ.get("TIDEMARK_SEED", 0))
LOGGED = {"postgres": values.POSTGRES, "mysql": values.MYSQL, "mariadb": values.MYSQL}
READ_AGAIN = {
    "postgres": values.POSTGRES_READ_AGAIN,
    "mysql": values.MYSQL_READ_AGAIN,
    "mariadb": values.MARIADB_READ_AGAIN,
}


def insert(engine, types, first, chance):
    def literal(maker):
        if chance.random() < 0.1:
            return "NULL"
        return f"$value${maker(chance)}$value$" if engine == "postgres" else maker(chance)

    rows = (", ".join([str(first + row), *map(literal, types.values())]) for row in range(ROWS))
    return f"INSERT INTO t VALUES ({'), ('.join(rows)})"


def load_by_query(project_on, engine, types, chance):
    project = project_on(engine, captures=True)
    if engine == "postgres":
        settings = ["DateStyle = 'SQL, DMY'", "extra_float_digits = -5", "TimeZone = 'Asia/Tehran'"]
        settings += ["bytea_output = escape", "IntervalStyle = iso_8601"]
        for setting in settings:
            project.database.sql(f"ALTER DATABASE {project.database.name} SET {setting}")
        project.database.sql(values.POSTGRES_TYPES)
    columns = ", ".join(f"c{index} {name}" for index, name in enumerate(types))
    project.create(f"CREATE TABLE t (id int PRIMARY KEY, {columns})", strategy="cdc", batch_rows=ROWS)
    assert project.sync(insert(engine, types, 0, chance)) == ROWS
    project.assert_equal()
    return project


@pytest.mark.parametrize("seed", [SEED, *(pytest.param(SEED + more, marks=pytest.mark.full) for more in range(1, 20))])
@pytest.mark.parametrize("engine", LOGGED)
def test_the_log_alone_gives_each_value_as_a_query_does(project_on, engine, seed):
    """The rows are gone from the source by the time that their inserts are read."""
    chance = Random(seed)
    project = load_by_query(project_on, engine, LOGGED[engine], chance)
    project.database.sql(insert(engine, LOGGED[engine], ROWS, chance))
    project.database.sql("CREATE TABLE expected (LIKE t)" if engine == "postgres" else "CREATE TABLE expected LIKE t")
    project.database.sql(f"INSERT INTO expected SELECT * FROM t; DELETE FROM t WHERE id >= {ROWS}")
    assert project.one("run", "--max-batches", 1)["rows_extracted"] == ROWS
    project.assert_equal("expected")
    project.sync("UPDATE t SET id = -1 - id")
    project.assert_equal()
    report = project.one("verify")
    assert (report["status"], report["pending"]) == ("ok", 0)


@pytest.mark.parametrize("engine", READ_AGAIN)
def test_values_that_the_log_spells_otherwise_arrive_alike_too(project_on, engine):
    chance = Random(SEED)
    project = load_by_query(project_on, engine, READ_AGAIN[engine], chance)
    project.sync(insert(engine, READ_AGAIN[engine], ROWS, chance))
    project.assert_equal()
