"""The tutorial, the guides and the runbooks, followed on the deployed template with only the operator's policy."""

import json
import uuid

import duckdb
import pytest
import sqlglot

from harness import manual
from harness.emulator import stage_debug_build
from harness.machine import REPOSITORY, wait_for
from harness.manual import TUTORIAL
from harness.runtime import sample_event
from harness.servers import PASSWORD

ORDERS = "CREATE TABLE orders (id int PRIMARY KEY, v int); INSERT INTO orders VALUES (1, 1), (2, 2)"


@pytest.fixture(scope="module")
def outputs(emulator, tmp_path_factory):
    secret = json.dumps({"password": PASSWORD})
    emulator.client("secretsmanager").create_secret(Name="tidemark/shop", SecretString=secret)
    return emulator.deploy(stage_debug_build(tmp_path_factory.mktemp("built")), "tidemark", ["Name=acme"])


@pytest.fixture(scope="module")
def operator(emulator, outputs):
    """Their environment."""
    template, iam = REPOSITORY / "infra/operator.yaml", emulator.client("iam")
    policy = emulator.create_stack("operator", template, DatabasePrefix=outputs["DatabasePrefix"])["PolicyArn"]
    iam.create_user(UserName="operator")
    iam.attach_user_policy(UserName="operator", PolicyArn=policy)
    key = iam.create_access_key(UserName="operator")["AccessKey"]
    login = {"AWS_ACCESS_KEY_ID": key["AccessKeyId"], "AWS_SECRET_ACCESS_KEY": key["SecretAccessKey"]}
    return emulator.environment | login


@pytest.fixture
def shop(project, emulator, operator):
    """Each test's source has a name of its own, since they share the stack."""
    project.source_name = f"shop{uuid.uuid4().hex[:6]}"
    project.environment = operator | {"TIDEMARK_STACK": "tidemark"}
    project.reader_properties = emulator.reader_properties()
    project.source = {"url": project.database.url(password=None), "secret": "tidemark/shop"}
    return project


def load(shop, **entry):
    shop.database.sql(ORDERS)
    shop.define(orders=entry)
    shop.text("apply")
    assert shop.sync() == 2


def rehearse(shop, heading):
    output = manual.follow(shop, "docs/runbooks.md", heading, {"shop": shop.source_name})
    assert shop.one("status")["status"] == "ok"
    shop.assert_equal("orders", "orders")
    return output


def assert_status_explains_a_failure(shop, cause):
    shop.text("run", code=1)
    assert cause in shop.text("status")[1]


def test_the_tutorial_on_the_stack_whose_selftest_leaves_nothing(reader, emulator, outputs, operator):
    """It comes first, since `apply` would also name the tables that the other tests leave. `outputs` is step 8."""
    reader.follow(TUTORIAL, ["1. Create a sample shop"])
    reader.environment |= operator
    reader.follow(TUTORIAL, ["9. Test the stack, and load"])
    manual.follow(reader, TUTORIAL, "9. Test the stack, and load")

    # DuckDB stands in for Athena, on the table of that name in Glue.
    (query,) = manual.blocks(manual.sections(TUTORIAL)["10. Query in Athena"], "sql")
    table = sqlglot.parse_one(query, "athena").find(sqlglot.exp.Table)
    rows = emulator.catalog.load_table((table.db, table.name)).scan().to_arrow()
    found = duckdb.from_arrow(rows).query("t", query.replace(table.sql(), "t")).fetchall()
    assert len(found) == 3 and found == reader.database.sql(query.replace(table.sql(), "orders"))

    listed = emulator.client("s3").list_objects_v2(Bucket=outputs["Bucket"])["Contents"]
    records = emulator.client("dynamodb").scan(TableName=outputs["StateTable"])["Items"]
    databases = [f"{outputs['DatabasePrefix']}_{zone}" for zone in ["source", "raw", "curated"]]
    tables = [emulator.client("glue").get_tables(DatabaseName=name)["TableList"] for name in databases]
    assert "selftest" not in str([listed, records, tables])


