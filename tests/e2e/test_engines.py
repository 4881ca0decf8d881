"""Work that Spark or Athena does, and the user's own Glue jobs. Real Athena merges are in test_trino.py."""

import json

import pytest
import trino

from harness.engines import Athena, GlueJobs, run_spark
from harness.functions import TASK, Functions
from harness.runtime import meddling, sample_event
from harness.servers import PASSWORD

MANY_TYPES = r"""
    CREATE TABLE orders (id int PRIMARY KEY, "Net €" numeric(20,4), small smallint, big bigint, f real, d float8,
        b bool, day date, naive timestamp, zoned timestamptz, raw bytea, u uuid, j jsonb, c char(4), t text,
        i interval);
    INSERT INTO orders SELECT n, n * -1.0001, n, n * 10000000000, n / 7.0, n / 3.0, n % 2 = 0,
        date '1582-10-01' + n, timestamp '2025-03-09 02:30:00.000001' + n * interval '1 s',
        timestamptz '1500-01-01 00:00:00.999999Z' + n * interval '9 years', '\x00ff', md5(n::text)::uuid,
        '{"a": [1, 2.50]}', 'a', 'é "' || n, n * interval '1 day' FROM generate_series(1, 50) n;
    INSERT INTO orders (id, f, d, t) VALUES (51, 'NaN', '-Infinity', ''), (52, NULL, NULL, NULL)"""


@pytest.fixture
def functions(emulator, project):
    functions = Functions(emulator, project)
    functions.sql("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1), (2), (3)")
    functions.variables |= {"TIDEMARK_SPARK_JOB": "tidemark-extract", "TIDEMARK_ATHENA_WORKGROUP": "merge"}
    return functions


@pytest.fixture
def glue(functions):
    glue = GlueJobs()
    with meddling(functions.emulator.url, glue.answer) as endpoint:
        functions.variables["AWS_ENDPOINT_URL_GLUE"] = endpoint
        yield glue


def state_change(functions, run):
    event = sample_event("extractor/glue-job", functions.name)
    event["detail"] |= {"jobRunId": run["Id"], "state": run["JobRunState"]}
    return event


@pytest.mark.full
def test_spark_gives_the_table_that_the_extractor_does(functions, glue, tmp_path):
    project = functions.project
    project.database.script(f"DROP TABLE orders; {MANY_TYPES}")
    # JDBC's driver refuses a verifier of fewer rounds than the server's usual.
    project.database.sql(f"ALTER ROLE reader PASSWORD '{PASSWORD}'")
    login = {"password": PASSWORD, "sslrootcert": project.database.cluster.certificate.read_text()}
    functions.emulator.client("secretsmanager").put_secret_value(
        SecretId=functions.name, SecretString=json.dumps(login)
    )
    project.source["url"] = project.database.url(password=None, host="localhost") + "?sslmode=verify-full"
    functions.apply(orders={"cursor": "id", "engine": "glue", "batch_rows": 30})
    functions.drain([TASK])
    while running := [run for run in glue.runs if run["JobRunState"] == "RUNNING"]:
        run_spark(functions, running[0], tmp_path)
        assert running[0]["JobRunState"] == "SUCCEEDED", running[0]["ErrorMessage"]
        if len(glue.runs) == 1:
            before = functions.objects()
            run_spark(functions, twin := dict(running[0]), tmp_path)
            assert twin["JobRunState"] == "SUCCEEDED" and functions.objects() == before
            functions.sql("INSERT INTO orders (id) VALUES (53)")
        functions.drain([state_change(functions, running[0])])
    functions.load()
    assert len(glue.runs) == 2 and PASSWORD not in json.dumps(glue.runs)
    functions.assert_equal()

    project.source = {"url": project.database.url()}
    project.define(orders={"cursor": "id"})
    project.sync()
    assert project.iceberg().schema() == functions.curated().schema()
    project.assert_equal("orders")


