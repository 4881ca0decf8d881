"""Curated tables in a REST catalog and in S3 Tables, as PyIceberg finds them there."""

import json
import os

import pyarrow
import pytest

from harness import manual
from harness.catalogs import refusal
from harness.change_log import replay
from harness.machine import REPOSITORY, call

TABLE = """CREATE TABLE t (id int PRIMARY KEY, part int, v text, seq serial);
           INSERT INTO t SELECT n, n % 2, 'a' FROM generate_series(1, 6) n"""
MODES = {
    "merge": {"strategy": "cdc"},
    "flag": {"strategy": "cdc", "deletes": "flag"},
    "history": {"strategy": "cdc", "write": "history"},
    "changes": {"strategy": "cdc", "write": "changes"},
    "append": {"cursor": "seq", "write": "append"},
    "replace_partitions": {"cursor": "seq", "write": "replace_partitions", "partition_by": "part"},
}
IN_EVERY_RUN = ["history"]
rest_only = pytest.mark.parametrize("catalog", ["rest"], indirect=True)
s3_tables_only = pytest.mark.parametrize("catalog", ["s3_tables"], indirect=True)


def rows_of(table):
    """Without the times and the positions, which two lakes do not share."""
    rows = table.scan().to_arrow()
    names = [name for name in rows.column_names if not name.endswith(("_at", "_from", "_to", "_position"))]
    return sorted(map(repr, rows.select(names).to_pylist()))


def current_rows(rows, mode):
    if mode == "changes":
        return replay(rows, ["id"])
    if mode == "flag":
        return rows.filter([not is_deleted for is_deleted in rows["_tm_deleted"].to_pylist()])
    return rows.filter(rows["_tm_current"]) if mode == "history" else rows


@pytest.fixture
def loaded(project, catalog):
    catalog.serve(project)
    project.create(TABLE)
    project.sync()
    return project


def test_its_adapter_passes_the_contract_suite(inbox, catalog):
    catalog.serve(inbox)
    inbox.define(t={})
    command = ["cargo", "test", "--locked", "--workspace", "--all-targets", "--", "--ignored", "rest::"]
    environment = os.environ | catalog.environment | {"TIDEMARK_TEST_DEFINITION": inbox.config.read_text()}
    assert "rest::a_commit_on_a_stale_base_conflicts_and_changes_nothing ... ok" in call(
        *command, cwd=REPOSITORY, env=environment
    )


@pytest.mark.parametrize(
    "mode", [pytest.param(it, marks=[] if it in IN_EVERY_RUN else pytest.mark.full) for it in MODES]
)
def test_each_write_mode_is_right_after_each_thing_that_befalls_a_table(project_on, catalog, mode):
    project = project_on("postgres", captures=True)
    catalog.serve(project)
    project.create(TABLE, batch_rows=4, **MODES[mode])
    archived = []

    def check():
        table = catalog.table()
        assert set(table.metadata.refs) == {"main"}
        rows = current_rows(table.scan().to_arrow(), mode)
        rows = rows.drop_columns([name for name in rows.column_names if name.startswith("_tm_")])
        kept = [seq in archived for seq in rows["seq"].to_pylist()]
        assert sum(kept) == len(archived)
        project.assert_holds(rows.filter([not is_kept for is_kept in kept]), "t")
        return rows_of(table)

    def change(sql, leaves_behind=()):
        project.sync(sql)
        archived.extend(leaves_behind if mode == "append" else [])
        return check()

    change("")
    change("UPDATE t SET v = 'b', seq = DEFAULT WHERE id = 1; INSERT INTO t VALUES (7, 0, 'new')", [1])
    change("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (8, 0, 'new')", [2])
    change("ALTER TABLE t ADD note text, ALTER part TYPE bigint; INSERT INTO t VALUES (9, 1, 'c', DEFAULT, 'noted')")
    assert catalog.table().scan("id == 9").to_arrow()["note"].to_pylist() == ["noted"]

    project.text("bookmark", "reset", "t", "--reload")
    archived.clear()
    before = change("")
    run = project.one("runs")["runs"][0]["run"]
    assert change("INSERT INTO t VALUES (10, 1, 'undone')") != before
    project.text("rollback", "t", run)
    assert rows_of(catalog.table()) == before and set(catalog.table().metadata.refs) == {"main"}
    change("")

    # A rewrite of the table changes values with no logged row, and moves no cursor.
    project.sync("ALTER TABLE t ALTER v TYPE text USING upper(v)")
    if mode != "append":
        assert project.one("status")["reconciled"]
        check()
    assert set(catalog.table().metadata.refs) == {"main"} and not project.files("curated")


