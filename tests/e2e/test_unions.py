"""Many tables of one shape, loaded into one."""

from collections import Counter

import pytest

from harness.change_log import replay

ENTRIES = {
    "cursor": {"cursor": "u"},
    "cdc": {"strategy": "cdc"},
    "hash": {"strategy": "hash"},
    "xmin": {"strategy": "xmin"},
    "full": {"strategy": "full"},
}


class Tenants:
    """Schemas with a table `invoices`. On MySQL they are databases, and so have the test's own in their names."""

    def __init__(self, project, count, **entry):
        self.project, self.sql, self.prefix = project, project.database.sql, f"{project.database.name}_"
        self.numbers = set()
        for number in range(count):
            self.add(number)
        project.define(invoices={"union": f"{self.prefix}*.invoices", **entry})

    def __getitem__(self, number):
        return f"{self.prefix}{number}.invoices"

    def add(self, number, columns="u int NOT NULL, total int"):
        self.numbers.add(number)
        self.sql(f"""
            CREATE SCHEMA {self.prefix}{number}; CREATE TABLE {self[number]} (id int PRIMARY KEY, {columns});
            INSERT INTO {self[number]} (id, u) VALUES (1, 1), (2, 2)
        """)

    def remove(self, number):
        self.numbers.remove(number)
        self.sql(f"DROP TABLE {self[number]}; DROP SCHEMA {self.prefix}{number}")

    def assert_equal(self, lake=None):
        """A column that a member lacks is NULL in its rows."""

        def counted(rows):
            return Counter(frozenset((name, value) for name, value in row.items() if value is not None) for row in rows)

        listing = "SELECT table_schema, column_name FROM information_schema.columns WHERE table_name = 'invoices'"
        columns, expected = {}, []
        for schema, column in self.sql(listing):
            columns.setdefault(f"{schema}.invoices", []).append(column)
        for member in map(self.__getitem__, self.numbers):
            rows = self.sql(f"SELECT {', '.join(columns[member])} FROM {member}")
            expected += [dict(zip(columns[member], row, strict=True), _tm_source=member) for row in rows]
        lake = self.project.arrow() if lake is None else lake
        own = [name for name in lake.column_names if name.startswith("_tm_") and name != "_tm_source"]
        found, expected = counted(lake.drop_columns(own).to_pylist()), counted(expected)
        assert found == expected, f"missing {list(expected - found)[:3]}, extra {list(found - expected)[:3]}"


def come_and_go(project, count, strategy):
    tenants = Tenants(project, count, **ENTRIES[strategy])
    assert project.one("run")["batches"] == 1
    tenants.assert_equal()

    for number in range(count):
        tenants.sql(f"UPDATE {tenants[number]} SET u = {1000 - number}, total = {number} WHERE id = 1")
    assert project.one("run")["batches"] == 1
    tenants.assert_equal()

    # Each has a bookmark of its own, so a low cursor in one is not behind another's.
    tenants.add(count, "u int NOT NULL, total bigint DEFAULT 5000000000, note varchar(9) DEFAULT 'new'")
    tenants.remove(0)
    tenants.sql(f"ALTER TABLE {tenants[1]} ADD region varchar(9) DEFAULT 'north'")
    tenants.sql(f"ALTER TABLE {tenants[2]} DROP total")
    tenants.sql(f"TRUNCATE {tenants[3]}")
    tenants.sql(f"INSERT INTO {tenants[3]} VALUES (9, 2000, 9)")
    assert project.one("plan")["action"] in ["none", "reread"]
    project.sync()
    tenants.assert_equal()

    tenants.add(0)
    project.sync(f"INSERT INTO {tenants[count]} (id, u) VALUES (3, 3)")
    tenants.assert_equal()
    assert project.one("plan")["action"] == "none" and project.one("run")["batches"] == 0
    assert project.one("verify")["status"] == "ok"


@pytest.mark.full
@pytest.mark.parametrize("strategy", ["cursor", "cdc"])
def test_200_tenants_stay_equal_as_they_are_added_altered_and_removed(project_on, strategy):
    come_and_go(project_on("postgres", captures=strategy == "cdc"), 200, strategy)


@pytest.mark.parametrize(
    ("engine", "strategy"),
    [
        *(("postgres", strategy) for strategy in ENTRIES),
        ("mysql", "cdc"),
        pytest.param("mysql", "cursor", marks=pytest.mark.full),
        pytest.param("mariadb", "cdc", marks=pytest.mark.full),
        pytest.param("redshift", "hash", marks=pytest.mark.full),
    ],
)
def test_a_few_tenants_do_so_under_each_strategy_and_source(project_on, engine, strategy):
    come_and_go(project_on(engine, captures=strategy == "cdc"), 6, strategy)


@pytest.mark.parametrize("strategy", ["cursor", "hash", "cdc"])
def test_a_member_that_fails_keeps_its_rows_while_the_others_go_on(project_on, strategy):
    project = project_on("postgres", captures=True)
    tenants = Tenants(project, 3, **ENTRIES[strategy])
    project.sync()
    for number in range(3):
        tenants.sql(f"INSERT INTO {tenants[number]} VALUES (3, 3)")
    tenants.sql(f"REVOKE SELECT ON {tenants[1]} FROM owner")
    assert project.one("plan")["action"] == "stop" and tenants[1] in project.failure()
    counts = Counter(project.arrow()["_tm_source"].to_pylist())
    assert [counts[tenants[number]] for number in range(3)] == [3, 2, 3]

    project.sync(f"GRANT SELECT ON {tenants[1]} TO owner")
    tenants.assert_equal()


@pytest.mark.parametrize("write", ["history", "changes"])
def test_a_union_keeps_its_past(project_on, write):
    project = project_on("postgres", captures=True)
    tenants = Tenants(project, 4, strategy="cdc", write=write)
    project.sync()
    tenants.remove(0)
    project.sync(f"UPDATE {tenants[1]} SET total = 1; DELETE FROM {tenants[2]} WHERE id = 1")
    lake = project.arrow()
    tenants.assert_equal(lake.filter(lake["_tm_current"]) if write == "history" else replay(lake, ["_tm_source", "id"]))
    assert lake["_tm_source"].to_pylist().count(tenants[0]) == (2 if write == "history" else 4)


def test_members_whose_types_conflict_are_named_and_nothing_is_lost(project):
    tenants = Tenants(project, 2)
    project.sync()
    tenants.add(2, "u int NOT NULL, total date")
    assert f"column `total` is integer in {tenants[0]}, and date in {tenants[2]}" in project.failure()
    tenants.numbers.remove(2)
    tenants.assert_equal()


def test_a_union_of_nothing_is_an_error(project):
    project.create("CREATE TABLE invoices (id int)", union="tenant_*.invoices")
    assert "`tenant_*.invoices` in `union` matches no table" in project.failure()


def test_names_of_members_stay_text(project):
    for schema in ["o'brien", 'a"; DROP TABLE t; --', "back\\slash"]:
        quoted = '"{}"'.format(schema.replace('"', '""'))
        project.database.sql(f"CREATE SCHEMA {quoted}; CREATE TABLE {quoted}.t AS SELECT 1 AS id")
    project.define(t={"union": "*.t", "key": "id", "cursor": "id"})
    assert project.sync() == 3 and project.sync("""INSERT INTO "o'brien".t VALUES (2)""") == 1
    assert "back\\slash.t" in project.arrow()["_tm_source"].to_pylist()
