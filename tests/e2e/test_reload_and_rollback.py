"""What only the lake still has goes only if an operator asks for that and is told, and it can be brought back."""

import shutil

import pytest

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT n, n FROM generate_series(1, 100) n"
PURGE = "DELETE FROM t WHERE id <= 90"
ARCHIVES = [
    {"cursor": "id", "write": "append"},
    {"strategy": "hash", "write": "append"},
    {"cursor": "id", "write": "replace_partitions", "partition_by": "v"},
]


def ids(command):
    return [row[0] for row in command.rows()]


def last_run(command):
    return command.one("runs")["runs"][0]["run"]


def warning(command, *arguments):
    (text,) = command.one(*arguments)["warnings"]
    return text


@pytest.mark.parametrize("entry", [*ARCHIVES, {"cursor": "id"}], ids=str)
def test_a_reload_says_what_it_drops_and_a_rollback_brings_that_back(project, entry):
    project.create(TABLE, **entry)
    project.sync()
    project.sync(PURGE)
    notice = warning(project, "bookmark", "reset", "t", "--reload")
    assert "drops the rows that the source no longer has" in notice and "rollback" in notice
    project.sync()
    assert ids(project) == list(range(91, 101))
    project.text("rollback", "t", 2)
    assert ids(project) == list(range(1, 101))
    project.sync("INSERT INTO t VALUES (101, 101)")
    assert ids(project) == list(range(1, 102))


def test_a_rollback_undoes_a_reload_by_its_snapshot_when_the_raw_zone_has_expired(project):
    project.create(TABLE, **ARCHIVES[0], retain={"raw": "0s"})
    project.sync()
    project.text("maintain")
    project.text("bookmark", "reset", "t", "--reload")
    project.sync(PURGE)
    project.text("rollback", "t", 1)
    project.sync()
    assert ids(project) == list(range(1, 101))


@pytest.mark.parametrize("has_expired", [False, True])
def test_a_rollback_to_a_batch_that_a_reload_overtook_is_never_given_an_earlier_snapshot(project, has_expired):
    project.create(TABLE, cursor="id", retain={"raw": "0s" if has_expired else "forever"})
    project.sync()
    project.text("maintain")
    project.database.sql("INSERT INTO t VALUES (101, 0), (102, 0), (103, 0)")
    project.text("run", "--stop-after", "raw")
    overtaken = last_run(project)
    project.text("bookmark", "reset", "t", "--reload")
    project.sync()
    if has_expired:
        assert "have expired" in project.text("rollback", "t", overtaken, code=1)[1]
    else:
        project.text("rollback", "t", overtaken)
    project.sync()
    assert ids(project) == list(range(1, 104))


def test_a_rollback_calls_off_a_reload_that_has_not_begun(project):
    project.create(TABLE, **ARCHIVES[0])
    project.sync()
    project.text("bookmark", "reset", "t", "--reload")
    project.text("rollback", "t", 1)
    project.sync(PURGE)
    assert ids(project) == list(range(1, 101))


def test_a_reload_of_a_mirror_has_nothing_to_say_unless_it_drops_history(project):
    project.create(TABLE, write="history")
    project.sync()
    project.sync("UPDATE t SET v = 0 WHERE id = 1")
    assert project.one("bookmark", "reset", "t", "--reload")["warnings"] == []
    project.define(t={})
    assert "drops the table's earlier versions" in warning(project, "bookmark", "reset", "t", "--reload")
    project.sync()
    project.define(t={"write": "history"})
    project.text("rebuild", "t")
    assert project.rows()[:2] == [(1, 0), (1, 1)]


@pytest.mark.parametrize(
    ("change", "entry"),
    [
        ("ALTER TABLE t ALTER v TYPE real", {}),
        ("", {"key": ["id", "v"]}),
        ("", {"write": "merge"}),
        ("", {"filter": "id > 5", "on_doubt": "stop"}),
    ],
)
def test_no_remedy_recommends_reloading_an_archive(project, change, entry):
    project.create(TABLE, **ARCHIVES[0])
    project.sync()
    project.database.sql(change or "SELECT")
    project.define(t=ARCHIVES[0] | entry)
    for error in [project.failure(), project.failure("check"), project.one("status")["error"]]:
        assert "reload" not in error and "define the table under a new name" in error


def test_an_archive_whose_curated_table_is_gone_is_made_anew_from_the_raw_zone(project):
    project.create(TABLE, **ARCHIVES[0])
    project.sync()
    shutil.rmtree(project.lake / "curated")
    project.database.sql(PURGE)
    error = project.failure()
    assert "tidemark rebuild shop.t" in error and "reload" not in error
    project.text("rebuild", "t")
    assert ids(project) == list(range(1, 101))


@pytest.mark.parametrize("entry", [{}, {"key": []}], ids=str)
def test_a_rollback_leaves_an_archive_the_rows_that_its_source_has_purged(project, entry):
    project.create(TABLE, strategy="hash", write="append", **entry)
    project.sync()
    project.sync(PURGE)
    project.sync("INSERT INTO t VALUES (101, 101)")
    assert "does not come back by itself" in warning(project, "rollback", "t", 2)
    assert ids(project) == list(range(1, 101))
    project.sync()
    assert ids(project) == list(range(1, 102))


@pytest.mark.parametrize("entry", [ARCHIVES[0], ARCHIVES[1], {"cursor": "id", "write": "history"}], ids=str)
def test_a_rollback_can_itself_be_undone(project, entry):
    project.create(TABLE, **entry)
    project.sync()
    project.sync("INSERT INTO t VALUES (101, 101)")
    project.sync("DELETE FROM t WHERE id = 101; INSERT INTO t VALUES (102, 102)")
    for run, last_id in [(1, 100), (3, 102), (4, 100), (2, 101)]:
        project.text("rollback", "t", run)
        assert ids(project) == list(range(1, last_id + 1))
    project.sync()
    assert ids(project) == list(range(1, 103))


