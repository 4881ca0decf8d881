"""A log that is lost or that moves to another server, while the table is being written."""

import itertools
import threading
from contextlib import contextmanager

import pytest

from harness import mysql, postgres
from harness.machine import wait_for
from harness.postgres18 import Cluster18
from harness.project import Project

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)"
VERSIONS = itertools.count(1)


@contextmanager
def writing(database):
    """Each value of `v` is written once."""
    connection, is_over = database.connect(), threading.Event()

    def write():
        while not is_over.wait(0.005):
            v = next(VERSIONS)
            connection.execute(f"DELETE FROM t WHERE id = {v * 7 % 40}; UPDATE t SET v = {v} WHERE id = {v * 3 % 40}")
            connection.execute(f"DELETE FROM t WHERE id = {v % 40}; INSERT INTO t VALUES ({v % 40}, {-v})")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        is_over.set()
        writer.join()


def assert_equal_with_history(project, earlier):
    project.sync()
    lake = project.arrow()
    project.assert_holds(lake.filter(lake["_tm_current"]).select(["id", "v"]), "t")
    assert len(earlier) > 3 and set(earlier) <= set(project.rows())


def wait_for_replay(database, standby):
    ((end,),) = database.sql("SELECT pg_current_wal_lsn()")
    with standby.connect("postgres") as admin:
        wait_for("the replay", lambda: admin.execute(f"SELECT pg_last_wal_replay_lsn() >= '{end}'").fetchone()[0])


def promote(project, standby):
    standby.run(standby.program("pg_ctl"), "promote", "--wait", "-D", standby.data)
    database = project.database
    database.cluster = standby
    database.admin = database.connect()
    project.source["url"] = database.url()
    project.define(t={"strategy": "cdc", "write": "history"})


@pytest.fixture
def pair(request, tmp_path):
    """A table on a primary, and its standby."""

    def make(kind):
        primary = kind()
        request.addfinalizer(primary.remove)
        database = postgres.Database(primary)
        database.allow_capture()
        project = Project(tmp_path, database)
        project.create(TABLE, strategy="cdc", write="history")
        standby = kind(primary)
        request.addfinalizer(standby.remove)
        project.sync()
        return project, standby

    return make


def test_a_promoted_standby_is_reconciled_with_no_command(pair):
    project, standby = pair(postgres.Cluster)
    with writing(project.database):
        project.sync()
        project.sync()
        earlier = project.rows()
    wait_for_replay(project.database, standby)
    promote(project, standby)
    with writing(project.database):
        assert "slot" in project.one("run")["reconciled"]["causes"][0]
    assert_equal_with_history(project, earlier)


def test_a_standby_that_lagged_behind_the_lake_stops_the_table_even_once_its_log_is_longer(pair):
    project, standby = pair(postgres.Cluster)
    standby.stop()
    project.sync("INSERT INTO t VALUES (4, 0)")
    project.database.sql("RESET ROLE")
    (standby.data / "postgresql.auto.conf").write_text("")
    standby.start()
    promote(project, standby)
    project.database.sql("CREATE TABLE filler AS SELECT generate_series(1, 10000); SELECT pg_switch_wal()")
    assert "only copy" in project.failure() and len(project.rows()) == 4


@pytest.mark.full
def test_a_failover_slot_carries_on_with_no_reconcile(pair):
    project, standby = pair(Cluster18)
    database = project.database
    database.sql("RESET ROLE; SELECT pg_create_physical_replication_slot('standby', true)")
    with standby.connect("postgres") as admin:
        primary = f"host={database.cluster.folder} port={database.cluster.port} user=postgres dbname=postgres"
        admin.execute(f"ALTER SYSTEM SET primary_conninfo = '{primary}'")
        for setting in ["primary_slot_name = standby", "hot_standby_feedback = on", "sync_replication_slots = on"]:
            admin.execute(f"ALTER SYSTEM SET {setting}")
        admin.execute("SELECT pg_reload_conf()")
        wait_for("the feedback", lambda: database.sql("SELECT 1 FROM pg_replication_slots WHERE xmin IS NOT NULL"))

        def is_copied():
            project.sync("UPDATE t SET v = v + 1; SELECT pg_log_standby_snapshot()")
            wait_for_replay(database, standby)
            return admin.execute("SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary").fetchall()

        wait_for("the slot's copy", is_copied)
        project.sync("UPDATE t SET v = v + 1")
    earlier = project.rows()
    database.sql("DELETE FROM t WHERE id = 1")
    wait_for_replay(database, standby)
    promote(project, standby)
    run = project.one("run")
    assert (run["rows_deleted"], run["reconciled"]) == (1, None)
    assert_equal_with_history(project, earlier)


