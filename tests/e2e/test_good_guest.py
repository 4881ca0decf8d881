"""Sources as careful administrators set them up, and statements that must not wait for a run."""

import os
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from harness import mysql, postgres
from harness.command import Command
from harness.machine import wait_for
from harness.pgbouncer import Pgbouncer
from harness.project import Project

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')"


def assert_follows(project, change="UPDATE t SET v = 'c' WHERE id = 1", relation="t"):
    project.text("check")
    for sql in ["", change]:
        project.sync(sql)
        project.assert_equal(relation)


def test_tables_with_enums_load_again_and_again_through_pgbouncer(project, request):
    pooler = Pgbouncer(project.database.cluster, pool_size=1)
    request.addfinalizer(pooler.remove)
    project.source = {"url": project.database.url(port=pooler.port), "connections": 1}
    for name in "tu":
        project.database.sql(f"""CREATE TYPE of_{name} AS ENUM ('a', 'c');
            CREATE TABLE {name} (id int PRIMARY KEY, v of_{name}); INSERT INTO {name} VALUES (1, 'a')""")
    project.define(t={"cursor": "id"}, u={"strategy": "hash"})
    assert [project.sync(), project.sync("UPDATE u SET v = 'c'"), project.sync()] == [2, 1, 0]
    assert [table["status"] for table in project.tables("verify")] == ["ok", "ok"]

    project.database.allow_capture()
    project.source["url"] = project.database.url(port=pooler.port)
    project.define(logged={"table": "t", "strategy": "cdc"})
    assert "not through a pooler" in project.failure("check")


@pytest.mark.parametrize("setting", ["default_transaction_read_only = on", "idle_in_transaction_session_timeout = 200"])
def test_a_role_that_is_read_only_or_may_not_idle_is_followed(project_on, setting):
    project = project_on("postgres", captures=True)
    project.source["rows_per_second"] = 4
    project.create(TABLE, strategy="cdc")
    project.database.sql(f"RESET ROLE; ALTER ROLE owner IN DATABASE {project.database.name} SET {setting}")
    assert_follows(project)


def test_a_read_outlasts_the_roles_statement_timeout(project):
    project.create(TABLE, query="SELECT t.* FROM t, pg_sleep(1.2)", key="id", strategy="full")
    project.database.sql(f"ALTER ROLE reader IN DATABASE {project.database.name} SET statement_timeout = '1s'")
    assert project.sync() == 2


@pytest.mark.parametrize("entry", [{"cursor": "id"}, {"strategy": "hash"}])
@pytest.mark.parametrize("engine", ["postgres", *mysql.FLAVOURS])
def test_a_grant_of_the_chosen_columns_is_enough(project_on, engine, entry):
    project = project_on(engine)
    database = project.database
    database.sql(f"{TABLE}; ALTER TABLE t ADD secret int; CREATE VIEW chosen AS SELECT id, v FROM t")
    if engine == "postgres":
        database.sql("REVOKE SELECT ON t FROM reader; GRANT SELECT (id, v) ON t TO reader")
    else:
        database.user = database.name
        database.sql(f"CREATE USER {database.user} IDENTIFIED BY 'x'; GRANT SELECT (id, v) ON t TO {database.user}")
        project.source["url"] = database.url(password="x")
    project.define(t=entry | {"columns": ["id", "v"], "key": "id"})
    assert_follows(project, "INSERT INTO t VALUES (3, 'c', 0)", "chosen")


def test_a_password_that_saslprep_changes_opens_the_log_too(project_on):
    project = project_on("postgres", captures=True)
    database = project.database
    project.database.sql(
        f"{TABLE}; RESET ROLE; CREATE ROLE {database.name} LOGIN REPLICATION PASSWORD 'nº1secreto' IN ROLE owner"
    )
    database.user = database.name
    project.source["url"] = database.url(password="n%C2%BA1secreto")
    project.define(t={"strategy": "cdc"})
    assert_follows(project)


def test_a_stray_byte_in_a_sql_ascii_database_stops_only_its_own_table(tmp_path, cluster):
    database = postgres.Database(cluster, "TEMPLATE template0 ENCODING 'SQL_ASCII'")
    database.allow_capture()
    project = Project(tmp_path, database)
    database.sql(f"{TABLE}; CREATE TABLE odd (LIKE t INCLUDING ALL)")
    project.define(t={"strategy": "cdc"}, odd={"strategy": "cdc"})
    project.sync()
    database.sql(r"INSERT INTO odd VALUES (1, E'caf\xe9'); INSERT INTO t VALUES (3, 'c')")
    t, odd = project.tables("run", code=1)
    assert (t["rows_extracted"], odd["status"]) == (1, "failed") and "Fix the value" in odd["error"]
    project.sync("UPDATE odd SET v = 'cafe'")
    assert project.rows("shop.odd") == [(1, "cafe")]
    database.close()


def test_cdc_refuses_a_parent_only_while_it_has_a_child_and_a_generated_key_only_before_18(project_on):
    project = project_on("postgres", captures=True)
    project.create(f"{TABLE}; CREATE TABLE child () INHERITS (t)", strategy="cdc")
    assert "inherit" in project.failure("check")
    project.database.sql("DROP TABLE child")
    assert_follows(project)

    generated = (
        "CREATE TABLE g (n int, id int GENERATED ALWAYS AS (n + 1) STORED PRIMARY KEY); INSERT INTO g VALUES (1)"
    )
    project.database.sql(generated)
    project.define(g={"strategy": "cdc"})
    if project.database.admin.info.server_version < 180000:
        assert "strategy: hash" in project.failure("check")
        project.define(g={"strategy": "hash"})
    assert_follows(project, "UPDATE g SET n = 5", "g")


