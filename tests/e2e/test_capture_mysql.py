"""`strategy: cdc` on MySQL and MariaDB: values and events that are easily misread, and logs that have a gap."""

from decimal import Decimal

import pytest

from harness.mysql import FLAVOURS, Database, Server

TABLE = "CREATE TABLE t (id int PRIMARY KEY)"
CDC = {"strategy": "cdc"}


@pytest.fixture(params=FLAVOURS)
def project(request, project_on):
    return project_on(request.param, captures=True)


@pytest.fixture(scope="session")
def without_gtids():
    server = Server("mysql", has_gtids=False)
    yield server
    server.remove()


@pytest.fixture(params=[*FLAVOURS, "without_gtids"])
def any_log(request, project_on):
    return project_on(request.param if request.param in FLAVOURS else request.getfixturevalue(request.param), True)


def test_zero_dates_are_counted_on_both_paths_and_durations_keep_sign_and_hours(project):
    project.create(
        """CREATE TABLE t (id int PRIMARY KEY, dt datetime NOT NULL, d date, tm time(3));
           INSERT INTO t VALUES (1, '0000-00-00 00:00:00', '2024-00-09', '300:15:00')""",
        **CDC,
    )
    assert project.one("run")["values_nulled"] == {"d": 1, "dt": 1}
    project.database.sql("INSERT INTO t VALUES (2, '0000-00-00 00:00:00', '0000-04-02', '-00:00:00.250')")
    assert project.one("run")["values_nulled"] == {"d": 1, "dt": 1}
    assert project.rows() == [(1, None, None, "300:15:00.000"), (2, None, None, "-00:00:00.250")]


def test_unsigned_and_small_integers_are_exact_beside_a_year(project):
    project.create(
        """CREATE TABLE t (id bigint unsigned PRIMARY KEY, y year, s int, u int unsigned, m mediumint unsigned,
                           f tinyint(1));
           INSERT INTO t VALUES (18446744073709551615, 2031, -1, 4000000000, 16000000, 7)""",
        **CDC,
    )
    project.sync()
    project.sync("INSERT INTO t VALUES (9223372036854775808, 2031, -1, 4000000000, 16000000, -3)")
    middle = (2031, -1, 4_000_000_000, 16_000_000)
    assert project.rows() == [(Decimal(2**63), *middle, -3), (Decimal(2**64 - 1), *middle, 7)]


def test_the_log_gives_labels_utf8_and_whole_binaries(project):
    project.create(
        """CREATE TABLE t (k binary(4) PRIMARY KEY, e enum('lo', 'hi'), s set('r', 'w', 'x'),
                           l varchar(9) CHARACTER SET latin1, n int);
           INSERT INTO t VALUES (x'C0DE0000', 'hi', 'r,x', 'né €', 0)""",
        **CDC,
    )
    project.sync()
    project.sync("UPDATE t SET n = 1")
    assert project.rows() == [(b"\xc0\xde\0\0", "hi", "r,x", "né €", 1)]


def test_what_a_session_switches_on_is_applied(project):
    project.create(
        """CREATE TABLE t (id int PRIMARY KEY, j json, n int);
           INSERT INTO t VALUES (1, JSON_OBJECT('a', 1, 'pad', REPEAT('x', 500)), 0)""",
        **CDC,
    )
    project.sync()
    only_in_mysql = [
        "SET SESSION binlog_row_value_options = 'PARTIAL_JSON'; UPDATE t SET j = JSON_SET(j, '$.a', 2)",
        "SET SESSION binlog_transaction_compression = ON; INSERT INTO t SELECT 2, j, 0 FROM t",
    ]
    in_both = [
        "SET SESSION binlog_row_image = 'MINIMAL'; UPDATE t SET n = 5 WHERE id = 1",
        "UPDATE t SET id = 9 WHERE id = 1; INSERT INTO t (id) VALUES (3), (4); DELETE FROM t WHERE id = 4",
    ]
    for change in (only_in_mysql if project.database.server.flavour == "mysql" else []) + in_both:
        assert project.sync(change) > 0
        project.assert_equal()


def test_an_xa_transaction_stops_the_table_where_it_is(project):
    project.create(TABLE, **CDC)
    project.sync()
    bookmark = project.one("status")["bookmark"]
    project.database.sql("XA START 'x'; INSERT INTO t VALUES (1); XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'")
    assert "XA transaction" in project.failure() and project.one("status")["bookmark"] == bookmark
    project.text("bookmark", "reset", "t", "--reload")
    project.sync()
    assert project.rows() == [(1,)]


def test_check_names_a_cascade_and_a_repair_removes_its_rows(project):
    project.create(
        """CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1);
           CREATE TABLE t (id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
           INSERT INTO t VALUES (1, 1)""",
        **CDC,
    )
    assert "cascade" in project.one("check")["cannot_see"][0]
    project.sync()
    project.sync("DELETE FROM p")
    project.text("verify", "--repair")
    assert project.rows() == []


def test_files_that_were_read_may_be_purged_and_the_loss_of_others_is_reconciled(any_log):
    project, sql = any_log, any_log.database.sql

    def purge():
        sql("FLUSH BINARY LOGS")
        while len(files := sql("SHOW BINARY LOGS")) > 1:
            sql(f"PURGE BINARY LOGS TO '{files[-1][0]}'")

    project.create(TABLE, **CDC)
    project.sync()
    assert project.sync("INSERT INTO t VALUES (1); FLUSH BINARY LOGS; INSERT INTO t VALUES (2)") == 2
    sql("FLUSH BINARY LOGS")
    project.sync()
    sql(f"PURGE BINARY LOGS TO '{sql('SHOW BINARY LOGS')[-1][0]}'")
    assert project.sync("INSERT INTO t VALUES (3)") == 1
    sql("INSERT INTO t VALUES (4)")
    purge()
    assert "purged" in project.one("run")["doubts"][0] and len(project.rows()) == 4


def test_a_log_that_was_reset_is_noticed_even_once_it_has_outgrown_the_bookmark(any_log):
    project, sql = any_log, any_log.database.sql
    reset = "RESET MASTER" if project.database.server.flavour == "mariadb" else "RESET BINARY LOGS AND GTIDS"
    project.create(f"{TABLE}; {reset}; INSERT INTO t VALUES (0)", **CDC)
    project.sync()
    sql(f"INSERT INTO t VALUES (1); DO SLEEP(1); {reset}")
    assert "it was reset" in project.failure()
    sql("; ".join(f"INSERT INTO t VALUES ({number})" for number in range(2, 9)))
    assert "it was reset" in project.failure()


def test_another_server_is_noticed(project, without_gtids):
    project.create(TABLE, **CDC)
    project.sync()
    other = Database(without_gtids)
    other.allow_capture()
    other.sql(TABLE)
    project.source["url"] = other.url()
    project.define(t=CDC)
    assert "another server" in project.failure()