@pytest.mark.parametrize("flavour", mysql.FLAVOURS)
def test_a_purged_binary_log_is_reconciled_with_no_command(project_on, flavour):
    project = project_on(flavour, captures=True)
    project.create(TABLE, strategy="cdc", write="history")
    sql = project.database.sql

    def is_purged():
        sql("FLUSH BINARY LOGS")
        sql(f"PURGE BINARY LOGS TO '{sql('SHOW BINARY LOGS')[-1][0]}'")
        return needed not in [name for name, *_ in sql("SHOW BINARY LOGS")]

    with writing(project.database):
        project.sync()
        project.sync()
        earlier, needed = project.rows(), sql("SHOW BINARY LOGS")[-1][0]
        wait_for("the purge", is_purged)
        assert "purged" in project.one("run")["reconciled"]["causes"][0]
    assert_equal_with_history(project, earlier)


@pytest.fixture
def mariadb_with(request):
    def start(*settings):
        server = mysql.Server("mariadb", settings=settings)
        request.addfinalizer(server.remove)
        return server

    return start


@pytest.mark.parametrize("setting", ["--binlog-do-db=elsewhere", "--binlog-ignore-db=ignored"])
def test_check_refuses_a_database_that_the_log_leaves_out(project_on, mariadb_with, setting):
    project = project_on(mariadb_with(setting), captures=True)
    project.database.sql(f"{TABLE}; CREATE DATABASE ignored; CREATE DATABASE elsewhere")
    project.database.sql("CREATE TABLE ignored.t LIKE t; CREATE TABLE elsewhere.t LIKE t")
    project.define(t={"strategy": "cdc", "table": "ignored.t"})
    for command in ["check", "run"]:
        assert "keeps the database ignored out of the log" in project.failure(command)
    project.define(t={"strategy": "cdc", "table": "elsewhere.t"})
    project.text("check")


def test_no_row_is_skipped_where_a_mariadb_replica_has_used_its_primarys_numbers(project_on, mariadb_with):
    project = project_on("mariadb", captures=True)
    primary, replica = project.database, mariadb_with("--server-id=2", "--log-slave-updates")
    ((position,),) = primary.sql("SELECT @@gtid_binlog_pos")
    replica.admin.execute(f"""RESET MASTER; SET sql_log_bin = 0; CREATE DATABASE {primary.name}; SET sql_log_bin = 1;
        SET GLOBAL gtid_slave_pos = '{position}';
        CHANGE MASTER TO master_host = '127.0.0.1', master_port = {primary.server.port}, master_user = 'owner',
            master_password = '{mysql.PASSWORD}', master_use_gtid = slave_pos; START SLAVE""")

    def replicate(sql):
        primary.sql(sql)
        ((position,),) = primary.sql("SELECT @@gtid_binlog_pos")
        assert replica.admin.execute(f"SELECT MASTER_GTID_WAIT('{position}', 30)") == [(0,)]

    project.source["url"] = primary.url(port=replica.port)
    project.define(t={"strategy": "cdc"})
    replicate(TABLE)
    project.sync()
    replica.admin.execute(f"ANALYZE TABLE {primary.name}.t;" * 3)
    project.sync()
    for id in range(4, 10):
        replicate(f"INSERT INTO t VALUES ({id}, 0)")
        run = project.one("run")
        project.assert_equal()
    assert run["reconciled"] is None
