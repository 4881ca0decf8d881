"""The template, deployed with `sam deploy` to the emulator, which enforces each function's role."""

import json

import pytest
from botocore.exceptions import ClientError

from harness.emulator import stage_debug_build
from harness.machine import wait_for
from harness.mysql import Database
from harness.servers import PASSWORD

ORDERS = """
    CREATE TABLE orders (id bigint PRIMARY KEY, total numeric(10,2), updated_at timestamptz NOT NULL DEFAULT now());
    INSERT INTO orders SELECT n, n * 1.25, now() - n * interval '1 hour' FROM generate_series(1, 500) n;
    CREATE TABLE countries (code text PRIMARY KEY);
    INSERT INTO countries VALUES ('NO'), ('PT');
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return stage_debug_build(tmp_path_factory.mktemp("built"))


@pytest.fixture(scope="module")
def outputs(emulator, built):
    secret = json.dumps({"username": "reader", "password": PASSWORD})
    for name in ["tidemark/shop", "payroll/shop"]:
        emulator.client("secretsmanager").create_secret(Name=name, SecretString=secret)
    return emulator.deploy(built, "tidemark")


@pytest.fixture
def deployed(project, emulator, outputs):
    project.options = ["--stack", "tidemark"]
    project.environment = emulator.environment
    project.reader_properties = emulator.reader_properties()
    project.source = {"url": project.database.url(password=None), "secret": "tidemark/shop"}
    return project


def test_after_apply_the_schedule_alone_keeps_the_tables_current(deployed, emulator, outputs):
    glue, prefix = emulator.client("glue"), outputs["DatabasePrefix"]

    def names(zone):
        return {table["Name"] for table in glue.get_tables(DatabaseName=f"{prefix}_{zone}")["TableList"]}

    def counts():
        tables = [f"{prefix}_curated.{name}" for name in sorted(names("curated"))]
        return [emulator.catalog.load_table(table).scan().to_arrow().num_rows for table in tables]

    def partitions():
        return glue.get_partitions(DatabaseName=f"{prefix}_raw", TableName="shop_orders")["Partitions"]

    deployed.database.sql(ORDERS)
    deployed.source["schedule"] = "rate(1 minute)"
    deployed.define(orders={"cursor": ["updated_at", "id"], "verify": "rate(1 minute)"}, countries={})
    deployed.text("apply")
    wait_for("the first load", lambda: counts() == [2, 500], seconds=150)
    deployed.assert_equal("orders", "orders")
    wait_for("the Glue tables", lambda: names("source") == names("raw") == {"shop_orders", "shop_countries"})

    deployed.database.sql("""
        UPDATE orders SET total = 0, updated_at = now() WHERE id <= 10;
        INSERT INTO orders VALUES (501, 1);
        DELETE FROM countries WHERE code = 'NO';
    """)
    wait_for("the changes", lambda: counts() == [1, 501], seconds=150)
    deployed.assert_equal("orders", "orders")
    deployed.assert_equal("countries", "countries")
    wait_for("a partition for each batch", lambda: len(partitions()) == 2)
    status = deployed.one("status", "orders")
    assert status["verified_at"] and status["drift"] == 0 and not status["error"]

    # The sweep would have hidden a notification that did not fire, but it waits 45 seconds.
    s3, snapshot = emulator.client("s3"), deployed.iceberg("orders").current_snapshot()
    manifest = s3.head_object(Bucket=outputs["Bucket"], Key="manifests/shop/orders/000000000002.json")
    assert snapshot.timestamp_ms / 1000 - manifest["LastModified"].timestamp() < 40
    log = json.dumps(emulator.client("logs").filter_log_events(logGroupName=outputs["Logs"])["events"])
    assert "extracted" in log and "AccessDenied" not in log and PASSWORD not in log


def test_the_command_operates_a_stack(deployed):
    deployed.create(
        "CREATE TABLE t AS SELECT n AS id, 'a' AS v FROM generate_series(1, 9) n", cursor="id", key="id", batch_rows=4
    )
    assert "create-secret --name 'tidemark/shop'" in deployed.text("apply")[0]
    first = deployed.one("run")
    assert (first["rows_extracted"], first["batches"]) == (9, 3)
    assert deployed.text("show", "t", "--format", "csv")[0].splitlines()[:2] == ["id,v", "1,a"]

    deployed.text("bookmark", "pause", "t")
    assert deployed.sync("INSERT INTO t VALUES (10, 'a')") == 1
    assert deployed.one("bookmark", "show")["bookmark"]["position"] == ["9"]
    deployed.text("bookmark", "resume", "t")
    deployed.database.sql("UPDATE t SET v = 'b' WHERE id IN (2, 5)")
    assert deployed.one("backfill", "t", "--from", 1, "--to", 3)["rows_extracted"] == 3
    assert deployed.one("verify", code=1)["differences"] == [{"kind": "altered", "key": "id = 5"}]
    assert deployed.one("verify", "--repair")["status"] == "repaired"
    deployed.text("bookmark", "rewind", "t", 1)
    assert deployed.sync() == 10
    deployed.assert_equal()
    assert {"pause", "backfill", "repair", "rewind"} <= {
        run["action"] for run in deployed.one("runs", "--limit", 50)["runs"]
    }


def test_the_schedule_polls_mysql_and_reads_the_log_of_postgresql(deployed, emulator, outputs, mysql_servers):
    postgres, mysql = deployed.database, Database(mysql_servers("mysql"))
    postgres.allow_capture()
    secret = json.dumps({"password": PASSWORD})
    emulator.client("secretsmanager").create_secret(Name="tidemark/any", SecretString=secret)
    entries = {"logged": (postgres, {"strategy": "cdc"}), "polled": (mysql, {"cursor": "ts"})}
    common = {"secret": "tidemark/any", "schedule": "rate(1 minute)"}
    sources = {name: {"url": db.url(password=None), "tables": {"t": entry}} for name, (db, entry) in entries.items()}
    deployed.config.write_text(json.dumps({"sources": {name: source | common for name, source in sources.items()}}))
    for database in [postgres, mysql]:
        database.sql("CREATE TABLE t (id int PRIMARY KEY, ts timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6))")
        database.sql("INSERT INTO t (id) VALUES (1), (2)")
    deployed.text("apply")
    assert deployed.sync() == 4

    postgres.sql("DELETE FROM t WHERE id = 1; UPDATE t SET id = 3")
    mysql.sql("INSERT INTO t (id) VALUES (3)")
    wait_for("the changes", lambda: [len(deployed.rows(name)) for name in entries] == [1, 3], seconds=150)
    for name, (deployed.database, _) in entries.items():
        deployed.assert_equal("t", name)
    log = json.dumps(emulator.client("logs").filter_log_events(logGroupName=outputs["Logs"])["events"])
    assert "RetainedLogBytes" in log and "AccessDenied" not in log


def test_apply_shows_the_plan_and_can_go_back_and_drop_cleans_up(deployed, emulator, outputs):
    def apply(*arguments):
        applied = json.loads(deployed.text("--json", "apply", *arguments)[0])
        return applied["number"], {it["name"]: it["action"] for it in applied["plan"] if it["name"][:5] == "plans"}

    deployed.source_name = "plans"
    deployed.database.sql(ORDERS)
    deployed.define(orders={}, countries={})
    first, planned = apply()
    assert planned == {"plans.orders": "create", "plans.countries": "create"}
    deployed.sync()
    deployed.define(orders={})
    assert apply() == (first + 1, {"plans.orders": "none", "plans.countries": "orphan"})
    assert apply("--to", first) == (first + 2, {"plans.orders": "none", "plans.countries": "none"})
    assert len(json.loads(deployed.text("--json", "apply", "--history")[0])["definitions"]) == first + 2
    assert len(deployed.tables("status")) == 2

    apply()
    deployed.text("drop", "plans.countries", "--yes")
    keys = [it["Key"] for it in emulator.client("s3").list_objects_v2(Bucket=outputs["Bucket"])["Contents"]]
    assert any("plans/orders/" in key for key in keys) and not any("plans/countries" in key for key in keys)
    for zone in ["source", "raw", "curated"]:
        listed = emulator.client("glue").get_tables(DatabaseName=f"{outputs['DatabasePrefix']}_{zone}")["TableList"]
        assert "plans_countries" not in [table["Name"] for table in listed]


def test_the_schedule_finds_announces_and_loads_new_tables(deployed, emulator):
    take = emulator.listen({"detail-type": ["Table Found"]})
    deployed.source_name = "found"
    deployed.source |= {"include": ["public.*"], "schedule": "rate(1 minute)"}
    deployed.database.sql(ORDERS)
    deployed.define()
    deployed.text("apply")
    events = []
    wait_for("the events", lambda: events.extend(take()) or len(events) == 2, seconds=150)
    assert {event["detail"]["source_table"] for event in events} == {"orders", "countries"}
    wait_for("the first loads", lambda: all(table["metadata_location"] for table in deployed.tables("status")))
    deployed.assert_equal("orders", "orders")


def test_a_function_cannot_read_a_secret_outside_its_prefix(deployed):
    deployed.source["secret"] = "payroll/shop"
    deployed.define(payroll={})
    assert "Deploy with another SecretPrefix" in deployed.text("apply")[1]
    assert "AccessDenied" in deployed.failure()


def test_apply_prints_the_grants_for_the_roles_that_log_in_to_redshift(deployed, outputs):
    deployed.source = {"url": "redshift://127.0.0.1:1/dev?workgroup=sales", "auth": "iam"}
    deployed.define(t={})
    printed = deployed.text("apply")[0]
    assert all(f'TO "IAMR:{outputs[role]}";' in printed for role in ["ExtractorRole", "CatalogRole"])
    assert "the definition that was applied" in deployed.text("check", code=1)[1]


def test_apply_warns_of_a_stream_that_the_stack_does_not_have(deployed):
    deployed.config.write_text("sources: {web: {stream: clikcs, tables: {clicks: {}}}}")
    assert "web has `stream: clikcs`, and neither" in deployed.text("apply")[1]


@pytest.mark.full
def test_a_second_stack_shares_the_account_and_its_data_outlives_it(emulator, built, outputs):
    second = emulator.deploy(built, "Second-Stack")
    assert all(
        second[name] != outputs[name] for name in outputs if name not in ["SecretPrefix", "Streams", "BucketEncryption"]
    )
    s3, dynamodb, cloudformation = (emulator.client(name) for name in ["s3", "dynamodb", "cloudformation"])
    s3.put_object(Bucket=second["Bucket"], Key="raw/kept", Body=b"rows")
    assert s3.get_bucket_encryption(Bucket=second["Bucket"])["ServerSideEncryptionConfiguration"]["Rules"]

    cloudformation.delete_stack(StackName="Second-Stack")
    cloudformation.get_waiter("stack_delete_complete").wait(StackName="Second-Stack", WaiterConfig={"Delay": 1})
    with pytest.raises(ClientError, match="ResourceNotFound"):
        emulator.client("lambda").get_function(FunctionName=second["Scheduler"])
    assert s3.get_object(Bucket=second["Bucket"], Key="raw/kept")["Body"].read() == b"rows"
    assert dynamodb.describe_table(TableName=second["StateTable"])["Table"]["TableStatus"] == "ACTIVE"
    assert emulator.client("glue").get_database(Name=second["CuratedDatabase"])["Database"]