def test_a_start_is_not_repeated_and_the_event_of_a_failed_run_fails_ours(functions, glue):
    functions.apply(orders={"cursor": "id", "engine": "glue"})
    glue.fails_after_starting, glue.most_at_once = True, 9
    replies = [functions.invoke("extractor") for _ in range(4)]
    assert len(glue.runs) == 1 and "InternalServiceException" in json.dumps(replies)

    glue.runs[0] |= {"JobRunState": "FAILED", "ErrorMessage": "a private value"}
    assert (
        "the run jr_0 of the Glue job" in functions.result("extractor", state_change(functions, glue.runs[0]))["error"]
    )
    assert "private" not in functions.log and not any(line.get("RowsExtracted") for line in functions.lines)
    glue.fails_after_starting = False
    functions.drain([TASK])
    assert len({run["Arguments"]["--tidemark_order"] for run in glue.runs}) == len(glue.runs) == 2

    foreign = state_change(functions, glue.runs[0])
    foreign["detail"]["jobName"] = "someone-elses"
    assert "not of a run that this stack started" in functions.result("extractor", foreign)["error"]


def test_when_athena_fails_the_function_merges_the_batch_itself(functions):
    def refuse(sql, database):
        raise trino.exceptions.Error("refused")

    athena = Athena(refuse)
    functions.apply(orders={"athena_above": "1 kB"})
    with meddling(functions.emulator.url, athena.answer) as functions.variables["AWS_ENDPOINT_URL_ATHENA"]:
        functions.load()
        functions.load(
            "DELETE FROM orders WHERE id = 1;"
            "INSERT INTO orders SELECT random() * 1e9 FROM generate_series(1, 900) ON CONFLICT DO NOTHING"
        )
    assert len(athena.statements) == 1 and "merges batch 2 itself" in functions.log
    functions.assert_equal()
    assert len(functions.glue.get_tables(DatabaseName=f"{functions.name}_curated")["TableList"]) == 1


def test_a_users_job_starts_after_commits_within_its_limit(functions, glue):
    def tick():
        return functions.invoke("scheduler", {})["started"]

    functions.apply({"report": {"after": "orders", "bookmark": "pause", "arguments": {"day": "1"}}}, orders={})
    assert tick() == []
    functions.load()
    assert [tick(), tick()] == [["report"], []]
    functions.load("INSERT INTO orders VALUES (4)")
    functions.load("INSERT INTO orders VALUES (5)")
    assert tick() == []
    glue.runs[0]["JobRunState"] = "SUCCEEDED"
    assert [tick(), tick()] == [["report"], []]
    arguments = glue.runs[1]["Arguments"]
    assert (arguments["--job-bookmark-option"], arguments["--day"]) == ("job-bookmark-pause", "1")
    (batches,) = json.loads(arguments["--tidemark_batches"])
    assert (batches["table"], batches["first"], batches["last"]) == ("shop.orders", 2, 3)
    assert json.loads(functions.read(batches["manifest"]))["sequence"] == 3


def test_a_users_job_starts_once_by_its_schedule_or_by_a_file(functions, glue):
    jobs = {"daily": {"schedule": "rate(9999 days)"}, "import": {"files": "./inbox", "match": "prices/**"}}
    functions.apply(jobs, orders={})
    assert functions.invoke("scheduler", {})["started"] == ["daily"]
    for _ in range(2):
        assert functions.sample("zone-processor/s3-file")["results"][0]["status"] == "noted"
    glue.fails_after_starting, glue.most_at_once = True, 9
    for _ in range(3):
        functions.invoke("scheduler", {})
    assert [run["JobName"] for run in glue.runs] == ["daily", "import"]
    files = json.loads(glue.runs[1]["Arguments"]["--tidemark_files"])
    assert files == {"urls": [f"s3://{functions.name}/inbox/prices/q1 sales+é.csv"], "has_more": False}


def test_a_table_runs_after_another_is_curated(functions):
    functions.apply(orders={}, totals={"query": "SELECT count(*) FROM orders", "after": "orders"})
    functions.result("extractor")
    assert functions.invoke("scheduler", {})["queued"] == []
    functions.result("zone-processor")
    assert [functions.invoke("scheduler", {})["queued"] for _ in range(2)] == [["shop.totals"], []]

    functions.project.define(a={"after": "b"}, b={"after": "a"})
    assert "round in a circle" in functions.project.text("run", code=2)[1]