@pytest.mark.parametrize("mishap", ["lost", "504 after", "500 before", "409", "late"])
def test_a_commit_whose_outcome_is_unknown_lands_once_and_loses_no_file(project, catalog, mishap):
    catalog.serve(project)
    project.create(TABLE, cursor="seq", write="append")
    project.sync()
    late = []

    def meddle(_, send):
        if mishap in ["lost", "504 after"]:
            send()
        if mishap == "late":
            late.append(send)
        return (0, {}, b"") if mishap == "lost" else refusal({"504 after": 504, "500 before": 500}.get(mishap, 409), "")

    usual, catalog.on_commit = catalog.on_commit, meddle
    project.database.sql("INSERT INTO t VALUES (7)")
    project.text("run", code=0 if mishap in ["lost", "504 after"] else 1)
    catalog.on_commit = usual
    project.text("maintain")
    [send() for send in late]
    project.sync("INSERT INTO t VALUES (8)")
    project.assert_holds(catalog.table().scan().to_arrow(), "t")


def test_a_commit_that_was_held_up_cannot_land_after_one_that_changes_no_row(loaded, catalog):
    held = []

    def hold(_, send):
        held.append(send)
        return refusal(409, "")

    usual, catalog.on_commit = catalog.on_commit, hold
    loaded.database.sql("INSERT INTO t VALUES (7, 0, 'skipped')")
    loaded.text("run", code=1)
    catalog.on_commit = usual
    loaded.text("batch", "skip", "t", 2)
    assert held[0]()[0] == 409 and catalog.table().scan().to_arrow().num_rows == 6


def test_a_rewrite_between_our_read_and_our_commit_brings_no_deleted_row_back(loaded, catalog):
    def rewrite_first(_, send):
        catalog.on_commit = usual
        table = catalog.table()
        table.overwrite(table.scan().to_arrow())
        catalog.expire_snapshots()
        return send()

    usual, catalog.on_commit = catalog.on_commit, rewrite_first
    loaded.sync("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 2")
    assert catalog.on_commit == usual
    loaded.assert_holds(catalog.table().scan().to_arrow(), "t")


@rest_only
def test_tidemark_compacts_and_expires_in_a_rest_catalog_and_deletes_only_what_has_expired(loaded, catalog):
    def keys():
        listed = catalog.server.client.list_objects_v2(Bucket="warehouse", Prefix=f"{catalog.namespace}/")
        return {item["Key"] for item in listed["Contents"] if item["Key"].endswith(".parquet")}

    strangers = f"{catalog.namespace}/shop_t/data/{'0' * 32}-0.parquet"
    catalog.server.client.put_object(Bucket="warehouse", Key=strangers, Body=b"")
    loaded.define(t={"retain": {"snapshots": "0s"}})
    for number in range(1, 4):
        loaded.sync(f"UPDATE t SET v = 'b' WHERE id = {number}")
    assert loaded.one("maintain")["files_compacted"] > 0 and loaded.one("maintain")["objects_deleted"] > 0
    assert len(keys()) == 2 and strangers in keys()
    loaded.assert_holds(catalog.table().scan().to_arrow(), "t")


@s3_tables_only
@pytest.mark.full
def test_s3_tables_is_left_to_compact_and_expire_but_for_a_long_load(project, catalog):
    catalog.serve(project)
    project.create(f"{TABLE}; INSERT INTO t SELECT generate_series(7, 40)", cursor="id", batch_rows=1)
    project.sync()
    snapshots = len(catalog.table().metadata.snapshots)
    assert project.one("status")["batches"] >= 40 and snapshots < 20
    project.define(t={"cursor": "id", "retain": {"snapshots": "0s"}})
    project.sync("INSERT INTO t VALUES (41)")
    done = project.one("maintain")
    assert (done["files_compacted"], done["snapshots_expired"]) == (0, 0)
    assert len(catalog.table().metadata.snapshots) == snapshots + 1
    project.assert_holds(catalog.table().scan().to_arrow(), "t")


@s3_tables_only
def test_batches_wait_while_the_metadata_is_near_its_limit(loaded, catalog):
    catalog.update("shop_t", {"action": "set-properties", "updates": {"ballast": "x" * 4_600_000}})
    loaded.database.sql("INSERT INTO t VALUES (7)")
    assert "maxSnapshotAgeHours" in loaded.failure()
    catalog.update("shop_t", {"action": "remove-properties", "removals": ["ballast"]})
    loaded.sync()
    loaded.assert_holds(catalog.table().scan().to_arrow(), "t")