def test_a_generated_key_and_large_json_with_no_key_load_from_mysql(project_on):
    project = project_on("mysql", captures=True)
    project.create(
        "CREATE TABLE t (n int, id int AS (n + 1) STORED PRIMARY KEY); INSERT INTO t (n) VALUES (1)", strategy="cdc"
    )
    assert_follows(project, "UPDATE t SET n = 5")
    large = "INSERT INTO documents VALUES (JSON_ARRAY(REPEAT('x', 300000), RAND()));"
    project.database.sql(f"CREATE TABLE documents (body json); {large * 3}")
    project.define(documents={"batch_rows": 2})
    assert_follows(project, large, "documents")


def test_mariadbs_compressed_columns_are_refused_and_huge_rows_of_other_tables_passed_over(project_on):
    project = project_on("mariadb", captures=True)
    project.create(
        f"{TABLE}; CREATE TABLE other (id int PRIMARY KEY, v longtext, packed text COMPRESSED)", strategy="cdc"
    )
    huge = """INSERT INTO other VALUES (1, REPEAT('x', 9000000), 'p'); UPDATE other SET packed = 'q';
              DELETE FROM t WHERE id = 1"""
    assert_follows(project, huge)
    project.define(other={"strategy": "cdc", "columns": ["id"]})
    assert "COMPRESSED" in project.failure("check")
    project.define(other={"strategy": "hash", "columns": ["id", "packed"]})
    assert project.sync() == 1


@pytest.mark.parametrize(
    "period", ["", ", s timestamp(6) AS ROW START, e timestamp(6) AS ROW END, PERIOD FOR SYSTEM_TIME (s, e)"]
)
def test_a_system_versioned_table_is_listed_and_followed_in_mariadb(project_on, period):
    project = project_on("mariadb", captures=True)
    project.database.sql(f"""CREATE TABLE t (id int PRIMARY KEY, v text {period}) WITH SYSTEM VERSIONING;
                             INSERT INTO t (id, v) VALUES (1, 'a'), (2, 'b'), (3, 'c')""")
    assert len(project.tables("init", project.database.url())) == 1
    project.define(t={"strategy": "cdc"})
    assert_follows(project, "UPDATE t SET v = 'x' WHERE id = 1; DELETE FROM t WHERE id = 2; DELETE HISTORY FROM t")


@pytest.mark.parametrize(
    "engine", ["postgres", *(pytest.param(it, marks=pytest.mark.full) for it in ["mariadb", "mysql"])]
)
def test_a_read_gives_way_to_a_waiting_alter_table_and_then_goes_on(project_on, engine):
    project = project_on(engine)
    project.source |= {"rows_per_second": 5, "connections": 1}
    rows = ", ".join(f"({id}, 'x')" for id in range(3, 31))
    project.create(f"{TABLE}, {rows}", strategy="full")
    run = project.start("run")
    holders = {
        "postgres": "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'COPY%'",
        "mysql": "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND user = 'reader' AND time > 0",
    }
    wait_for("the read", lambda: project.database.sql(holders.get(engine, holders["mysql"])))
    # The server gives up after two seconds, and the read has four or more to go.
    patience = "SET lock_timeout = '2s'" if engine == "postgres" else "SET lock_wait_timeout = 2"
    project.database.sql(f"{patience}; ALTER TABLE t ADD w int")
    assert run.wait(timeout=60) == 0, run.communicate()
    project.sync()
    project.assert_equal()


@pytest.mark.full
def test_a_read_of_sqlite_gives_way_to_a_writer(tmp_path):
    command = Command(tmp_path, {"url": "sqlite:shop.db", "rows_per_second": 20_000})
    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None, timeout=2)) as writer:
        writer.executescript("""CREATE TABLE t (id INTEGER PRIMARY KEY, v text);
            WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 100000)
            INSERT INTO t SELECT n, hex(zeroblob(40)) FROM s""")
        command.define(t={"strategy": "hash"})
        run = command.start("run")
        wait_for("the read", lambda: command.one("status")["status"] == "busy")
        time.sleep(1)
        writer.execute("INSERT INTO t VALUES (100001, 'late')")
        _, said = run.communicate(timeout=120)
    assert run.returncode == 0 and "gave way" in said
    assert len(command.arrow()) == 100_001


@pytest.mark.full
def test_a_source_that_stops_answering_ends_the_run_and_one_that_is_only_slow_does_not(tmp_path, request):
    runs = []
    for name in ["frozen", "slow"]:
        cluster = postgres.Cluster()
        request.addfinalizer(cluster.remove)
        (tmp_path / name).mkdir()
        project = Project(tmp_path / name, postgres.Database(cluster))
        project.create(TABLE, query="SELECT t.* FROM t, pg_sleep(130)", strategy="full")
        runs.append(project.start("run"))
        if name == "frozen":
            sleepers = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
            wait_for("the read", lambda project=project, sleepers=sleepers: project.database.sql(sleepers))
            sessions = project.database.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'tidemark'")
            postmaster = int((cluster.data / "postmaster.pid").read_text().split()[0])
            for process in [postmaster, *(pid for (pid,) in sessions)]:
                os.kill(process, signal.SIGSTOP)
                request.addfinalizer(lambda process=process: os.kill(process, signal.SIGCONT))
    frozen, slow = runs
    assert "no sign of life for 120 seconds" in frozen.communicate(timeout=150)[1] and frozen.returncode == 1
    assert slow.wait(timeout=300) == 0
