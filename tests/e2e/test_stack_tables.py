"""A stack with a table bucket, on the emulator, which enforces each function's role."""

import json

import pytest
from pyiceberg.table import StaticTable

from harness.emulator import stage_debug_build
from harness.machine import wait_for
from harness.servers import PASSWORD

pytestmark = pytest.mark.full


def allow_files(emulator, outputs):
    """On AWS, GetTableData and PutTableData do. The emulator keeps a table's files in an ordinary bucket."""
    bucket = outputs["TableBucketArn"].split("/")[1]
    for role, actions in [("ZoneProcessorRole", ["s3:GetObject", "s3:PutObject"]), ("ExtractorRole", ["s3:GetObject"])]:
        files = {"Effect": "Allow", "Action": actions, "Resource": f"arn:aws:s3:::{bucket}/*"}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [files]})
        emulator.client("iam").put_role_policy(RoleName=outputs[role], PolicyName="Files", PolicyDocument=policy)


def test_the_schedule_alone_keeps_a_table_in_s3_tables_current(project, emulator, tmp_path_factory):
    outputs = emulator.deploy(stage_debug_build(tmp_path_factory.mktemp("built")), "tidemark", ["TableBucket=new"])
    arn, iam = outputs["TableBucketArn"], emulator.client("iam")
    allow_files(emulator, outputs)
    secret = json.dumps({"password": PASSWORD})
    emulator.client("secretsmanager").create_secret(Name="tidemark/shop", SecretString=secret)
    project.options, project.environment = ["--stack", "tidemark"], emulator.environment
    project.source = {"url": project.database.url(None), "secret": "tidemark/shop", "schedule": "rate(1 minute)"}
    project.top_level = {"catalog": {"s3_tables": arn}}
    project.create("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    assert json.loads(project.text("--json", "apply")[0])["warnings"] == []
    selftest = project.start("--json", "selftest")

    def rows():
        tables = emulator.client("s3tables")
        if not any(table["name"] == "shop_t" for table in tables.list_tables(tableBucketARN=arn)["tables"]):
            return []
        found = tables.get_table_metadata_location(tableBucketARN=arn, namespace="tidemark", name="shop_t")
        if found["metadataLocation"].endswith("/v0.metadata.json"):
            return []
        table = StaticTable.from_metadata(found["metadataLocation"], emulator.reader_properties())
        return sorted(tuple(row.values()) for row in table.scan().to_arrow().to_pylist())

    wait_for("the first load", lambda: rows() == [(1, "a"), (2, "b")], seconds=150)
    steps = {step["name"]: step for step in json.loads(selftest.communicate()[0])["steps"]}
    assert selftest.returncode == 0 and steps["a merge"]["status"] == "ok", steps
    assert emulator.client("glue").get_tables(DatabaseName=outputs["CuratedDatabase"])["TableList"] == []

    denial = {"Effect": "Deny", "Action": "s3tables:UpdateTableMetadataLocation", "Resource": "*"}
    denied = {"RoleName": outputs["ZoneProcessorRole"], "PolicyName": "Denial"}
    iam.put_role_policy(**denied, PolicyDocument=json.dumps({"Version": "2012-10-17", "Statement": [denial]}))
    project.database.sql("UPDATE t SET v = 'A' WHERE id = 1; DELETE FROM t WHERE id = 2")
    assert "s3tables:UpdateTableMetadataLocation" in project.failure()
    iam.delete_role_policy(**denied)
    project.sync("INSERT INTO t VALUES (3, 'c')")
    assert rows() == [(1, "A"), (3, "c")] and project.one("verify")["status"] == "ok"

    project.top_level = {"catalog": {"s3_tables": f"{arn}2"}}
    project.define(t={})
    assert f"TableBucket={arn}2" in project.text("apply")[1]


def test_a_stack_adopts_the_tables_where_they_are_and_the_old_lake_leaves_them_alone(
    project, emulator, tmp_path_factory
):
    outputs = emulator.deploy(stage_debug_build(tmp_path_factory.mktemp("built")), "heir", ["TableBucket=new"])
    allow_files(emulator, outputs)
    secret = json.dumps({"password": PASSWORD})
    emulator.client("secretsmanager").create_secret(Name="tidemark/heir", SecretString=secret)
    project.environment, project.reader_properties = emulator.environment, emulator.reader_properties()
    project.source = {"url": project.database.url(None), "secret": "tidemark/heir"}
    project.top_level = {"catalog": {"s3_tables": outputs["TableBucketArn"]}}
    project.create("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    project.sync()
    project.text("--stack", "heir", "adopt")
    project.database.sql("INSERT INTO t VALUES (3)")
    assert "a stack has adopted" in project.failure() and "a stack has adopted" in project.failure("maintain")
    project.text("drop", "t", "--yes")
    project.options = ["--stack", "heir"]
    assert project.sync() == 1
    project.assert_equal()
