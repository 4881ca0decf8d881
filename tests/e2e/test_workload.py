"""Writers insert, update, change keys, delete and roll back, while runs are killed at random."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from harness.pace import Pace

SEED = int(os.environ.get("TIDEMARK_SEED", 0))
WRITERS = 3
KEYS = 40
RUNS = 5
STRATEGIES = {
    "cdc": {"strategy": "cdc"},
    "hash": {"strategy": "hash"},
    "full": {"strategy": "full"},
    "cursor": {"cursor": ["ts", "id"], "lookback": "0s"},
    "xmin": {"strategy": "xmin"},
}
CASES = [("postgres", name) for name in STRATEGIES]
CASES += [("mysql", "cdc"), ("mysql", "cursor"), ("redshift", "cursor")]
CASES += [
    pytest.param(engine, name, marks=pytest.mark.full) for engine in ["mysql", "redshift"] for name in ["hash", "full"]
]
CASES += [pytest.param("mariadb", name, marks=pytest.mark.full) for name in STRATEGIES if name != "xmin"]


def write(connection, writer, now, pace):
    """Each writer has keys of its own, so that no statement fails."""
    chance, held = Random(SEED * WRITERS + writer), set()
    keys = range(writer, KEYS * WRITERS, WRITERS)
    while not pace.calm.is_set():
        connection.execute("BEGIN")
        after = set(held)
        for _ in range(chance.choice([1, 2, 12])):
            key, other, value = chance.choice(keys), chance.choice(keys), chance.randrange(1000)
            if key not in after:
                connection.execute(f"INSERT INTO t VALUES ({key}, {value}, {now})")
                after.add(key)
            elif chance.random() < 0.25:
                connection.execute(f"DELETE FROM t WHERE id = {key}")
                after.remove(key)
            else:
                other = key if other in after else other
                connection.execute(f"UPDATE t SET id = {other}, v = {value}, ts = {now} WHERE id = {key}")
                after = after - {key} | {other}
        pace.hold(chance.choice([0.01, 0.05, 0.4]))
        commits = chance.random() < 0.85
        connection.execute("COMMIT" if commits else "ROLLBACK")
        held = after if commits else held


@pytest.mark.parametrize(("engine", "strategy"), CASES)
def test_the_curated_table_ends_equal_to_the_source(project_on, engine, strategy):
    project, is_mysql = project_on(engine, captures=strategy == "cdc"), engine.startswith("m")
    time_type, now = ("timestamp(6) NULL", "NOW(6)") if is_mysql else ("timestamptz", "now()")
    entry = STRATEGIES[strategy] | {"batch_rows": 50}
    project.create(f"CREATE TABLE t (id int PRIMARY KEY, v int, ts {time_type})", **entry)
    pace, chance, statuses = Pace(30), Random(SEED), []
    with ThreadPoolExecutor(WRITERS) as pool:
        writers = [pool.submit(write, project.database.connect(), writer, now, pace) for writer in range(WRITERS)]
        try:
            time.sleep(0.5)
            longest = 0.5
            while min(statuses.count("ok"), statuses.count("killed")) < RUNS:
                pace.renew()
                began, run = time.monotonic(), project.start("--json", "run")
                if statuses.count("killed") <= statuses.count("ok"):
                    time.sleep(chance.uniform(0.02, longest))
                    run.kill()
                output = run.communicate()[0]
                statuses.append(json.loads(output)["tables"][0]["status"] if output else "killed")
                assert statuses[-1] != "failed", output
                longest = time.monotonic() - began if output else longest
        finally:
            pace.calm.set()
    for writer in writers:
        writer.result()
    project.sync()
    if strategy in ["cursor", "xmin"]:
        project.define(t=entry | {"find_deletes": "rate(1 day)"})
        project.edit_state(deletes_sought_at=None)
        project.sync()
    project.assert_equal()
    assert len(project.rows()) > KEYS
