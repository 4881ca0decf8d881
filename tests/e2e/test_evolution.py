"""The source's columns change."""

from decimal import Decimal

import pytest

from harness.readers import select

ENTRIES = [{"cursor": "id"}, {"strategy": "xmin"}, {"strategy": "hash"}, {"strategy": "cdc"}]
TABLE = "CREATE TABLE t (id int PRIMARY KEY, cost numeric(6,2), x int); INSERT INTO t VALUES (1, 1.50, 9), (2, 2, 9)"


@pytest.mark.parametrize(
    ("engine", "entry"),
    [*(("postgres", entry) for entry in ENTRIES), ("mysql", ENTRIES[0]), ("mariadb", ENTRIES[3])],
    ids=str,
)
def test_old_rows_get_a_new_columns_values(project_on, engine, entry):
    project = project_on(engine, captures=True)
    project.create("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)", **entry)
    project.sync()
    project.sync("ALTER TABLE t ADD COLUMN tier int NOT NULL DEFAULT 3")
    assert project.rows() == [(1, 3), (2, 3), (3, 3)]
    project.sync("ALTER TABLE t ADD COLUMN note text; UPDATE t SET note = 'filled'")
    project.assert_equal()
    if entry != {"strategy": "hash"}:
        assert project.sync("ALTER TABLE t ADD COLUMN blank text") <= 1


def test_a_column_that_is_added_during_a_first_load_is_filled_too(project):
    project.create(TABLE, cursor="id", batch_rows=1)
    project.text("run", "--max-batches", 1)
    project.sync("ALTER TABLE t ADD tier int DEFAULT 3")
    project.assert_equal()


def test_an_append_table_is_told_that_its_old_rows_lack_a_new_column(project):
    project.create(TABLE, cursor="id", write="append")
    project.sync()
    project.database.sql("ALTER TABLE t ADD tier int DEFAULT 3")
    assert project.one("run")["warnings"] == ["column `tier` is new, and NULL in rows loaded earlier"]


@pytest.mark.parametrize("entry", ENTRIES[1:], ids=str)
def test_a_rename_keeps_its_values_and_a_namesake_inherits_none(project_on, entry):
    project = project_on("postgres", captures=True)
    project.create(TABLE, **entry)
    project.sync()
    project.sync("""
        UPDATE t SET x = 8 WHERE id = 2; ALTER TABLE t RENAME cost TO price; ALTER TABLE t ALTER id TYPE bigint;
        ALTER TABLE t DROP x; ALTER TABLE t ADD x text;
        INSERT INTO t VALUES (5000000000, 2.25, 'new'); UPDATE t SET price = 1.75 WHERE id = 1""")
    expected = [(1, Decimal("1.75"), None), (2, Decimal("2.00"), None), (5_000_000_000, Decimal("2.25"), "new")]
    assert select(project, "id, price, x") == expected and "cost" not in project.arrow().column_names
    assert project.one("verify")["status"] == "ok"
    project.text("rebuild", "t")
    assert select(project, "id, price, x") == expected

    project.database.sql("ALTER TABLE t ALTER price TYPE numeric(9,4)")
    assert "changed from numeric(6,2) to numeric(9,4)" in project.one("run")["doubts"][0]
    assert sorted(map(str, project.arrow()["price"].to_pylist())) == ["1.7500", "2.0000", "2.2500"]


def test_a_renamed_key_is_followed_and_mysql_needs_to_be_told(project_on):
    project = project_on("mysql")
    project.create(TABLE)
    project.sync()
    project.define(t={"renamed": {"cost": "price", "id": "number"}})
    renames = "ALTER TABLE t RENAME COLUMN cost TO price, RENAME COLUMN id TO number"
    assert project.sync(f"{renames}; UPDATE t SET price = 3 WHERE number = 2") == 1
    assert select(project, "number, price") == [(1, Decimal("1.50")), (2, Decimal("3.00"))]


@pytest.mark.parametrize("change", ["ADD y int", "DROP x", "ALTER x TYPE bigint", "RENAME x TO y"])
def test_a_frozen_table_stops_and_loses_nothing(project, change):
    project.create(TABLE, schema_changes="freeze")
    project.sync()
    written = project.files("curated")
    project.database.sql(f"ALTER TABLE t {change}; INSERT INTO t (id) VALUES (3)")
    assert "schema_changes: freeze" in project.failure() and project.files("curated") == written
    project.define(t={})
    project.sync()
    project.define(t={"schema_changes": "freeze"})
    project.sync("INSERT INTO t (id) VALUES (4)")
    assert select(project, "id") == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize("key", [[], ["id"]], ids=["keyless", "keyed"])
def test_a_table_can_ignore_new_columns(project, key):
    project.create(TABLE, schema_changes="ignore", key=key)
    project.sync()
    project.sync("ALTER TABLE t ADD y int DEFAULT 1")
    project.sync("UPDATE t SET x = 0, y = 2 WHERE id = 1")
    assert [row[2:] for row in project.rows()] == [(0,), (9,)] and project.one("verify")["status"] == "ok"


def test_a_dropped_table_is_rebuilt_from_the_raw_zone_until_that_has_expired(project):
    project.create(TABLE)
    project.sync()
    project.sync("DELETE FROM t WHERE id = 1")
    project.state_sql("DELETE FROM catalog WHERE zone = 'curated'")
    assert "has been dropped" in project.failure()
    project.text("rebuild", "t")
    project.assert_equal()

    project.define(t={"retain": {"raw": "0s"}})
    assert project.one("maintain")["batches_expired"] == 2
    assert not project.files("raw") and project.state_sql("SELECT * FROM partitions") == []
    assert "have expired" in project.text("rebuild", "t", code=1)[1]
    project.state_sql("DELETE FROM records")
    project.text("bookmark", "rebuild", "t")
    project.sync("INSERT INTO t VALUES (3)")
    project.assert_equal()


@pytest.mark.parametrize("write", ["history", "changes"])
def test_a_full_load_never_gives_a_new_column_the_name_of_one_in_the_past(project, write):
    table = "CREATE TABLE t (id int PRIMARY KEY, a int); INSERT INTO t VALUES (1, 1)"
    project.create(table, strategy="full", write=write)
    project.sync()
    project.sync("ALTER TABLE t DROP a")
    project.sync("ALTER TABLE t ADD a text DEFAULT 'new'")
    rows = project.arrow()
    assert set(rows["a"].to_pylist()) == {None, "new"} and 1 in rows["a_dropped"].to_pylist()
