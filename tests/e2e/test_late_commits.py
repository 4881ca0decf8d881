"""Rows that commit behind the bookmark, and the ways in which PostgreSQL can hide them."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness.machine import wait_for
from harness.pace import Pace
from harness.postgres import GATE, Cluster

EVENTS = "CREATE TABLE t (id bigserial PRIMARY KEY, ts timestamptz NOT NULL DEFAULT now()); CREATE INDEX ON t (ts)"
INSERT = "INSERT INTO t DEFAULT VALUES"
# With no look-back, only the list of open transactions stands between a late row and its loss.
CURSORS = [{"cursor": "id"}, {"cursor": "ts", "lookback": "0s"}]


def begin(database, sql=INSERT):
    connection = database.connect()
    connection.execute(f"BEGIN; {sql}")
    return connection


def settled(project):
    return (project.one("status")["bookmark"] or {}).get("settled")


@pytest.mark.parametrize("entry", [*CURSORS, {"strategy": "xmin", "write": "merge"}])
def test_a_transaction_that_commits_after_the_bookmark_has_passed_it(project, entry):
    project.create(f"{EVENTS}; {INSERT}", **{"write": "append", **entry})
    project.sync()
    slow = begin(project.database)
    assert [project.sync(INSERT), project.sync(INSERT), project.sync()] == [1, 1, 0]
    slow.execute("COMMIT")
    assert [project.sync(), project.sync()] == [1, 0]
    project.assert_equal()
    assert project.one("status")["open_rows"] <= 1


@pytest.mark.parametrize("entry", CURSORS)
@pytest.mark.parametrize("first_load", [True, False])
def test_a_late_row_lands_behind_the_position_between_two_invocations(project, entry, first_load):
    project.create(f"{EVENTS}; {INSERT}", write="append", batch_rows=2, **entry)
    if not first_load:
        project.sync()
    slow = begin(project.database)
    for _ in range(6):
        project.database.sql(INSERT)
    report = project.one("run", "--max-batches", 3)
    assert report["status"] == "partial" and report["rows_extracted"] >= 2
    if first_load:
        assert f"process {slow.info.backend_pid}" in report["warnings"][0]
    slow.execute("COMMIT")
    project.sync()
    project.assert_equal()


def test_a_transaction_counts_before_its_first_write(project):
    project.create(EVENTS, cursor="ts", lookback="0s")
    slow = begin(project.database, "SELECT 1")
    project.sync(INSERT)
    slow.execute(f"{INSERT}; COMMIT")
    assert project.sync() == 1


@pytest.mark.parametrize("prepared_first", [True, False])
def test_a_prepared_transaction_holds_the_mark(project, prepared_first):
    project.create(EVENTS, cursor="id")
    slow = begin(project.database)
    if not prepared_first:
        project.sync(INSERT)
    slow.execute(f"PREPARE TRANSACTION '{project.database.name}'")
    assert [project.sync(INSERT), project.sync(), settled(project)] == [1, 0, None]
    assert project.sync(f"COMMIT PREPARED '{project.database.name}'") == 1


def test_two_transactions_in_one_message_share_the_first_ones_time(project):
    """The second begins after the first listing, yet its row is older than the top that was seen."""
    project.create(EVENTS, cursor="ts", lookback="0s")
    database, gate, slow = project.database, project.database.connect(), project.database.connect()
    gate.execute("SELECT pg_advisory_lock(1), pg_advisory_lock(2)")

    def waits_at(lock):
        return database.sql(f"SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = {lock} AND NOT granted")

    message = f"BEGIN; SELECT pg_advisory_lock(1); COMMIT; BEGIN; {INSERT}; SELECT pg_advisory_lock(2); COMMIT"
    with ThreadPoolExecutor() as pool:
        try:
            writing = pool.submit(slow.execute, message)
            wait_for("the first transaction", lambda: waits_at(1))
            project.sync(INSERT)
            gate.execute("SELECT pg_advisory_unlock(1)")
            wait_for("the second transaction", lambda: waits_at(2))
            project.sync()
        finally:
            gate.close()
        writing.result()
    assert database.sql("SELECT id FROM t ORDER BY ts") == [(2,), (1,)]
    assert project.sync() == 1


def test_other_databases_vacuum_and_our_own_connections_do_not_hold_the_mark(project, cluster):
    project.create(f"{EVENTS}; {INSERT}; CREATE TABLE big AS SELECT generate_series(1, 200000)", cursor="id")
    database, vacuum = project.database, project.database.connect()
    vacuum.execute("SET vacuum_cost_delay = 100; SET vacuum_cost_limit = 1")
    with cluster.connect("postgres") as elsewhere, ThreadPoolExecutor() as pool:
        elsewhere.execute("BEGIN; SELECT txid_current()")
        with psycopg.connect(database.url(), application_name="tidemark") as reader:
            reader.execute("SELECT 1")
            pool.submit(vacuum.execute, "VACUUM big")
            try:
                wait_for("the vacuum", lambda: database.sql("TABLE pg_stat_progress_vacuum"))
                project.sync()
            finally:
                vacuum.cancel()
    assert settled(project) == "1"


@pytest.mark.parametrize(("entry", "expected"), [({}, ("ok", 50)), ({"query": "TABLE t"}, ("failed", 0))])
def test_a_table_that_is_rewritten_as_the_run_begins_does_not_read_as_empty(project, entry, expected):
    """Tidemark is held between its first look at the table and its snapshot, while a rewrite takes the lock."""
    project.create("CREATE TABLE t AS SELECT generate_series(1, 50) AS id, 0 AS n", key="id", **entry)
    project.sync()
    database, first, rewrite = project.database, project.database.connect(), project.database.connect()

    def waiting(count):
        return len(database.sql("SELECT 1 FROM pg_locks WHERE relation = 't'::regclass AND NOT granted")) == count

    first.execute("BEGIN; LOCK t")
    run = project.start("--json", "run")
    wait_for("the first look", lambda: waiting(1))
    with ThreadPoolExecutor() as pool:
        rewriting = pool.submit(rewrite.execute, "BEGIN; LOCK t; ALTER TABLE t ALTER n TYPE bigint")
        wait_for("the rewrite", lambda: waiting(2))
        first.execute("COMMIT")
        rewriting.result()
    wait_for("the snapshot's lock", lambda: waiting(1))
    rewrite.execute("COMMIT")
    (report,) = json.loads(run.communicate()[0])["tables"]
    assert (report["status"], report["rows_read"]) == expected
    assert project.sync() == 0 and len(project.rows()) == 50


def test_a_parallel_reader_does_not_queue_behind_ddl_that_waits_for_the_first(project):
    project.create(
        f"CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 400100); {GATE}",
        strategy="full",
        filter="(SELECT gate())",
    )
    database, gate, ddl = project.database, project.database.connect(), project.database.connect()
    gate.execute("SELECT pg_advisory_lock(1)")
    run = project.start("--json", "run")
    wait_for("the first reader", lambda: database.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
    with ThreadPoolExecutor() as pool:
        pool.submit(ddl.execute, "ALTER TABLE t ADD extra int")
        wait_for("the DDL", lambda: len(database.sql("SELECT 1 FROM pg_locks WHERE NOT granted")) == 2)
        gate.close()
        (report,) = json.loads(run.communicate()[0])["tables"]
    assert "could not obtain lock" in report["error"]
    assert project.sync() == 400_100


def test_a_row_security_policy_is_an_error_and_not_a_filter(project):
    project.create(f"{EVENTS}; {INSERT}; ALTER TABLE t ENABLE ROW LEVEL SECURITY", cursor="id")
    assert "A policy would hide rows" in project.failure()
    assert "A policy would hide rows" in project.failure("check")


@pytest.mark.parametrize("id_type", ["bigserial", "int GENERATED BY DEFAULT AS IDENTITY"])
def test_an_id_past_its_sequence_stays_open_and_a_restart_stops_the_table(project, id_type):
    sql = f"CREATE TABLE t (id {id_type} PRIMARY KEY); GRANT SELECT ON t_id_seq TO reader; INSERT INTO t VALUES (9000)"
    project.create(sql, cursor="id")
    assert [project.sync(), project.sync(f"{INSERT}; {INSERT}"), settled(project)] == [1, 2, "2"]
    project.database.sql(f"TRUNCATE t RESTART IDENTITY; {INSERT}")
    assert "the sequence public.t_id_seq is behind the bookmark" in project.failure()
    project.text("bookmark", "reset", "t", "--reload")
    project.sync()
    assert project.rows() == [(1,)]


def test_lookback_covers_a_cached_sequence(project):
    project.create(f"{EVENTS}; ALTER SEQUENCE t_id_seq CACHE 10", cursor="id", lookback="1 hour")
    early = project.database.connect()
    early.execute(INSERT)
    assert project.sync(INSERT) == 2
    early.execute(INSERT)
    assert project.sync() == 1 and project.rows()[1][0] == 2


def test_a_replica_waits_for_the_transactions_that_its_snapshot_shows(project, cluster):
    project.create(f"{EVENTS}; {INSERT}")
    replica = Cluster(primary=cluster)
    try:
        project.source["url"] = project.database.url(port=replica.port)
        project.define(t={"cursor": "id", "lookback": "0s"})

        def sync(rows):
            with replica.connect(project.database.name) as standby:
                wait_for("the replica", lambda: standby.execute("SELECT count(*) FROM t").fetchone() == (rows,))
            return project.sync()

        slow = begin(project.database)
        project.database.sql(INSERT)
        assert [sync(2), settled(project)] == [2, None]
        slow.execute("COMMIT")
        assert [sync(3), settled(project)] == [1, "3"]
        assert project.one("status")["guarantee"].startswith("lookback")
        assert "this is a replica" in " ".join(project.one("check")["cannot_see"])
    finally:
        replica.remove()


def storm(project):
    """Eight writers commit out of order, while runs are started twice and killed."""
    pace, chance = Pace(100), random.Random(0)

    def write(seed):
        connection, chance = project.database.connect(), random.Random(seed)
        while not pace.calm.is_set():
            connection.execute(f"BEGIN; {INSERT}")
            pace.hold(chance.choice([0.002, 0.01, 0.03, 0.05, 0.4]))
            connection.execute("ROLLBACK" if chance.random() < 0.05 else "COMMIT")

    with ThreadPoolExecutor(8) as pool:
        writers = [pool.submit(write, seed) for seed in range(8)]
        try:
            statuses = []
            while statuses.count("ok") < 8 or statuses.count("killed") < 8 or "busy" not in statuses:
                pace.renew()
                runs = [project.start("--json", "run") for _ in range(2)]
                if chance.random() < 0.6:
                    time.sleep(chance.uniform(0.02, 1.2))
                    for run in runs:
                        run.kill()
                for output, _ in [run.communicate() for run in runs]:
                    statuses.append(json.loads(output)["tables"][0]["status"] if output else "killed")
                assert "failed" not in statuses, project.one("status")
        finally:
            pace.calm.set()
    for writer in writers:
        writer.result()
    project.sync()


@pytest.mark.parametrize("entry", CURSORS)
def test_eight_writers_and_killed_runs_leave_every_row_exactly_once(project, entry):
    project.create(EVENTS, write="append", batch_rows=60, **entry)
    storm(project)
    project.assert_equal()
    assert project.one("status")["open_rows"] == 1


@pytest.mark.full
@pytest.mark.parametrize("cursor", ["id", ["ts", "id"]])
def test_the_same_storm_loses_rows_with_a_strict_bookmark(project, cursor):
    project.create(EVENTS, write="append", batch_rows=60, cursor=cursor, overlap="none")
    storm(project)
    with pytest.raises(AssertionError, match=r"(?s)^[1-9]\d* missing.*\n *0 extra"):
        project.assert_equal()
