"""A load that outlasts many invocations, on the deployed template, while its source is being written."""

import json
import os
import random
import signal
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from harness.emulator import stage_debug_build
from harness.machine import BINARIES, wait_for
from harness.servers import PASSWORD

ORDERS = """
    CREATE TABLE orders (id int PRIMARY KEY, v int, updated_at timestamptz NOT NULL DEFAULT clock_timestamp());
    INSERT INTO orders SELECT n, 0, now() - interval '1 day' + n * interval '1 s' FROM generate_series(1, 3000) n;
    CREATE FUNCTION slow(int) RETURNS int STABLE LANGUAGE sql AS 'SELECT pg_sleep(0.01); SELECT $1'"""
TABLE = {"query": "SELECT id, slow(v) AS v, updated_at FROM orders", "key": "id", "cursor": ["updated_at", "id"]}


def kill_extractors(emulator, bucket):
    """Only this stack's, and only while one of them is reading. Returns how many."""
    killed = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "exe").resolve() == (BINARIES / "extractor").resolve():
                variables = (process / "environ").read_text()
                if bucket in variables and emulator.url.rsplit(":")[-1] in variables:
                    os.kill(int(process.name), signal.SIGKILL)
                    killed += 1
    return killed


@pytest.mark.full
def test_a_load_of_over_20_invocations_some_of_them_killed_ends_equal_to_a_busy_source(project, emulator, tmp_path):
    secret = json.dumps({"password": PASSWORD})
    emulator.client("secretsmanager").create_secret(Name="tidemark/shop", SecretString=secret)
    outputs = emulator.deploy(stage_debug_build(tmp_path), "tidemark", ["TimeoutSeconds=20"])
    project.options, project.environment = ["--stack", "tidemark"], emulator.environment
    project.reader_properties = emulator.reader_properties()
    project.source = {"url": project.database.url(password=None), "secret": "tidemark/shop"}
    project.database.sql(ORDERS)
    project.define(orders=TABLE | {"batch_rows": 120, "write": "append", "schedule": "rate(1 minute)"})
    project.text("apply")

    def write():
        connection, dice = project.database.connect(), random.Random(7)
        for id in range(3001, 100_000):
            with connection.transaction():
                connection.execute("INSERT INTO orders VALUES (%s, 0)", [id])
                if is_loaded.wait(dice.random()):
                    return

    def runs():
        return project.one("runs", "--limit", 500)["runs"]

    def is_reading():
        return project.database.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")

    is_loaded = threading.Event()
    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    load = project.start("run")
    try:
        for done in [4, 12]:
            wait_for(f"{done} runs", lambda done=done: len(runs()) >= done, seconds=120)
            wait_for("a kill", lambda: is_reading() and kill_extractors(emulator, outputs["Bucket"]))
        assert load.wait(timeout=300) == 0, load.communicate()
    finally:
        load.kill()
        is_loaded.set()
        writer.join()
    assert sum(run["outcome"] == "partial" for run in runs()) > 20
    project.sync()
    project.assert_equal("orders")


@pytest.mark.full
@pytest.mark.parametrize("strategy", [{"strategy": "cdc"}, {"cursor": ["updated_at", "id"], "lookback": "0s"}])
def test_a_reconcile_and_a_verify_of_over_ten_invocations_each_finish_under_writes(
    project_on, emulator, tmp_path, strategy
):
    project, stack = project_on("postgres", captures=True), f"healing{len(strategy)}"
    secret = json.dumps({"password": PASSWORD})
    emulator.client("secretsmanager").create_secret(Name=f"tidemark/{stack}", SecretString=secret)
    emulator.deploy(stage_debug_build(tmp_path), stack, ["TimeoutSeconds=20"])
    project.options, project.environment = ["--stack", stack], emulator.environment
    project.reader_properties = emulator.reader_properties()
    project.source = {"url": project.database.url(password=None), "secret": f"tidemark/{stack}"}
    project.database.sql(ORDERS)
    entry = strategy | {"transform": {"where": "id > 1"}}
    project.define(orders=entry)
    project.text("apply")
    project.sync()
    project.source |= {"rows_per_second": 20, "schedule": "rate(1 hour)"}
    project.define(orders=entry)
    project.text("apply")

    def write():
        connection, dice = project.database.connect(), random.Random(7)
        while not is_over.wait(1):
            change = "UPDATE orders SET v = v + 1, updated_at = clock_timestamp() WHERE id = %s"
            connection.execute(change, [dice.randrange(3000)])

    def count_runs(action):
        return sum(run["action"] == action for run in project.one("runs", "--limit", 500)["runs"])

    def finish(command):
        """Returns the command's result, and how many runs of its kind it took."""
        action = "verify" if command == "verify" else "extract"
        before = count_runs(action)
        stdout, stderr = project.start("--json", command).communicate(timeout=900)
        assert stdout, stderr
        return json.loads(stdout)["tables"][0], count_runs(action) - before

    project.database.sql("ALTER TABLE orders ALTER v TYPE int USING v + (id % 500 = 0 OR id = 2)::int")
    is_over = threading.Event()
    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    try:
        result, runs = finish("run")
        assert result["status"] == "ok" and result["reconciled"]["altered"] > 0 and runs > 10, result
        print(f"The reconcile took {runs} runs.")
        result, runs = finish("verify")
        assert result["status"] == "ok" and result["source_rows"] == 2999 and runs > 10, result
        print(f"The verify took {runs} runs.")
    finally:
        is_over.set()
        writer.join()
    project.sync()
    project.assert_equal("(SELECT * FROM orders WHERE id > 1) AS kept")
