"""MySQL and MariaDB by query: their order, their ways of hiding a late commit, and logging in."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.machine import wait_for
from harness.mysql import FLAVOURS

EVENTS = """CREATE TABLE t (id bigint AUTO_INCREMENT PRIMARY KEY,
            ts timestamp(6) NOT NULL DEFAULT NOW(6) ON UPDATE NOW(6), KEY (ts))"""
INSERT = "INSERT INTO t () VALUES ()"
CURSORS = [{"cursor": "id"}, {"cursor": "ts", "lookback": "0s"}]


@pytest.fixture(params=FLAVOURS)
def project(request, project_on):
    return project_on(request.param)


def begin(project, sql=INSERT):
    connection = project.database.connect()
    connection.execute(f"BEGIN; {sql}")
    return connection


def settled(project):
    return (project.one("status")["bookmark"] or {}).get("settled")


@pytest.mark.parametrize("entry", CURSORS)
def test_a_transaction_that_commits_after_the_bookmark_has_passed_it(project, entry):
    project.create(f"{EVENTS}; {INSERT}", write="append", **entry)
    project.sync()
    slow = begin(project)
    assert [project.sync(INSERT), project.sync(INSERT)] == [1, 1]
    slow.execute("COMMIT")
    assert [project.sync(), project.sync()] == [1, 0]
    project.assert_equal()
    status = project.one("status")
    assert status["open_rows"] <= 1 and status["guarantee"].startswith("settled")


def test_a_monitor_that_keeps_the_list_of_transactions_stale_hides_no_writer(project):
    project.create(f"{EVENTS}; {INSERT}", cursor="id")
    monitor, calm = project.database.connect(), threading.Event()

    def poll():
        while not calm.wait(0.005):
            monitor.execute("SELECT * FROM information_schema.innodb_trx")

    with ThreadPoolExecutor() as pool:
        pool.submit(poll)
        try:
            time.sleep(0.2)
            slow = begin(project)
            assert project.sync(INSERT) == 2
        finally:
            calm.set()
    slow.execute("COMMIT")
    assert [project.sync(), project.sync(), settled(project)] == [1, 0, "3"]


def test_a_transaction_is_known_again_after_its_first_write_has_changed_its_id(project):
    project.create(EVENTS, cursor="ts", lookback="0s")
    slow = begin(project, "SELECT count(*) FROM t; SET @began = NOW(6)")
    project.sync(INSERT)
    slow.execute("INSERT INTO t (ts) VALUES (@began)")
    assert [project.sync(), settled(project)] == [0, None]
    slow.execute("COMMIT")
    assert project.sync() == 1


def test_a_statement_that_waits_for_a_metadata_lock_already_has_its_time(project):
    database = project.database
    project.create(f"{EVENTS}; CREATE TABLE a (n int); INSERT INTO a VALUES (1)", cursor="ts", lookback="0s")
    holder, slow = database.connect(), database.connect()
    holder.execute("LOCK TABLES a WRITE")
    with ThreadPoolExecutor() as pool:
        try:
            writing = pool.submit(slow.execute, "INSERT INTO t (id) SELECT 100 FROM a")
            waiting = "SELECT 1 FROM information_schema.processlist WHERE state LIKE '%metadata lock'"
            wait_for("the statement", lambda: database.sql(waiting))
            assert [project.sync(INSERT), project.sync()] == [1, 0]
        finally:
            holder.close()
        writing.result()
    assert database.sql("SELECT id FROM t ORDER BY ts") == [(100,), (1,)]
    assert project.sync() == 1


def test_a_prepared_transaction_holds_the_mark_after_its_connection_has_gone(project):
    project.create(EVENTS, cursor="id")
    slow, name = project.database.connect(), f"'{project.database.name}'"
    slow.execute(f"XA START {name}; {INSERT}")
    project.sync(INSERT)
    slow.execute(f"XA END {name}; XA PREPARE {name}")
    slow.close()
    assert [project.sync(), settled(project)] == [0, None]
    assert project.sync(f"XA COMMIT {name}") == 1


def test_without_process_the_guarantee_is_only_the_lookback(project):
    project.database.user = "blind"
    project.source["url"] = project.database.url()
    project.create(f"{EVENTS}; {INSERT}", cursor="ts")
    report = project.one("check")
    assert report["guarantee"].startswith("lookback") and "GRANT PROCESS" in " ".join(report["cannot_see"])
    slow = begin(project)
    assert project.sync(INSERT) == 2
    slow.execute("COMMIT")
    assert project.sync() == 1


def test_a_restarted_counter_stops_the_table(project):
    project.create(f"{EVENTS}; {INSERT}; {INSERT}", cursor="id")
    project.sync()
    project.database.sql(f"TRUNCATE t; {INSERT}")
    assert "is behind the bookmark" in project.failure()


@pytest.mark.parametrize("entry", [{"cursor": "k"}, {"strategy": "hash"}, {"strategy": "cdc"}], ids=str)
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_text_keys_follow_the_databases_collation(project_on, flavour, entry):
    project = project_on(flavour, captures=True)
    collation = "utf8mb4_0900_ai_ci" if flavour == "mysql" else "utf8mb4_uca1400_ai_ci"
    project.create(
        f"""CREATE TABLE t (k varchar(9) COLLATE {collation} PRIMARY KEY);
            INSERT INTO t VALUES ('ant'), ('Bee'), ('élan'), ('Fox')""",
        batch_rows=2,
        **entry,
    )
    assert [project.sync(), project.sync("INSERT INTO t VALUES ('gnu')")] == [4, 1]
    if "cursor" not in entry:
        project.sync("UPDATE t SET k = 'ANT' WHERE k = 'ant'")
    project.assert_equal()


def test_a_zero_byte_and_a_backslash_survive_in_a_value_and_in_the_bookmark(project):
    project.create(
        """CREATE TABLE t (k varchar(9) COLLATE utf8mb4_bin PRIMARY KEY);
           INSERT INTO t VALUES (_utf8mb4 x'610062'), (_utf8mb4 x'610063')""",
        cursor="k",
        batch_rows=1,
    )
    assert [project.sync(), project.sync("INSERT INTO t VALUES (_utf8mb4 x'6100645c27')"), project.sync()] == [2, 1, 0]
    assert project.rows() == [("a\0b",), ("a\0c",), ("a\0d\\'",)]


@pytest.mark.parametrize(
    ("key_type", "values"),
    [
        ("bigint unsigned", [2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1]),
        ("decimal(30,2)", [f"{10**25}.0{digit}" for digit in range(4)]),
        ("float", [0.1, 0.2, 0.3, 1e30]),
        ("varbinary(4)", ["x''", "x'00'", "x'27'", "x'ff5c'"]),
        ("enum('z', 'a', 'm', 'b')", [1, 2, 3, 4]),
        ("time(2)", ["'-100:00:00.25'", "'-00:00:00.25'", "'09:00:00'", "'100:00:00'"]),
        ("bit(9)", [0, 1, 255, 256]),
    ],
)
def test_pieces_of_one_row_end_exactly_at_any_kind_of_key(project, key_type, values):
    rows = ", ".join(f"({value})" for value in values)
    project.create(f"CREATE TABLE t (k {key_type} PRIMARY KEY); INSERT INTO t VALUES {rows}", cursor="k", batch_rows=1)
    assert [project.sync(), project.sync()] == [4, 0]
    project.assert_equal()


@pytest.mark.parametrize("project", ["mariadb", pytest.param("mysql", marks=pytest.mark.full)], indirect=True)
def test_a_large_table_is_read_in_ranges_on_several_connections(project):
    digits = "(" + " UNION ALL ".join(f"SELECT {digit} AS n" for digit in range(75)) + ")"
    project.create(
        f"""CREATE TABLE t (id int PRIMARY KEY, reader bigint);
            INSERT INTO t SELECT (a.n * 75 + b.n) * 75 + c.n, 0 FROM {digits} a, {digits} b, {digits} c""",
        query="SELECT id, CONNECTION_ID() AS reader FROM t",
        cursor="id",
        key="id",
    )
    assert project.sync() == 75**3
    curated = project.arrow()
    assert len(curated["id"].unique()) == 75**3 and len(curated["reader"].unique()) == 2


def test_init_check_and_verify(project):
    project.database.sql(f"""
        {EVENTS}; INSERT INTO t VALUES (1, '2020-01-01'), (2, '2020-01-02');
        CREATE TABLE `odd ``name` (`a b` int, note text);
        INSERT INTO `odd ``name` VALUES (1, NULL), (1, NULL), (2, 'x')""")
    project.text("init", project.database.url(password=None), code=1)
    project.environment["MYSQL_PWD"] = project.source["url"].split(":")[2].split("@")[0]
    project.text("init", project.database.url(password=None))
    assert sorted(table["strategy"] for table in project.tables("check")) == ["cursor", "hash"]
    assert project.sync() == 5
    project.database.sql("DELETE FROM t WHERE id = 1; DELETE FROM `odd ``name` LIMIT 1")
    assert project.one("verify", "t")["pending"] == 1
    assert project.sync() == 1
    project.text("verify", "--repair")
    project.assert_equal("t", "t")


def test_tls_is_verified_and_a_failure_names_its_cause(project):
    database = project.database
    trusted = f"?sslrootcert={database.server.certificate}"

    def point_at(url, table="t"):
        project.source["url"] = url
        project.define(**{table: {}})

    database.sql(f"{EVENTS}; {INSERT}")
    for url, cause in [
        (database.url() + trusted, "certificate"),
        (database.url(host="localhost") + "?sslmode=require", "certificate"),
        (database.url(password="wrong"), "Check the user and password"),
    ]:
        point_at(url)
        assert cause in project.failure()
    point_at(database.url(), "tt")
    assert "there is no table `tt`" in project.failure()
    point_at(database.url(host="localhost") + trusted)
    assert project.sync() == 1
