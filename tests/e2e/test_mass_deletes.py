"""The mass-delete guard under each strategy, and what counts as a delete."""

import pytest

TABLE = "CREATE TABLE t (id int PRIMARY KEY, gone int)"
FILL = "INSERT INTO t SELECT n, 0 FROM generate_series({}, {}) n".format
CDC = {"strategy": "cdc"}
BUSY = "CREATE TABLE IF NOT EXISTS busy (n int); INSERT INTO busy SELECT generate_series(1, 100000)"
LAG = "SELECT pg_current_wal_lsn() - confirmed_flush_lsn FROM pg_replication_slots WHERE database = current_database()"


@pytest.fixture
def project(project_on):
    return project_on("postgres", captures=True)


def held(project):
    return project.arrow().num_rows


@pytest.mark.parametrize(
    ("entry", "statement"),
    [
        (CDC, "DELETE FROM t"),
        (CDC, "TRUNCATE t"),
        (CDC | {"write": "history"}, "TRUNCATE t"),
        (CDC | {"verify": "rate(1 day)"}, "DELETE FROM t"),
        (CDC | {"soft_delete": "gone"}, "UPDATE t SET gone = 1"),
        ({"strategy": "xmin", "soft_delete": "gone"}, "UPDATE t SET gone = 1"),
    ],
    ids=str,
)
def test_emptying_a_table_waits_for_confirmation_and_is_then_counted(project, entry, statement):
    project.create(f"{TABLE}; {FILL(1, 3000)}", **entry)
    project.sync()
    project.database.sql(statement)
    assert "would delete 3000 of the table's 3000 rows" in project.failure() and held(project) == 3000
    report = project.one("run", "t", "--allow-deletes")
    assert (report["rows_extracted"], report["rows_deleted"]) == (3000, 3000)
    assert held(project) == (3000 if entry.get("write") else 0)

    project.sync(FILL(3001, 6000))
    project.database.sql(statement.replace("gone = 1", "gone = 1 WHERE gone = 0"))
    assert "--allow-deletes" in project.failure()


def test_the_guard_counts_batches_that_the_curated_table_does_not_have_yet(project):
    project.create(f"{TABLE}; {FILL(1, 3000)}", **CDC)
    project.text("run", "--stop-after", "raw")
    project.database.sql("DELETE FROM t WHERE id > 1000")
    assert "would delete 2000 of the table's 3000 rows" in project.failure()


def test_a_mass_delete_cannot_slip_through_in_small_batches(project):
    project.create(f"{TABLE}; {FILL(1, 3000)}", **CDC)
    project.sync()
    project.define(t=CDC | {"batch_rows": 400})
    project.database.sql("DELETE FROM t")
    assert "of the table's 3000 rows" in project.failure()
    project.text("rebuild", "t")
    assert held(project) >= 1500


@pytest.mark.parametrize(
    "statements",
    [
        "DELETE FROM t WHERE id > 1500",
        f"{FILL(3001, 9000)}; DELETE FROM t WHERE id > 3000",
        f"DELETE FROM t; {FILL(1, 3000)}",
        f"TRUNCATE t; {FILL(1, 3000)}",
    ],
)
def test_half_a_table_a_queue_and_a_refresh_are_no_mass_delete(project, statements):
    project.create(f"{TABLE}; {FILL(1, 3000)}", **CDC)
    project.sync()
    project.sync(statements)
    project.assert_equal()


def test_hold_log_lets_the_log_go_but_does_not_get_round_the_guard(project):
    project.source["hold_log"] = "1 MB"
    project.create(f"{TABLE}; {FILL(1, 3000)}", **CDC)
    project.sync()
    project.database.sql(f"DELETE FROM t; {BUSY}")
    ((end,),) = project.database.sql("SELECT pg_current_wal_lsn()")
    for _ in range(3):
        assert "would delete 3000" in project.failure()
    assert project.database.sql(LAG.replace("pg_current_wal_lsn()", f"'{end}'"))[0][0] <= 0 and held(project) == 3000
    project.text("run", "t", "--allow-deletes")
    assert held(project) == 0


@pytest.mark.parametrize(
    ("engine", "column", "unset", "is_set"),
    [
        ("postgres", "numeric(3,2)", "0", "0.01"),
        ("postgres", "numeric", "0.000", "1"),
        ("postgres", "float8", "'-0'", "1e-300"),
        ("postgres", "bit(2)", "B'00'", "B'01'"),
        ("mysql", "binary(1)", "0x00", "0x01"),
        ("mysql", "bigint unsigned", "0", "1"),
    ],
)
def test_soft_delete_judges_by_value(project_on, engine, column, unset, is_set):
    project = project_on(engine)
    rows = f"(1, {unset}), (2, {is_set}), (3, NULL)"
    project.create(
        f"CREATE TABLE t (id int PRIMARY KEY, gone {column}); INSERT INTO t VALUES {rows}", soft_delete="gone"
    )
    project.sync()
    assert sorted(project.arrow()["id"].to_pylist()) == [1, 3]
