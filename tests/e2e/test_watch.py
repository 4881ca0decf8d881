"""`run --watch`."""

import itertools
import json
import os
import signal
import statistics
import threading
import time

import psycopg
import pytest
from pyiceberg.table import StaticTable

from harness.machine import wait_for
from harness.postgres import GATE, Cluster, Database
from harness.project import Project
from harness.watch import Watch

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0)"


def rows_of(command, name="t"):
    return command.rows(name) if command.one("status", name)["metadata_location"] else None


@pytest.fixture
def own_server(tmp_path):
    """A project whose server can be restarted."""
    cluster = Cluster()
    database = Database(cluster)
    database.allow_capture()
    yield Project(tmp_path, database)
    cluster.remove()


def reconnect(database):
    database.admin = database.connect()
    database.sql("SET ROLE owner")


def test_it_follows_the_log_through_an_outage_and_leaves_an_idle_table_alone(own_server):
    project, database = own_server, own_server.database
    database.sql(f"{TABLE}; CREATE TABLE quiet (id int PRIMARY KEY)")
    project.define(t={"strategy": "cdc"}, quiet={"strategy": "cdc"})
    with Watch(project) as watch:
        wait_for("the first load", lambda: rows_of(project) == [(1, 0)])
        database.sql("INSERT INTO t VALUES (2, 0)")
        wait_for("an insert", lambda: len(project.rows("t")) == 2)
        database.cluster.stop()
        watch.await_note("error: ")
        database.cluster.start()
        reconnect(database)
        database.sql("UPDATE t SET v = 1; DELETE FROM t WHERE id = 1")
        wait_for("the changes", lambda: project.rows("t") == [(2, 1)])
        watch.await_note("works again")
        assert watch.stop() == 0
    assert [line.split()[2:6] for line in watch.lines if "shop.t " in line][:2] == [["shop.t", "ok", "1", "row"]] * 2
    assert len(project.one("runs", "quiet")["runs"]) < len(project.one("runs", "t")["runs"]) + 3
    assert project.state_sql("SELECT count(*) FROM records WHERE tbl LIKE '%_tm_log' AND key LIKE 'run#%'")[0][0] <= 6


def test_it_applies_a_batch_that_another_process_has_committed(project_on):
    project = project_on("postgres", captures=True)
    project.create(TABLE, strategy="cdc")
    project.sync()
    project.database.sql("INSERT INTO t VALUES (2, 0)")
    project.text("run", "--stop-after", "raw")
    with Watch(project) as watch:
        wait_for("the batch", lambda: len(project.rows()) == 2)
        assert watch.stop() == 0


def test_it_follows_the_log_of_mariadb_and_prints_json(project_on):
    project = project_on("mariadb", captures=True)
    project.create(TABLE, strategy="cdc")
    project.options = ["--json"]
    with Watch(project) as watch:
        wait_for("the first load", lambda: watch.lines)
        project.database.sql("INSERT INTO t VALUES (2, 0), (3, 0)")
        wait_for("the change", lambda: len(watch.lines) == 2)
        assert watch.stop(signal.SIGINT) == 0
    assert [json.loads(line)["tables"][0]["rows_extracted"] for line in watch.lines] == [1, 2]
    project.options = []
    project.assert_equal()


def test_it_picks_up_dropped_files_and_outlives_a_bad_one(inbox):
    inbox.drop("1.csv", "id,v\n1,2\n")
    with Watch(inbox) as watch:
        wait_for("the first file", lambda: watch.lines)
        inbox.drop("2.parquet", "PAR1 and no more")
        wait_for("the quarantine", lambda: "quarantined" in watch.lines[-1])
        inbox.drop("3.csv", "id,v\n3,4\n")
        wait_for("the third file", lambda: inbox.rows() == [(1, 2), (3, 4)])
        assert watch.stop() == 0


def test_sigterm_commits_what_has_been_read(project):
    project.create("CREATE TABLE t AS SELECT generate_series(1, 5000) id", cursor="id", batch_rows=2)
    with Watch(project) as watch:
        watch.await_note("with no `schedule`")
        wait_for("a batch", lambda: project.files("manifests"))
        assert watch.stop() == 0
    (run, *_) = project.one("runs")["runs"]
    assert run["outcome"] == "partial" and "partial" in watch.lines[-1] and "cut off" not in "".join(watch.notes)
    loaded = int(watch.lines[-1].split()[4])
    project.define(t={"cursor": "id"})
    assert project.sync() == 5000 - loaded
    project.assert_equal()