@pytest.mark.parametrize("entry", [{"cursor": "id"}, ARCHIVES[0], {"strategy": "xmin"}], ids=str)
def test_a_rewind_cannot_pass_over_rows_that_were_rolled_back(project, entry):
    project.create(TABLE, **entry)
    for id in range(101, 105):
        project.sync(f"INSERT INTO t VALUES ({id}, {id})")
    project.sync()
    project.text("rollback", "t", 1)
    for run in [2, 4, 5]:
        assert "was rolled back" in project.text("bookmark", "rewind", "t", run, code=2)[1]
    project.text("bookmark", "rewind", "t", 1)
    project.sync()
    project.assert_equal()


def test_nor_over_rows_that_only_a_new_filter_selects(project):
    project.create(TABLE, cursor="id", filter="id > 50")
    project.sync()
    project.define(t={"cursor": "id"})
    project.text("bookmark", "reset", "t")
    assert "Choose a later run" in project.text("bookmark", "rewind", "t", 1, code=2)[1]
    project.sync()
    project.assert_equal()


@pytest.mark.parametrize("command", [["rollback", "t", 1], ["bookmark", "rewind", "t", 1]], ids=str)
def test_going_back_does_not_cost_old_rows_the_values_of_a_new_column(project, command):
    project.create(TABLE, cursor="id")
    project.sync()
    project.database.sql("ALTER TABLE t ADD tier int DEFAULT 3")
    project.text("run", *(["--max-batches", 1] if "rewind" in command else []))
    project.text(*command)
    project.sync()
    project.assert_equal()


def test_a_skipped_batch_can_be_published_after_all(inbox):
    inbox.define(t={"checks": [{"column": "id", "max": 5}]})
    inbox.load({"a.csv": "id\n1\n"})
    inbox.load({"b.csv": "id\n9\n"}, code=1)
    inbox.text("batch", "skip", "t", 2)
    inbox.load({"c.csv": "id\n2\n"})
    inbox.text("batch", "release", "t", 2)
    assert ids(inbox) == [1, 2, 9]


FILES = [{}, {"on_change": "append"}, {"key": "id"}, {"retain": {"raw": "0s"}}]


@pytest.mark.parametrize("entry", FILES, ids=str)
def test_a_lost_ledger_costs_no_row_of_a_file_that_is_gone_and_doubles_none(inbox, entry):
    inbox.define(t=entry)
    inbox.load({"a.csv": "id\n1\n2\n"})
    inbox.load({"b.csv": "id\n3\n"})
    inbox.text("maintain")
    (inbox.folder / "a.csv").unlink()
    shutil.rmtree(inbox.lake / "digests/shop/t/ledger")
    assert "bookmark rebuild" in inbox.failure()
    inbox.text("bookmark", "rebuild", "t")
    inbox.load({"c.csv": "id\n4\n"})
    assert ids(inbox) == [1, 2, 3, 4] and inbox.load()["files_loaded"] == 0


def test_a_file_that_is_read_again_for_a_lost_ledger_replaces_no_later_row(inbox):
    inbox.define(t={"key": "id"})
    inbox.load({"b.csv": "id,v\n1,old\n"})
    inbox.load({"a.csv": "id,v\n1,new\n"})
    (inbox.folder / "a.csv").unlink()
    shutil.rmtree(inbox.lake / "digests/shop/t/ledger")
    inbox.text("bookmark", "rebuild", "t")
    inbox.load()
    assert inbox.rows() == [(1, "new")]


@pytest.mark.parametrize("is_maintained", [False, True])
@pytest.mark.parametrize("entry", FILES[:3], ids=str)
def test_a_rollback_undoes_a_reload_of_files(inbox, entry, is_maintained):
    inbox.define(t=entry)
    inbox.load({"a.csv": "id\n1\n", "b.csv": "id\n2\n"})
    before = last_run(inbox)
    (inbox.folder / "a.csv").unlink()
    assert "drops the rows that the source no longer has" in warning(inbox, "bookmark", "reset", "t", "--reload")
    inbox.load({"c.csv": "id\n3\n"})
    assert ids(inbox) == [2, 3]
    if is_maintained:
        inbox.text("maintain")
    inbox.text("rollback", "t", before)
    assert ids(inbox) == [1, 2]
    inbox.load()
    assert ids(inbox) == [1, 2, 3]


@pytest.mark.parametrize(
    ("engine", "column", "entry"),
    [("postgres", "timestamp", {"timezone": "UTC"}), ("postgres", "timestamptz", {}), ("mysql", "datetime(6)", {})],
)
def test_a_backfill_to_a_date_includes_all_of_that_day(project_on, engine, column, entry):
    project = project_on(engine)
    times = ["02 23:59:59", "03 00:00:00", "04 00:00:00", "04 23:59:59.999999", "05 00:00:00", "09 00:00:00"]
    rows = ", ".join(f"({id}, '2025-01-{time}', 0)" for id, time in enumerate(times))
    table = f"CREATE TABLE t (id int PRIMARY KEY, at {column}, v int); INSERT INTO t VALUES {rows}"
    project.create(table, cursor="at", **entry)
    project.sync()
    for value, (first, last) in enumerate([("2025-01-03", "2025-01-04"), ("2025-01-04", "2025-01-03")], 1):
        project.database.sql(f"UPDATE t SET v = {value} WHERE id < 5")
        project.text("backfill", "t", "--from", first, "--to", last)
        assert [row[0] for row in project.rows() if row[2] == value] == [1, 2, 3]
