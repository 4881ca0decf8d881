"""How much a merge reads and commits: pruning by keys, backlogs, and merges in steps."""

import pytest

TABLE = """CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t REPLICA IDENTITY FULL;
           INSERT INTO t SELECT n, '0' FROM generate_series(1, 30) n"""
CHANGES = [
    "UPDATE t SET v = '1' WHERE id < 5",
    "DELETE FROM t WHERE id IN (2, 20)",
    "INSERT INTO t VALUES (2, '3'), (40, '3')",
    "UPDATE t SET v = '4' WHERE id IN (1, 40)",
    "DELETE FROM t WHERE id = 40",
]


def pile_up(project, changes=CHANGES):
    for change in changes:
        project.database.sql(change)
        project.one("run", "--stop-after", "raw")


def test_a_file_between_the_keys_of_a_batch_is_not_read(project_on):
    project = project_on("postgres", captures=True)
    project.create(TABLE, strategy="cdc", batch_rows=10)
    project.sync()
    (middle,) = project.iceberg().scan("id = 15").plan_files()
    (path,) = (path for path in project.files("curated") if middle.file.file_path.endswith(path.name))
    content = path.read_bytes()
    path.write_bytes(b"unreadable")
    project.sync("UPDATE t SET v = '1' WHERE id IN (1, 30)")
    path.write_bytes(content)
    project.assert_equal()


def test_a_backlog_is_one_commit_with_a_receipt_for_each_batch(project):
    project.create(TABLE)
    project.sync()
    pile_up(project)
    project.sync()
    project.assert_equal()
    assert len(project.iceberg().snapshots()) == 2
    runs = sorted((run for run in project.one("runs")["runs"] if run["batch"]), key=lambda run: run["batch"])
    counts = [[run["applied"]["rows"][name] for name in ["written", "passed_over", "tombstones"]] for run in runs[1:]]
    assert counts == [[2, 2, 0], [0, 0, 2], [1, 1, 0], [1, 1, 0], [0, 0, 1]]


def test_a_rollback_into_a_backlog_gives_the_rows_of_that_run(project):
    project.create(TABLE)
    project.sync()
    pile_up(project, CHANGES[:3])
    project.database.sql("CREATE TABLE wanted AS TABLE t")
    run = project.one("runs")["runs"][0]["run"]
    pile_up(project, CHANGES[3:])
    project.sync()
    project.one("rollback", "shop.t", run)
    project.assert_equal("wanted")


def test_the_batches_before_a_bad_one_in_a_backlog_get_through(project):
    project.create(TABLE, transform={"cast": {"v": "int"}})
    project.sync()
    pile_up(project, [*CHANGES[:3], "INSERT INTO t VALUES (50, 'fifty')", *CHANGES[3:]])
    project.failure()
    assert project.one("status")["batches_waiting"] == 3
    assert (40, 3) in project.rows()


@pytest.mark.parametrize(
    "entry",
    [
        {"strategy": "hash"},
        {"strategy": "hash", "key": []},
        {"strategy": "hash", "deletes": "flag"},
        {"strategy": "hash", "write": "history", "partition_by": "bucket(3, id)"},
        {"strategy": "cdc", "write": "changes"},
        {"strategy": "hash", "checks": [{"unique": "v", "action": "warn"}]},
    ],
    ids=str,
)
def test_merges_in_steps_give_the_table_that_whole_ones_do(project_on, entry):
    def rows(name):
        table = project.arrow(name)
        kept = [name for name in table.column_names if not name.endswith(("_at", "_from", "_to"))]
        return sorted(map(str, table.select(kept).to_pylist()))

    project = project_on("postgres", captures=True)
    project.database.sql(TABLE)
    project.define(whole=entry | {"table": "t"}, stepped=entry | {"table": "t"})
    project.sync()
    in_steps = "json_set(body, '$.long_merges.are_in_steps', json('true'))"
    project.state_sql(f"UPDATE records SET body = {in_steps} WHERE key = 'curated' AND tbl LIKE '%stepped'")
    # Steps delete what those for earlier batches have left.
    left = project.lake / "scratch/shop/stepped/excerpts/000000000001/progress.json"
    left.parent.mkdir(parents=True)
    left.touch()
    for change in ["; ".join(CHANGES[:2]), "; ".join(CHANGES[2:])]:
        project.sync(change)
    assert rows("stepped") == rows("whole")
    assert project.files("scratch") == ({left} if "checks" in entry else set())