def test_a_second_signal_ends_a_run_that_is_stuck(project):
    project.create(f"{TABLE}; {GATE}; SELECT pg_advisory_lock(1)", cursor="id", filter="gate()")
    with Watch(project) as watch:
        wait_for("the run", lambda: project.database.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        watch.process.terminate()
        watch.await_note("Stopping")
        assert watch.stop() == 0
    assert "cut off" in watch.notes[-1] and project.sync("SELECT pg_advisory_unlock(1)") == 1


@pytest.mark.full
def test_it_follows_schedules_and_finds_new_tables(project):
    """It mostly waits for a minute to turn."""
    project.database.sql(TABLE)
    project.source |= {"include": "public.*"}
    project.define(t={"schedule": "rate(1 minute)"}, copy={"table": "t", "after": "shop.t"})
    with Watch(project) as watch:
        wait_for("the first load", lambda: len(watch.lines) == 2)
        project.database.sql("INSERT INTO t VALUES (2, 0); CREATE TABLE fresh AS SELECT 1 AS id")
        wait_for("the next minute", lambda: len(watch.lines) == 5, seconds=150)
        assert watch.stop() == 0
    for relation, name in [("t", "t"), ("t", "copy"), ("fresh", "fresh")]:
        project.assert_equal(relation, name)


@pytest.mark.full
def test_a_long_watch_under_writes_and_a_restart_stays_level_and_ends_equal(own_server):
    """TIDEMARK_WATCH_MINUTES says how long. With -s it prints what it has measured."""
    project, database = own_server, own_server.database
    seconds = float(os.environ.get("TIDEMARK_WATCH_MINUTES", 30)) * 60
    database.sql("CREATE TABLE t (id int PRIMARY KEY, v int, note text); CREATE TABLE probe (id int PRIMARY KEY)")
    database.sql("INSERT INTO t SELECT n, 0, md5(n::text) FROM generate_series(1, 100000) n")
    project.source["retain"] = {"raw": "3 minutes"}
    project.define(t={"strategy": "cdc"}, probe={"strategy": "cdc"})
    done, numbers, delays, samples = threading.Event(), itertools.count(1), [], []

    def write():
        while not done.wait(0.1):
            try:
                with database.cluster.connect(database.name) as writer:
                    while not done.wait(0.02):
                        n = next(numbers)
                        writer.execute(
                            f"UPDATE t SET v = {n} WHERE id = {n * 7919 % 100000};"
                            f"DELETE FROM t WHERE id = {99950 + n}; INSERT INTO t VALUES ({100000 + n}, 0, 'new')"
                        )
            except psycopg.OperationalError:
                continue

    def probes():
        folder = project.lake / "curated/shop/probe/metadata"
        hint = (folder / "version-hint.text").read_text()
        return StaticTable.from_metadata(str(folder / f"{hint}.metadata.json")).scan().to_arrow().num_rows

    writer = threading.Thread(target=write)
    with Watch(project) as watch:
        wait_for("the first load", lambda: len(watch.lines) >= 2, seconds=120)
        writer.start()
        began, has_restarted = time.monotonic(), False
        try:
            while (now := time.monotonic() - began) < seconds:
                if now > seconds / 2 and not has_restarted:
                    database.cluster.stop()
                    time.sleep(10)
                    database.cluster.start()
                    reconnect(database)
                    has_restarted = True
                database.sql(f"INSERT INTO probe VALUES ({len(delays)})")
                committed = time.monotonic()
                while probes() <= len(delays):
                    assert time.monotonic() - committed < 120
                    time.sleep(0.2)
                delays.append(time.monotonic() - committed)
                files = sum(len(names) for _, _, names in os.walk(project.lake))
                samples.append((watch.megabytes(), watch.open_files(), files))
                time.sleep(5 + len(delays) % 7 / 3)
        finally:
            done.set()
            writer.join()
        database.sql(f"INSERT INTO probe VALUES ({len(delays)})")
        wait_for("the last change", lambda: probes() > len(delays))
        assert watch.stop() == 0
    project.assert_equal("t", "t")

    third = len(samples) // 3
    peaks = [[max(column) for column in zip(*samples[n * third : (n + 1) * third], strict=True)] for n in range(3)]
    print(
        f"{next(numbers)} transactions and {len(watch.lines)} commits. Peak MB, open files and files by thirds: {peaks}"
    )
    print(f"Delay: median {statistics.median(delays):.1f} s, worst {max(delays):.1f} s, of {len(delays)}")
    assert peaks[2][0] < 200, peaks
    assert all(last <= middle * 1.25 + 5 for middle, last in zip(peaks[1], peaks[2], strict=True)), peaks
