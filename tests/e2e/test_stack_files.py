"""Files and Kinesis records on the deployed template. No command is given after `apply`."""

import json

import pytest
from pyiceberg.exceptions import NoSuchTableError

from harness.command import Command
from harness.emulator import stage_debug_build
from harness.machine import wait_for

# So that only a notification can load these tables.
NEVER = "cron(0 0 1 1 ? 2199)"
SOURCES = {
    "own": {
        "files": "./inbox",
        "tables": {
            "sales": {"match": "sales/**", "schedule": NEVER},
            "swept": {"match": "swept/**", "schedule": "rate(1 minute)"},
        },
    },
    "partner": {"files": "s3://partner-drops/out", "schedule": NEVER, "tables": {"prices": {"key": "id"}}},
    "web": {"stream": "clicks", "tables": {"clicks": {}}},
}


@pytest.fixture(scope="module")
def outputs(emulator, tmp_path_factory):
    s3, kinesis = emulator.client("s3"), emulator.client("kinesis")
    s3.create_bucket(Bucket="partner-drops")
    s3.put_bucket_notification_configuration(
        Bucket="partner-drops", NotificationConfiguration={"EventBridgeConfiguration": {}}
    )
    kinesis.create_stream(StreamName="clicks", ShardCount=2)
    stream = kinesis.describe_stream(StreamName="clicks")["StreamDescription"]["StreamARN"]
    folder = tmp_path_factory.mktemp("built")
    parameters = ["FilesBucket=partner-drops", f"KinesisStreamArn={stream}"]
    outputs = emulator.deploy(stage_debug_build(folder), "tidemark", parameters)
    command = Command(folder, {})
    command.options, command.environment = ["--stack", "tidemark"], emulator.environment
    command.config.write_text(json.dumps({"sources": SOURCES}))
    command.text("apply")
    return outputs


@pytest.fixture
def expect(emulator, outputs):
    def ids(table):
        try:
            rows = emulator.catalog.load_table(f"{outputs['CuratedDatabase']}.{table}").scan().to_arrow()
        except NoSuchTableError:
            return None
        return sorted(rows["id"].to_pylist())

    return lambda table, expected: wait_for(f"{expected} in {table}", lambda: ids(table) == expected, seconds=150)


def test_a_put_becomes_curated_rows_by_its_notification_alone(emulator, outputs, expect):
    s3, glue = emulator.client("s3"), emulator.client("glue")
    # A first load lists the folder, so the names that need decoding come after it.
    for id, name in enumerate(["first", "day=1/q1 sales+é", "50%25"]):
        s3.put_object(Bucket=outputs["Bucket"], Key=f"inbox/sales/{name}.csv", Body=f"id\n{id}\n")
        expect("own_sales", list(range(id + 1)))

    def partitions():
        raw = f"{outputs['DatabasePrefix']}_raw"
        tables = glue.get_tables(DatabaseName=raw)["TableList"]
        return tables and glue.get_partitions(DatabaseName=raw, TableName="own_sales")["Partitions"]

    wait_for("the raw table's partitions", lambda: len(partitions()) == 3)


def test_a_bucket_that_exists_already_is_heard_through_eventbridge(emulator, expect):
    for id, name in enumerate(["first", "q1 sales+é"]):
        emulator.client("s3").put_object(Bucket="partner-drops", Key=f"out/{name}.csv", Body=f"id\n{id}\n")
        expect("partner_prices", list(range(id + 1)))


def test_kinesis_records_arrive_once_each(emulator, expect):
    for start in [0, 40]:
        records = [{"Data": json.dumps({"id": id}), "PartitionKey": str(id)} for id in range(start, start + 40)]
        emulator.client("kinesis").put_records(StreamName="clicks", Records=records)
        expect("web_clicks", list(range(start + 40)))


def test_a_reload_of_a_stream_needs_confirmation_and_a_rollback_undoes_it(emulator, expect, tmp_path):
    command = Command(tmp_path, {})
    command.options, command.environment = ["--stack", "tidemark"], emulator.environment
    reload = ["bookmark", "reset", "web.clicks", "--reload"]
    refusal = command.text(*reload, code=2)[1]
    assert "replace every row" in refusal and "--yes" in refusal
    before = command.one(*reload, "--yes")["run"] - 1
    emulator.client("kinesis").put_record(StreamName="clicks", Data=json.dumps({"id": 100}), PartitionKey="a")
    expect("web_clicks", [100])
    command.text("rollback", "web.clicks", before)
    emulator.client("kinesis").put_record(StreamName="clicks", Data=json.dumps({"id": 101}), PartitionKey="a")
    expect("web_clicks", [*range(80), 101])


def test_with_notifications_off_the_sweep_finds_the_file(emulator, outputs, expect):
    s3 = emulator.client("s3")
    notifications = s3.get_bucket_notification_configuration(Bucket=outputs["Bucket"])
    assert notifications["QueueConfigurations"]
    others = {"LambdaFunctionConfigurations": notifications["LambdaFunctionConfigurations"]}
    s3.put_bucket_notification_configuration(Bucket=outputs["Bucket"], NotificationConfiguration=others)
    s3.put_object(Bucket=outputs["Bucket"], Key="inbox/swept/q1 sales+é.csv", Body="id\n7\n")
    expect("own_swept", [7])
    log = json.dumps(emulator.client("logs").filter_log_events(logGroupName=outputs["Logs"])["events"])
    assert "extracted" in log and "AccessDenied" not in log
