"""A lake is handed to a new stack, as the manual says."""

import json
import re

import pytest

from harness import manual
from harness.emulator import Emulator, stage_debug_build
from harness.machine import wait_for
from harness.runtime import meddling
from harness.servers import PASSWORD

pytestmark = pytest.mark.full


def test_the_stack_carries_on_from_the_same_bookmarks_with_the_whole_history(project_on, emulator, tmp_path_factory):
    outputs = emulator.deploy(stage_debug_build(tmp_path_factory.mktemp("built")), "tidemark")
    emulator.client("secretsmanager").create_secret(
        Name="tidemark/shop", SecretString=json.dumps({"password": PASSWORD})
    )
    emulator.client("s3").create_bucket(Bucket="own")
    project = project_on("postgres", captures=True)
    project.environment, project.reader_properties = emulator.environment, emulator.reader_properties()
    project.top_level = {"lake": "s3://own/lake"}
    project.source = {"url": project.database.url(password=None), "secret": "tidemark/shop"}
    tables = {
        "t": {"partition_by": "v"},
        "past": {"table": "t", "strategy": "cdc", "write": "history"},
        "log": {"table": "t", "strategy": "cdc", "write": "changes"},
    }
    project.database.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")
    project.define(**tables)
    project.sync()
    project.sync("UPDATE t SET v = 1 WHERE id = 1; DELETE FROM t WHERE id = 2")
    before = {name: project.arrow(name).sort_by([("id", "ascending"), ("v", "ascending")]) for name in tables}
    project.database.sql("UPDATE t SET v = 2 WHERE id = 1; UPDATE t SET v = 3 WHERE id = 1")

    files = {"files": "./inbox", "tables": {"days": {"write": "replace_partitions", "partition_by": "day"}}}
    other = project.config.with_name("other.yaml")
    other.write_text(json.dumps({"lake": "s3://own/lake", "sources": {"drop": files}}))
    assert "take its files for deleted" in project.text("--stack", "tidemark", "adopt", "-c", other, code=2)[1]
    (project.source["slot"],) = re.findall(r"`slot: (\w+)`", project.text("--stack", "tidemark", "adopt", code=2)[1])
    project.define(**tables)
    refusals = [None, {"__type": "AccessDeniedException", "Message": "not today"}]
    with meddling(
        emulator.url, lambda operation, _: refusals.pop(0) if operation == "CreateTable" else None
    ) as endpoint:
        project.environment = {"AWS_ENDPOINT_URL": endpoint}
        assert "not today" in project.text("--stack", "tidemark", "adopt", code=1)[1]
    project.environment = emulator.environment
    assert "The stack carries on" in manual.follow(project, "docs/running.md", "Handing a lake to a stack")
    assert "a stack has adopted this lake" in project.failure("run", "log")
    assert "a stack has adopted this lake" in project.text("log", "drop", "shop", "--yes", code=1)[1]
    for item in emulator.client("s3").list_objects_v2(Bucket="own")["Contents"]:
        emulator.client("s3").delete_object(Bucket="own", Key=item["Key"])

    project.options = ["--stack", "tidemark"]
    assert {name: project.arrow(name).sort_by([("id", "ascending"), ("v", "ascending")]) for name in tables} == before
    reports = project.tables("run")
    assert [(table["rows_extracted"], table["doubts"]) for table in reports] == [(1, []), (2, []), (2, [])]
    project.assert_equal("t", "t")
    assert sorted(project.iceberg("log").scan("id == 1").to_arrow()["v"].to_pylist()) == [0, 1, 2, 3]
    assert project.database.sql("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()") == [
        (1,)
    ]
    raw = {"DatabaseName": f"{outputs['DatabasePrefix']}_raw", "TableName": "shop_t"}
    wait_for("the partitions", lambda: len(emulator.client("glue").get_partitions(**raw)["Partitions"]) == 3)
    project.text("maintain")
    project.text("rebuild", "t")
    project.assert_equal("t", "t")
    assert "has a definition already" in project.text("adopt", code=1)[1]


def test_a_new_stack_takes_over_the_lake_that_a_deleted_one_has_left(project, tmp_path_factory, request):
    emulator = Emulator(tmp_path_factory.mktemp("emulator"))
    request.addfinalizer(emulator.stop)
    built = stage_debug_build(tmp_path_factory.mktemp("built"))
    # The emulator names the state table after the stack, so a stack of the same name would replace it.
    kept = emulator.deploy(built, "earlier", ["Name=acme"])
    secret = json.dumps({"password": PASSWORD})
    emulator.client("secretsmanager").create_secret(Name="tidemark/shop", SecretString=secret)
    project.environment, project.reader_properties = emulator.environment, emulator.reader_properties()
    project.source = {"url": project.database.url(password=None), "secret": "tidemark/shop", "include": "public.*"}
    project.options = ["--stack", "earlier"]
    project.database.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    project.define()
    project.text("apply")
    assert project.sync() == 2

    cloudformation = emulator.client("cloudformation")
    cloudformation.delete_stack(StackName="earlier")
    cloudformation.get_waiter("stack_delete_complete").wait(StackName="earlier", WaiterConfig={"Delay": 1})
    emulator.deploy(built, "tidemark", ["Name=acme2"])
    project.options = []
    manual.follow(project, "docs/upgrading.md", "Reuse the lake of a deleted stack", {"TABLE": kept["StateTable"]})
    project.options = ["--stack", "tidemark"]
    assert project.sync("INSERT INTO t VALUES (3)") == 1
    project.assert_holds(emulator.catalog.load_table("acme2_curated.shop_t").scan().to_arrow(), "t")