def test_a_newcomer_deploys_and_recovers_from_a_changed_password(project, emulator, outputs, operator):
    cluster, secrets, database = project.database.cluster, emulator.client("secretsmanager"), project.database
    database.sql(f"{ORDERS}; CREATE ROLE {database.name} LOGIN PASSWORD '{PASSWORD}' IN ROLE reader")
    url = f"postgres://{database.name}@127.0.0.1:{cluster.port}/{database.name}"
    project.environment = {"PGPASSWORD": PASSWORD}
    said = "".join(project.text("init", url) + project.text("run"))
    project.assert_equal("orders", "orders")

    project.config.write_text(project.config.read_text().replace("# secret:", "secret:"))
    project.environment, project.reader_properties = operator, emulator.reader_properties()
    secret = secrets.create_secret(Name=f"tidemark/{database.name}", SecretString=json.dumps({"password": PASSWORD}))
    said += manual.follow(project, "docs/deploying.md", "Deploying")
    said += "".join(project.text("--stack", "tidemark", "run"))
    assert f"create-secret --name '{secret['Name']}'" in said
    project.environment, project.source_name = operator | {"TIDEMARK_STACK": "tidemark"}, database.name
    project.assert_equal("orders", "orders")

    database.sql(f"ALTER ROLE {database.name} PASSWORD 'new-{PASSWORD}'; INSERT INTO orders VALUES (3, 3)")
    database.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{database.name}'")
    assert_status_explains_a_failure(project, "password")
    secrets.put_secret_value(SecretId=secret["Name"], SecretString=json.dumps({"password": f"new-{PASSWORD}"}))
    said += rehearse(project, "The source cannot be read")

    s3, bucket = emulator.client("s3"), outputs["Bucket"]
    stored = [
        s3.get_object(Bucket=bucket, Key=it["Key"])["Body"].read()
        for it in s3.list_objects_v2(Bucket=bucket)["Contents"]
    ]
    records = emulator.client("dynamodb").scan(TableName=outputs["StateTable"])["Items"]
    log = emulator.client("logs").filter_log_events(logGroupName=outputs["Logs"])["events"]
    assert stored and records and log and PASSWORD not in f"{said}{stored}{records}{log}"


def test_init_reads_a_source_through_the_stack_and_the_operator_cannot(shop):
    shop.database.sql(ORDERS)
    init = ["init", shop.source["url"], "--secret", "tidemark/shop"]
    assert "AccessDenied" in shop.text(*init, "--here", code=1)[1]
    assert shop.one(*init)["name"].endswith(".orders")


def test_a_changed_key(shop):
    load(shop)
    shop.database.sql("ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (id, v)")
    assert_status_explains_a_failure(shop, "--reload")
    rehearse(shop, "The key has changed, or the source was restored")


def test_verify_finds_a_missing_row_among_those_that_where_leaves_out(shop):
    load(shop, cursor="id", transform={"where": "id >= 0"})
    shop.database.sql("INSERT INTO orders VALUES (0, 0), (-1, 0)")
    assert shop.one("verify", code=1)["differences"] == [{"kind": "missing", "key": "id = 0"}]


def test_a_blocked_batch(shop):
    load(shop, checks=[{"not_null": "v"}])
    shop.database.sql("INSERT INTO orders VALUES (3, NULL)")
    assert_status_explains_a_failure(shop, "batch 2 is blocked")
    rehearse(shop, "A check has blocked a batch")


