"""Where checks, schema changes, `check` and the raw zone meet each strategy and write mode."""

import shutil

import pytest

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v int, part int); INSERT INTO t VALUES (1, 1, 0), (2, 2, 0), (3, 3, 1)"
CDC = {"strategy": "cdc"}
QUARANTINE = {"checks": [{"column": "v", "min": 0, "action": "quarantine"}]}


@pytest.fixture
def project(project_on):
    return project_on("postgres", captures=True)


def pairs(command):
    return [row[:2] for row in command.rows()]


@pytest.mark.parametrize("action", ["block", "quarantine", "warn"])
@pytest.mark.parametrize("entry", [{}, {"write": "history"}], ids=str)
def test_a_check_does_not_judge_a_version_that_no_reader_sees(project, entry, action):
    project.create(TABLE, **CDC, **entry, checks=[{"not_null": "v", "action": action}])
    project.sync()
    project.database.sql(
        """INSERT INTO t VALUES (4, NULL), (5, NULL); UPDATE t SET v = 4 WHERE id = 4; DELETE FROM t WHERE id = 5"""
    )
    report = project.one("run")
    assert (report["warnings"], report["rows_quarantined"]) == ([], 0)
    assert pairs(project) == [(1, 1), (2, 2), (3, 3), (4, 4)]


def test_the_last_valid_version_takes_the_place_of_a_quarantined_one(project):
    project.create(TABLE, **CDC, **QUARANTINE)
    project.sync()
    project.database.sql("; ".join(f"UPDATE t SET v = {v} WHERE id = 1" for v in [-1, 7, -2, -3]))
    project.database.sql("; ".join(f"UPDATE t SET v = {v} WHERE id = 2" for v in [-1, -2]))
    assert project.one("run")["rows_quarantined"] == 2 and pairs(project) == [(1, 7), (2, 2), (3, 3)]


def test_nor_a_row_of_a_file_that_a_later_row_replaces(inbox):
    inbox.define(t={"key": "id", "checks": [{"not_null": "v"}]})
    inbox.load({"a.csv": "id,v\n1,\n1,5\n"})
    assert inbox.rows() == [(1, 5)]


@pytest.mark.parametrize(
    "entry",
    [
        {"strategy": "full"},
        {"strategy": "full", "batch_rows": 1},
        {
            "strategy": "full",
            "transform": {"rename": {"v": "w"}},
            "checks": [QUARANTINE["checks"][0] | {"column": "w"}],
        },
        {"cursor": "part", "write": "replace_partitions", "partition_by": "part"},
    ],
    ids=str,
)
def test_a_row_that_goes_bad_keeps_its_old_version_when_its_table_or_partition_is_replaced(project, entry):
    project.create(TABLE.replace(", 1)", ", 0)"), **QUARANTINE | entry)
    project.sync()
    for other in [10, 11]:
        project.database.sql(f"UPDATE t SET v = -1 WHERE id = 2; UPDATE t SET v = {other} WHERE id = 1")
        assert project.one("run")["rows_quarantined"] == 1 and pairs(project) == [(1, other), (2, 2), (3, 3)]
    if "batch_rows" not in entry:
        project.text("rebuild", "t")
        assert pairs(project) == [(1, 11), (2, 2), (3, 3)]
    project.sync("UPDATE t SET v = 5 WHERE id = 2")
    assert pairs(project) == [(1, 11), (2, 5), (3, 3)]


@pytest.mark.parametrize(
    "entry", [{"write": "replace_partitions", "partition_by": "day"}, {"write": "append"}], ids=str
)
def test_and_when_its_file_is(inbox, entry):
    inbox.define(t={"key": "id"} | entry | QUARANTINE)
    for rows, expected in [("1,1\n2,2", [(1, 1), (2, 2)]), ("1,10\n2,-1", [(1, 10), (2, 2)]), ("2,5000", [(2, 5000)])]:
        inbox.load({"day=1/a.csv": f"id,v\n{rows}\n"})
        assert pairs(inbox) == expected


