"""History, flagged deletes, partitions and transformations, as PyIceberg and DuckDB read them."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from harness.readers import select

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')"
VERSIONS = "id, v, _tm_current"


@pytest.mark.parametrize("strategy", ["hash", "xmin", "full", "cdc"])
def test_history_has_a_version_for_each_change_of_values_and_a_delete_closes_it(project_on, strategy):
    project = project_on("postgres", captures=strategy == "cdc")
    seeks = {"find_deletes": "rate(1 day)"} if strategy == "xmin" else {}
    project.create(TABLE, strategy=strategy, write="history", batch_rows=2, **seeks)
    project.sync()
    project.edit_state(deletes_sought_at=None)
    project.sync("UPDATE t SET v = 'A' WHERE id = 1; UPDATE t SET v = v WHERE id = 2; DELETE FROM t WHERE id = 3")
    project.sync("INSERT INTO t VALUES (3, 'c')")
    history = [(1, "A", True), (1, "a", False), (2, "b", True), (3, "c", False), (3, "c", True)]
    assert select(project, VERSIONS) == history
    assert select(project, "id", "_tm_valid_to IS NULL") == [(1,), (2,), (3,)]
    (_, start, end), (_, first_start, first_end) = select(project, "v, _tm_valid_from, _tm_valid_to", "id = 1")
    assert first_start < first_end == start and end is None
    assert project.one("verify")["status"] == "ok"

    times = select(project, "id, _tm_valid_from, _tm_valid_to")
    project.text("bookmark", "reset", "t", "--reload")
    project.sync()
    project.text("rebuild", "t")
    assert select(project, VERSIONS) == history and select(project, "id, _tm_valid_from, _tm_valid_to") == times


def test_history_of_files_follows_their_rank(inbox):
    inbox.define(t={"key": "id", "order_by": "at", "write": "history"})
    for name, rows in enumerate(["1,a,1", "1,b,3", "1,late,2", "1,b,3"]):
        inbox.drop(f"{name}.csv", f"id,v,at\n{rows}\n")
        inbox.text("run")
    assert select(inbox, VERSIONS) == [(1, "a", False), (1, "b", True)]
    (_, closed), (start, _) = sorted(select(inbox, "_tm_valid_from, _tm_valid_to"), key=lambda times: times[0])
    assert start == closed


def test_a_flagged_delete_keeps_the_rows_last_values(project_on):
    project = project_on("postgres", captures=True)
    project.create(TABLE, strategy="cdc", deletes="flag")
    project.sync()
    project.sync("UPDATE t SET v = 'B' WHERE id = 2; INSERT INTO t VALUES (4, 'd'); DELETE FROM t WHERE id > 1")
    assert select(project, "id, v", "_tm_deleted = true") == [(2, "B"), (3, "c"), (4, "d")]
    project.sync("INSERT INTO t VALUES (3, 'back')")
    assert select(project, "id, v", "_tm_deleted_at IS NULL") == [(1, "a"), (3, "back")]
    assert project.one("verify")["status"] == "ok"
    project.sync("TRUNCATE t")
    assert select(project, "id, _tm_deleted") == [(1, True), (2, True), (3, True), (4, True)]


def test_a_row_that_moves_between_partitions_or_is_deleted_by_key_leaves_nothing_behind(project):
    project.create(
        "CREATE TABLE t (id int PRIMARY KEY, day date); INSERT INTO t VALUES (1, '2025-01-01'), (2, '2025-01-01')",
        partition_by="day",
    )
    project.sync()
    project.sync("UPDATE t SET day = '2025-02-01' WHERE id = 1; DELETE FROM t WHERE id = 2")
    assert select(project, "id, day") == [(1, date(2025, 2, 1))]
    assert select(project, "id", "day = '2025-01-01'") == []


@pytest.mark.parametrize(
    ("terms", "condition"),
    [
        (["n", "s"], "n = -1 AND s = 'é/a b'"),
        ("day(ts)", "ts < '1970-01-01T00:00:00+00:00'"),
        (["month(ts)", "year(d)"], "ts < '1970-01-01T00:00:00+00:00' AND d = '1969-12-31'"),
        ("hour(ts)", "ts <= '1969-12-31T23:59:59.999999+00:00'"),
        (["bucket(5, n)", "bucket(3, s)"], "n = -1 AND s = 'é/a b'"),
        (["truncate(10, n)", "truncate(1, s)"], "n = -1 AND s = 'é/a b'"),
    ],
    ids=str,
)
def test_each_way_of_partitioning_prunes_rightly_through_merges_and_compaction(project, terms, condition):
    project.create(
        """CREATE TABLE t (id int PRIMARY KEY, n int, s text, d date, ts timestamptz);
           INSERT INTO t SELECT g, g % 4 * 7, chr(97 + g % 3), date '2025-01-01' + g % 2 * 400,
                                timestamptz '2025-01-01 00:00Z' + g % 5 * interval '500 hours'
           FROM generate_series(1, 60) g; INSERT INTO t VALUES (61)""",
        partition_by=terms,
    )
    project.sync()
    project.sync("""UPDATE t SET n = -1, s = 'é/a b', d = '1969-12-31', ts = '1969-12-31 23:59:59.999999Z' WHERE id < 3;
                    DELETE FROM t WHERE id = 7; ALTER TABLE t ALTER n TYPE bigint""")
    for _ in range(2):
        project.assert_equal()
        assert select(project, "id", condition) == [(1,), (2,)] and select(project, "id", "n IS NULL") == [(61,)]
        assert len(list(project.iceberg().scan(condition).plan_files())) == 1
        project.text("maintain")


def test_the_last_second_of_a_day_before_1970_is_of_that_day(project):
    project.create("CREATE TABLE t AS SELECT timestamp '1969-12-30 23:59:59.5' AS ts", partition_by="day(ts)")
    project.sync()
    assert project.iceberg().scan("ts = '1969-12-30T23:59:59.5'").to_arrow().num_rows == 1


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
@pytest.mark.parametrize("key", [[], ["id"]], ids=["keyless", "keyed"])
def test_a_touched_partition_is_read_whole_and_swapped(project_on, engine, key):
    project = project_on(engine)
    days = ", ".join(f"({n}, '2025-01-0{1 + n % 4} 10:00', {n})" for n in range(1, 9))
    sql = f"CREATE TABLE t (id int, at timestamp NULL, seq int); INSERT INTO t VALUES {days}"
    entry = {"cursor": "seq", "key": key, "write": "replace_partitions"}
    project.create(sql, partition_by="day(at)", **entry)
    project.sync()
    snapshots = len(project.iceberg().snapshots())
    late = "INSERT INTO t VALUES (9, '2025-01-01 23:59:59', 9), (10, NULL, 10); DELETE FROM t WHERE id = 4"
    assert project.sync(f"{late}; UPDATE t SET seq = 11 WHERE id = 1") == 5
    assert len(project.iceberg().snapshots()) == snapshots + 1
    project.assert_equal()

    project.database.sql("INSERT INTO t VALUES " + ", ".join(f"({n}, '2025-01-07', {n})" for n in range(20, 40)))
    large, missing = project.one("run")["warnings"]
    assert "2025-01-07 has 20 rows" in large and "between 2025-01-04 and 2025-01-07" in missing
    project.define(t=entry | {"partition_by": "month(at)"})
    project.text("rebuild", "t")
    project.assert_equal()


def test_a_folder_of_files_is_swapped_when_its_marker_comes(inbox):
    inbox.define(t={"write": "replace_partitions", "partition_by": "day", "wait_for_success": True, "batch_rows": 1})

    def deliver(day, **files):
        for old in (inbox.folder / f"day={day}").glob("*.csv"):
            old.unlink()
        for name, rows in files.items():
            inbox.drop(f"day={day}/{name}.csv", f"n\n{rows}\n")

    def finish(day):
        inbox.drop(f"day={day}/_SUCCESS", "")

    for day in ["2025-01-01", "2025-01-02"]:
        deliver(day, a=1, b=2)
        finish(day)
    inbox.text("run")
    deliver("2025-01-01", c=3, d=4, e=5)
    assert "waits for a _SUCCESS" in inbox.one("run")["warnings"][0]
    finish("2025-01-01")
    inbox.text("run", "--max-batches", 1)
    assert select(inbox, "n") == [(1,), (1,), (2,), (2,)]
    inbox.text("run")
    assert select(inbox, "n", "day = '2025-01-01'") == [(3,), (4,), (5,)]

    deliver("2025-01-02", f=6, g='"unclosed')
    finish("2025-01-02")
    assert "until day=2025-01-02/g.csv has been fixed" in " ".join(inbox.one("run", code=1)["warnings"])
    assert select(inbox, "n", "day = '2025-01-02'") == [(1,), (2,)]
    inbox.drop("day=2025-01-02/g.csv", "n\n7\n")
    finish("2025-01-02")
    inbox.text("run")
    assert select(inbox, "n") == [(3,), (4,), (5,), (6,), (7,)]


ORDERS = """CREATE TABLE t (id int PRIMARY KEY, "Amount" numeric(8,2), qty int, code text, at timestamptz, junk text);
            INSERT INTO t VALUES (1, 10.10, 2, '007', '2025-03-01 23:30Z', 'x'), (2, 5, 0, 'n/a', NULL, 'y')"""
TRANSFORM = {
    "rename": {"amount": "total", "id": "order_id"},
    "where": "qty > 0",
    "cast": {"code": "int"},
    "derive": {
        "gross": "total * 1.25",
        "day": "CAST(at AS DATE)",
        "label": "upper(coalesce(junk, '-')) || '/' || substr(CAST(code / qty AS VARCHAR), 1, 2)",
    },
    "drop": ["junk"],
}


@pytest.mark.parametrize("key", [[], ["id"]], ids=["keyless", "keyed"])
def test_rows_are_renamed_filtered_cast_and_derived(project, key):
    project.create(ORDERS, key=key, transform=TRANSFORM, partition_by="day")
    project.sync()
    at = datetime(2025, 3, 1, 23, 30, tzinfo=UTC)
    assert project.rows() == [(1, Decimal("10.10"), 2, 7, at, Decimal("12.6250"), at.date(), "X/3")]
    project.sync("UPDATE t SET qty = 0 WHERE id = 1; UPDATE t SET qty = 1, code = '8', junk = NULL WHERE id = 2")
    assert select(project, "order_id, total, label") == [(2, Decimal("5.00"), "-/8")]
    assert project.one("verify")["status"] == "ok"
    counts = project.one("runs")["runs"][1]["applied"]["rows"]
    assert (counts["written"], counts["filtered"], counts["removed"]) == (1, 1, 1)

    project.database.sql("UPDATE t SET code = 'oops' WHERE id = 2")
    failure = project.failure()
    assert "`cast` of `code`" in failure and ("key id = 2" in failure or not key)
    project.define(t={"key": key, "transform": {"derive": {"code": "TRY_CAST(code AS INT)"}}})
    assert "tidemark rebuild shop.t" in project.failure()
    project.text("rebuild", "t")
    assert select(project, "id, code") == [(1, 7), (2, None)]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"transform": {"derive": {"x": "qtty + 1"}}}, "Did you mean `qty`"),
        ({"transform": {"derive": {"x": "now()"}}}, "now"),
        ({"transform": {"derive": {"x": "(SELECT 1 FROM t)"}}}, "cannot read a table"),
        ({"transform": {"derive": {"x": "qty +"}}}, "`derive` of `x`"),
        ({"transform": {"derive": {"x": "(" * 3000 + "1" + ")" * 3000}}}, "`derive` of `x`"),
        ({"transform": {"where": "qty"}}, "not true or false"),
        ({"transform": {"cast": {"id": "text"}}}, "rows are told apart"),
        ({"transform": {"rename": {"qty": "code"}}}, "two columns `code`"),
        ({"partition_by": "day(code)"}, "does not suit"),
        ({"checks": [{"column": "code", "pattern": "("}]}, "pattern(code)"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_mistake_is_named_before_anything_is_published(project, entry, cause):
    project.create(ORDERS, **entry)
    assert cause in project.failure() and not project.files("curated")
    assert "checks" in entry or cause in project.failure("check")


def test_both_readers_take_the_types_that_iceberg_readers_stumble_on(project):
    project.create("""CREATE TABLE t (id uuid PRIMARY KEY, moment timestamptz, tod time); INSERT INTO t
                      VALUES ('00000000-0000-4000-8000-0000000000ff', '2025-01-01 00:00:00.000001Z', '23:59:59.5')""")
    project.sync()
    project.sync("UPDATE t SET tod = '00:00'")
    row = ("00000000-0000-4000-8000-0000000000ff", datetime(2025, 1, 1, 0, 0, 0, 1, UTC), "00:00:00")
    assert select(project, "id, moment, tod") == [row] and project.iceberg().format_version == 2