def test_a_refused_file(shop, emulator, outputs):
    shop.source = {"files": "./inbox", "schedule": "cron(0 0 1 1 ? 2199)"}
    emulator.client("s3").put_object(Bucket=outputs["Bucket"], Key="inbox/a.csv", Body="day\n03/04/2025\n")
    shop.define(prices={})
    shop.text("apply")
    shop.start("run").communicate(timeout=120)
    assert "quarantine list" in "".join(shop.text("status"))
    shop.define(prices={"date_order": "dmy"})
    shop.text("apply")
    assert "a.csv" in manual.follow(shop, "docs/runbooks.md", "A file is in quarantine", {"partner": shop.source_name})
    assert [str(day) for (day,) in shop.rows("prices")] == ["2025-04-03"]


def test_lost_state(shop, emulator, outputs):
    load(shop, cursor="id")
    key = {"pk": {"S": f"{shop.source_name}.orders"}, "sk": {"S": "state"}}
    emulator.client("dynamodb").delete_item(TableName=outputs["StateTable"], Key=key)
    shop.database.sql("INSERT INTO orders VALUES (3, 3)")
    assert "bookmark rebuild" in shop.text("status")[1]
    rehearse(shop, "The state is lost or damaged")


def test_drift(shop):
    load(shop, cursor="id")
    shop.database.sql("UPDATE orders SET v = 9 WHERE id = 1")
    assert "cannot see  updates" in rehearse(shop, "Rows differ from the source")


def test_bad_rows_and_the_other_commands(shop, tmp_path):
    load(shop)
    shop.sync("UPDATE orders SET v = 0")
    shop.database.sql("UPDATE orders SET v = id")
    rehearse(shop, "Bad rows were published")
    shop.database.sql("INSERT INTO orders VALUES (3, 3)")
    rehearse(shop, "Nothing runs")

    assert shop.one("lineage", "orders", "--key", 3)["versions"][0]["file"].startswith("s3://")
    for arguments in [["report"], ["rebuild", "orders"], ["maintain"], ["erase", "orders", 2, "--yes"]]:
        shop.text(*arguments)
    assert shop.rows("orders") == [(1, 1), (3, 3)] and "orders" in (tmp_path / "tidemark-report.html").read_text()


def test_dead_letters(shop, emulator, outputs):
    load(shop)
    shop.database.sql("INSERT INTO orders VALUES (3, 3)")
    letters = [("Extract", {"table": f"{shop.source_name}.orders"}), ("Event", sample_event("scheduler/schedule", ""))]
    for queue, body in letters:
        emulator.client("sqs").send_message(QueueUrl=outputs[f"{queue}DeadLetters"], MessageBody=json.dumps(body))
    assert "2 dead letters" in shop.text("status")[0]
    output = manual.follow(shop, "docs/runbooks.md", "There are dead letters")
    assert f"{shop.source_name}.orders" in output and "Sent 1 dead letter again, and dropped 1" in output
    wait_for("the run", lambda: len(shop.rows("orders")) == 3)
    assert "dead letter" not in shop.text("status")[0]


def test_a_growing_log(shop):
    shop.database.allow_capture()
    shop.source["url"] = shop.database.url(password=None)
    load(shop, strategy="cdc")
    shop.database.sql("DELETE FROM orders WHERE id = 1")
    assert "tidemark_" in rehearse(shop, "The log grows")


def test_airflow_and_step_functions(shop, emulator, outputs):
    def recipe(text):
        return text.replace("shop", shop.source_name)

    load(shop)
    shop.database.sql("INSERT INTO orders VALUES (3, 3)")
    assert '"rows_extracted"' in manual.follow(
        shop, "docs/orchestration.md", "From Airflow", {"shop": shop.source_name}
    )
    shop.assert_equal("orders", "orders")

    payload, pattern = map(
        recipe, manual.blocks(manual.sections("docs/orchestration.md")["From Step Functions"], "json")
    )
    take = emulator.listen(json.loads(pattern))
    shop.database.sql("INSERT INTO orders VALUES (4, 4)")
    emulator.client("lambda").invoke(FunctionName=outputs["Scheduler"], Payload=payload)
    wait_for("the commit's event", lambda: any(event["detail"]["batch"] == 3 for event in take()))
    shop.assert_equal("orders", "orders")
