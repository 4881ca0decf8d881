"""Checks on each batch, and going back to an earlier run."""

import pytest

from harness.readers import parquet_rows

TABLE = """CREATE TABLE t (id int PRIMARY KEY, email text, status text, price numeric(6,2), day date, parent int);
           INSERT INTO t VALUES (1, 'a@x', 'new', 0.5, '2025-01-01', 1), (2, 'b@x', NULL, NULL, NULL, NULL);
           CREATE TABLE parents AS SELECT 1::bigint AS id"""
PAIRS = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)"


def ids(project):
    return [row[0] for row in project.rows("t")]


@pytest.mark.parametrize(
    ("check", "bad"),
    [
        ({"not_null": ["id", "email"]}, "email = NULL"),
        ({"unique": "email"}, "email = 'b@x'"),
        ({"column": "status", "values": ["new", "it's"]}, "status = 'old'"),
        ({"column": "price", "min": 0.5, "max": 10}, "price = 0.49"),
        ({"column": "day", "max": "2025-12-31"}, "day = '2026-01-01'"),
        ({"column": "email", "pattern": r"\w+@\w"}, "email = 'a@x '"),
        ({"column": "parent", "references": "parents.id"}, "parent = 2"),
        ({"column": "parent", "references": "shop.t.id"}, "parent = 4"),
        ({"condition": "price < id * 10"}, "price = 10"),
    ],
    ids=str,
)
def test_a_row_that_fails_goes_to_the_quarantine_and_its_old_version_stays(project, check, bad):
    project.database.sql(TABLE)
    project.define(parents={}, t={"checks": [check | {"action": "quarantine"}]})
    assert [table["warnings"] for table in project.tables("run")] == [[], []]
    before = project.rows("t")
    project.database.sql(f"UPDATE t SET {bad} WHERE id = 1; INSERT INTO t VALUES (3, 'c@x', 'it''s', 10, NULL, 1)")
    report = project.one("run", "t")
    assert report["rows_quarantined"] == 1 and "failed for 1 rows, which are in quarantine" in report["warnings"][0]
    assert project.rows("t")[:2] == before and ids(project) == [1, 2, 3]
    (item,) = project.one("quarantine", "list", "t")["quarantine"]
    assert parquet_rows(item["reports"][0]) == project.database.sql("SELECT * FROM t WHERE id = 1")
    counts = project.one("runs", "t")["runs"][0]["applied"]["rows"]
    assert (counts["extracted"], counts["written"], counts["quarantined"]) == (2, 1, 1)


def test_values_that_change_places_are_still_unique_and_a_key_twice_in_a_file_is_not(project, inbox):
    project.create(PAIRS, checks=[{"unique": "v"}])
    project.sync()
    project.sync("UPDATE t SET v = 3 - v")
    project.assert_equal()
    inbox.define(u={"key": "id", "checks": [{"unique": "id", "action": "warn"}]})
    inbox.drop("a.csv", "id,v\n1,a\n1,b\n")
    assert "`unique(id)` failed for 1 rows, which were published" in inbox.one("run")["warnings"][0]


@pytest.mark.parametrize(("verdict", "expected"), [("release", [1, 2, 3, 4]), ("skip", [1, 2, 4])])
def test_a_blocked_batch_holds_up_later_ones_until_it_is_released_or_skipped(project, verdict, expected):
    project.create(PAIRS, checks=[{"not_null": "v"}])
    project.sync()
    for row in ["3, NULL", "4, 4"]:
        project.database.sql(f"INSERT INTO t VALUES ({row})")
        assert "batch 2 is blocked: the check `not_null(v)` failed for 1 rows" in project.failure()
    assert ids(project) == [1, 2] and project.one("status")["batches_waiting"] == 2
    assert "not waiting" in project.text("batch", verdict, "t", 1, code=2)[1]
    project.text("batch", verdict, "t", 2)
    assert ids(project) == expected and project.one("status")["status"] == "ok"
    project.text("rebuild", "t")
    assert ids(project) == expected


def test_counts_are_checked_against_bounds_and_against_recent_batches(project):
    project.create(PAIRS, strategy="full", checks=[{"min_rows": 2}, {"usual_rows": 3, "action": "warn"}])
    for _ in range(5):
        project.sync("UPDATE t SET v = v + 1")
    project.database.sql("DELETE FROM t WHERE id = 2")
    assert "`row count` failed for 1 rows" in project.failure() and ids(project) == [1, 2]
    assert "a part of a load" in project.text("batch", "skip", "t", 6, code=2)[1]
    project.database.sql("INSERT INTO t SELECT generate_series(2, 7)")
    assert "`usual_rows` failed for 7 rows" in project.one("run")["warnings"][0]
    project.assert_equal()


@pytest.mark.parametrize("has_snapshot", [True, False])
@pytest.mark.parametrize(
    "entry", [{"cursor": "v"}, {"cursor": "v", "write": "append"}, {"strategy": "full"}, {"write": "history"}], ids=str
)
def test_a_table_goes_back_to_an_earlier_run_and_then_catches_up(project, entry, has_snapshot):
    project.create(PAIRS, **entry, retain={"snapshots": "forever" if has_snapshot else "0s"})
    project.sync()
    project.sync("INSERT INTO t VALUES (3, 3)")
    good = project.arrow().sort_by("id")
    project.sync("INSERT INTO t VALUES (4, 4), (5, 5)")
    project.sync("UPDATE t SET v = 6 WHERE id = 1")
    project.text("maintain")
    snapshots = {snapshot.snapshot_id for snapshot in project.iceberg().snapshots()}
    project.text("rollback", "t", 2)
    assert project.arrow().sort_by("id") == good
    assert (project.iceberg().current_snapshot().snapshot_id in snapshots) == has_snapshot
    project.sync("DELETE FROM t WHERE id = 5; UPDATE t SET v = 1 WHERE id = 1")
    project.assert_holds(project.arrow().select(["id", "v"]), "t")
    project.text("rebuild", "t")
    project.assert_holds(project.arrow().select(["id", "v"]), "t")
