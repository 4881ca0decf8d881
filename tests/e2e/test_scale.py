"""Loads that are spread over invocations, the limits that protect a source, and many idle tables."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyiceberg.exceptions import NoSuchTableError

from harness.functions import TASK, Functions
from harness.machine import wait_for
from harness.postgres import GATE

SKEWED = """CREATE TABLE orders (code text PRIMARY KEY, seq serial);
            INSERT INTO orders SELECT CASE WHEN n % 50 = 0 THEN md5(n::text) ELSE 'same-start-' || n END
            FROM generate_series(1, 600) n"""


@pytest.fixture
def functions(emulator, project):
    functions = Functions(emulator, project)
    functions.sql(SKEWED)
    return functions


def curated_rows(functions):
    try:
        return functions.curated().scan().to_arrow().num_rows
    except NoSuchTableError:
        return 0


def test_ranges_are_even_commit_by_themselves_and_appear_together(functions):
    functions.apply(orders={"cursor": "seq", "batch_rows": 100, "workers": 3})
    functions.result("extractor")
    failing, *others = functions.queued("EXTRACT")
    assert len(others) == 2 and all("range" in task for task in [failing, *others])

    functions.sql("REVOKE SELECT ON orders FROM reader")
    assert functions.result("extractor", failing)["status"] == "failed"
    functions.sql("GRANT SELECT ON orders TO reader")
    for task in reversed(others):
        assert functions.result("extractor", task)["rows_extracted"] in {99, 100}
        assert functions.result("extractor", task)["status"] == "busy"
    functions.result("zone-processor")
    assert curated_rows(functions) == 0

    functions.drain([failing])
    functions.result("zone-processor")
    functions.assert_equal()
    assert sum(line.get("RowsExtracted", 0) for line in functions.lines) == 600


def test_a_source_at_its_cap_makes_the_next_run_wait(functions):
    functions.sql(GATE)
    functions.project.source |= {"max_connections": 1}
    functions.apply(orders={"filter": "gate()"}, other={"table": "orders"})
    functions.sql("SELECT pg_advisory_lock(1)")
    with ThreadPoolExecutor() as pool:
        stalled = pool.submit(functions.result, "extractor", TASK)
        wait_for("the first run", lambda: functions.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        second = functions.result("extractor", {"table": "shop.other"})
        sessions = functions.sql(
            "SELECT 1 FROM pg_stat_activity WHERE usename = 'reader' AND datname = current_database()"
        )
        functions.sql("SELECT pg_advisory_unlock(1)")
    assert (stalled.result()["status"], second["status"], len(sessions)) == ("ok", "busy", 1)
    (again,) = wait_for("the run that waited", lambda: functions.queued("EXTRACT"))
    assert functions.result("extractor", again)["rows_extracted"] == 600


def test_a_source_is_read_no_faster_than_its_limit(project):
    project.source["rows_per_second"] = 20_000
    project.create("CREATE TABLE t AS SELECT generate_series(1, 60000) AS id", cursor="id", write="append")
    started = time.monotonic()
    assert project.one("run", "--stop-after", "raw")["rows_extracted"] == 60_000
    assert time.monotonic() - started > 2


@pytest.mark.full
def test_a_pass_over_200_idle_tables_writes_nothing_and_reuses_its_connections(project):
    def sessions():
        sql = project.database.sql
        wait_for("the sessions to end", lambda: not sql("SELECT 1 FROM pg_stat_activity WHERE usename = 'reader'"))
        return sql("SELECT sessions FROM pg_stat_database WHERE datname = current_database()")[0][0]

    names = [f"t{number}" for number in range(200)]
    project.database.sql(";".join(f"CREATE TABLE {t} (id int PRIMARY KEY); INSERT INTO {t} VALUES (1)" for t in names))
    project.define(**{name: {"cursor": "id"} if number % 2 else {} for number, name in enumerate(names)})
    assert project.sync() == 200
    zones = ["raw", "curated", "manifests", "digests", "quarantine", "scratch"]
    written, before = project.files(*zones), sessions()
    assert project.sync() == 0
    assert project.files(*zones) == written and 0 < sessions() - before <= 8