@pytest.mark.parametrize("entry", [{"cursor": "id"}, {}, {"strategy": "full"}, {"strategy": "xmin"}, CDC], ids=str)
def test_the_curated_table_follows_a_change_of_columns_though_no_row_changes(project, entry):
    project.create(TABLE, **entry)
    project.sync()
    project.sync("ALTER TABLE t RENAME v TO w")
    assert project.arrow().column_names == ["id", "w", "part"]
    project.sync("ALTER TABLE t ADD note text")
    assert project.arrow().column_names == ["id", "w", "part", "note"]
    project.assert_equal()
    written = project.files("raw", "curated", "manifests")
    assert project.sync() == 0 and project.files("raw", "curated", "manifests") == written


@pytest.mark.parametrize(
    ("change", "entry", "cause"),
    [
        ("", {"cursor": "v"}, "the cursor has changed"),
        ("", {"filter": "id > 1", "on_doubt": "stop"}, "the `filter` has changed"),
        ("", {"key": ["id", "v"]}, "the key has changed"),
        ("", {"write": "append"}, "the write mode has changed"),
        ("", {"write": "history"}, "`write` or `deletes` has changed"),
        ("", {"transform": {"drop": "v"}}, "`transform` has changed"),
        ("", {"mask": {"v": "nullify"}}, "tidemark mask shop.t"),
        ("ALTER TABLE t ALTER v TYPE text", {"on_doubt": "stop"}, "column `v` changed"),
    ],
)
def test_check_fails_where_the_next_run_would_stop(project, change, entry, cause):
    project.create(TABLE, cursor="id")
    project.sync()
    project.database.sql(change or "SELECT")
    project.define(t={"cursor": "id"} | entry)
    assert cause in project.failure("check") and project.failure("check") == project.failure("run")


def test_also_for_files(inbox):
    inbox.define(t={"key": "id"})
    inbox.load({"a.csv": "id,v\n1,1\n"})
    inbox.define(t={"key": "id", "order_by": "v"})
    assert "`order_by` has changed" in inbox.failure("check")
    inbox.text("bookmark", "reset", "t")
    assert inbox.one("check")["status"] == "ok"


@pytest.mark.parametrize("command", [["run"], ["rebuild", "t"], ["erase", "t", 2, "--yes"]], ids=str)
def test_a_raw_file_that_was_replaced_is_not_applied(project, tmp_path, command):
    project.create(TABLE)
    project.sync()
    files = []
    for v in [8, 9]:
        before = project.files("raw")
        project.database.sql(f"UPDATE t SET v = {v} WHERE id = 2")
        project.text("run", "--stop-after", "raw")
        files += project.files("raw") - before
    original = shutil.copy(files[1], tmp_path / "original")
    shutil.copy(files[0], files[1])
    assert f"{files[1]} does not match the checksum in its manifest" in project.text(*command, code=1)[1]
    shutil.copy(original, files[1])
    project.text(*command)


def test_the_debug_log_tells_the_story_of_a_run_and_no_value(project):
    project.create(
        "CREATE TABLE t (id text PRIMARY KEY, v text); INSERT INTO t VALUES ('private', 'private')", cursor="id"
    )
    project.environment["TIDEMARK_LOG"] = "debug"
    commands = [
        ["run"],
        ["bookmark", "set", "t", "private"],
        ["backfill", "t", "--to", "private"],
        ["rollback", "t", 1],
    ]
    log = "".join(project.text(*command)[1] for command in commands)
    story = [
        "took the lease",
        "began",
        "reading",
        "sealed",
        "committed the state",
        "applying",
        "committed to the catalog",
    ]
    places = [log.index(f": {step} ") for step in [*story, "decided", "transition"]]
    assert places == sorted(places) and "private" not in log