@s3_tables_only
def test_a_reload_that_has_begun_near_that_limit_can_end(loaded, catalog):
    loaded.define(t={"batch_rows": 2})
    loaded.text("bookmark", "reset", "t", "--reload")
    loaded.text("run", "--max-batches", 1)
    assert len(catalog.table().metadata.refs) == 2
    catalog.update("shop_t", {"action": "set-properties", "updates": {"ballast": "x" * 4_600_000}})
    loaded.sync()
    assert set(catalog.table().metadata.refs) == {"main"}


@s3_tables_only
def test_a_rollback_past_the_services_expiry_uses_the_raw_zone_or_says_that_it_cannot(loaded, catalog):
    before = rows_of(catalog.table())
    loaded.sync("DELETE FROM t WHERE id = 1")
    catalog.expire_snapshots()
    loaded.text("rollback", "t", 1)
    assert rows_of(catalog.table()) == before

    loaded.define(t={"retain": {"raw": "0s"}})
    loaded.sync()
    loaded.text("maintain")
    run = loaded.one("runs")["runs"][0]["run"]
    loaded.define(t={})
    loaded.sync("DELETE FROM t WHERE id = 2")
    catalog.expire_snapshots()
    assert f"S3 Tables has no snapshot of run {run}" in loaded.text("rollback", "t", run, code=1)[1]
    loaded.assert_holds(catalog.table().scan().to_arrow(), "t")


def test_erase_says_what_it_cannot_promise_and_the_other_commands_work(loaded, catalog):
    assert "shop.t" in manual.follow(loaded, "docs/s3-tables.md", "Without a stack")
    erasure = loaded.one("erase", "t", 3, "--yes")
    assert erasure["curated_rows"] == 1
    assert ("18 days" if catalog.is_s3_tables else "orphan files") in erasure["warnings"][0]
    assert len(catalog.table().metadata.snapshots) == (2 if catalog.is_s3_tables else 1)
    assert sorted(row["id"] for row in json.loads(loaded.text("--json", "show", "t")[0])["rows"]) == [1, 2, 4, 5, 6]
    assert loaded.one("verify")["status"] == "ok"
    assert catalog.table().metadata_location in loaded.text("attach")[0]
    assert any(catalog.namespace in entry for entry in loaded.one("drop", "t", "--yes")["catalog_entries"])
    assert loaded.one("status")["metadata_location"] is None


def test_a_rollback_does_not_bring_back_what_was_erased(loaded, catalog):
    loaded.sync("UPDATE t SET v = 'b' WHERE id = 1")
    loaded.text("erase", "t", 3, "--yes")
    loaded.text("rollback", "t", 1)
    assert [(id, v) for id, _, v, _ in loaded.rows()] == [(id, "a") for id in [1, 2, 4, 5, 6]]


def test_another_lakes_table_is_neither_written_nor_dropped(loaded, catalog):
    loaded.top_level["lake"] = "./another"
    loaded.define(t={"filter": "id < 3"})
    assert "another `namespace`" in loaded.failure()
    assert "another `namespace`" in loaded.text("rebuild", "t", code=1)[1]
    loaded.text("drop", "t", "--yes")
    loaded.assert_holds(catalog.table().scan().to_arrow(), "t")

    assert catalog.pass_on("DELETE", f"namespaces/{catalog.namespace}/tables/shop_t?purgeRequested=true")[0] == 204
    loaded.sync()
    del loaded.top_level["lake"]
    loaded.define(t={})
    assert "another `namespace`" in loaded.text("rebuild", "t", code=1)[1]
    assert catalog.table().scan().to_arrow().num_rows == 2


@rest_only
@pytest.mark.parametrize("format_version", ["1", "2"])
def test_another_programs_table_is_neither_written_nor_dropped(project, catalog, format_version):
    rows = pyarrow.table({"id": [1]})
    catalog.client().create_namespace(catalog.namespace)
    name, properties = (catalog.namespace, "shop_t"), {"format-version": format_version}
    catalog.client().create_table(name, rows.schema, properties=properties).append(rows)
    catalog.serve(project)
    project.create(TABLE)
    assert "lacks Tidemark's record" in project.failure()
    project.text("drop", "t", "--yes")
    assert catalog.table().scan().to_arrow() == rows
