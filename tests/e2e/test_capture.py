"""`strategy: cdc`: what holds for every database that has a log."""

import pytest

ENGINES = ["postgres", "mysql", "mariadb"]
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v varchar(20))"
CDC = {"strategy": "cdc"}


@pytest.fixture(params=ENGINES)
def project(request, project_on):
    return project_on(request.param, captures=True)


def numbers(first, last):
    return ", ".join(f"({number}, 'v')" for number in range(first, last + 1))


def test_keys_that_change_and_several_changes_to_one_key(project):
    project.create(f"{TABLE}; INSERT INTO t VALUES (1, 'a'), (2, 'b')", **CDC)
    assert project.sync() == 2
    project.sync("BEGIN; UPDATE t SET id = 7 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; COMMIT")
    assert project.rows() == [(1, "b"), (7, "a")]
    project.sync("""BEGIN; INSERT INTO t VALUES (3, '1'), (2, '1'); UPDATE t SET v = '2'; DELETE FROM t;
                    INSERT INTO t VALUES (3, '3'); COMMIT; BEGIN; DELETE FROM t; ROLLBACK""")
    assert project.rows() == [(3, "3")]
    written = project.files("raw", "curated")
    assert project.sync() == 0 and project.files("raw", "curated") == written


def test_truncate_empties_the_table_and_the_position_goes_on(project):
    project.create(f"{TABLE}; INSERT INTO t VALUES (1, 'a')", **CDC)
    project.sync()
    project.sync("INSERT INTO t VALUES (2, 'b'); TRUNCATE t; INSERT INTO t VALUES (3, 'c')")
    assert project.rows() == [(3, "c")]
    project.sync("TRUNCATE t")
    assert project.rows() == []
    assert project.sync("INSERT INTO t VALUES (3, 'd')") == 1 and project.rows() == [(3, "d")]


def test_a_late_commit_and_a_large_transaction_that_is_cut_between_runs(project):
    project.create(TABLE, batch_rows=300, **CDC)
    project.sync()
    slow = project.database.connect()
    slow.execute("BEGIN; INSERT INTO t VALUES (1, 'slow')")
    assert project.sync("INSERT INTO t VALUES (2, 'quick')") == 1
    slow.execute("COMMIT")
    project.database.sql(f"INSERT INTO t VALUES {numbers(10, 2999)}")
    first = project.one("run", "--max-batches", 1)
    assert first["status"] == "partial" and first["rows_extracted"] < 2990
    assert first["rows_extracted"] + project.sync() == 2991
    project.assert_equal()


def test_a_first_load_in_several_runs_joins_the_log_with_no_gap(project):
    project.create(f"{TABLE}; INSERT INTO t VALUES {numbers(1, 30)}", batch_rows=10, **CDC)
    assert project.one("run", "--max-batches", 1)["status"] == "partial"
    project.sync("""UPDATE t SET v = 'new' WHERE id IN (2, 25); DELETE FROM t WHERE id IN (3, 26);
                    UPDATE t SET id = -1 WHERE id = 29; UPDATE t SET id = 99 WHERE id = 4""")
    project.sync()
    project.assert_equal()


def test_a_table_that_is_added_later_or_fails_disturbs_no_other(project):
    project.create(f"{TABLE}; CREATE TABLE u (id int PRIMARY KEY, n int); INSERT INTO u VALUES (1, 1)", **CDC)
    project.sync()
    project.define(t=CDC, u=CDC)
    assert project.sync("INSERT INTO t VALUES (1, 'a'); UPDATE u SET n = 2") == 2
    project.database.sql("UPDATE t SET v = 'b'; INSERT INTO u VALUES (2, 2)")
    project.text("run", "t")
    project.sync()
    project.assert_equal("u", "u")
    project.database.sql("DROP TABLE u; UPDATE t SET v = 'c'")
    good, bad = project.tables("run", code=1)
    assert good["status"] == "ok" and "there is no table `u`" in bad["error"]
    project.assert_equal("t", "t")
    project.sync("CREATE TABLE u (id int PRIMARY KEY, n int); INSERT INTO u VALUES (3, 3)")
    assert project.rows("u") == [(3, 3)]


def test_added_and_generated_columns_are_never_null_in_a_changed_row(project):
    project.create(
        """CREATE TABLE t (id int PRIMARY KEY, a int, b int GENERATED ALWAYS AS (a + 1) STORED);
           INSERT INTO t (id, a) VALUES (1, 1), (2, 2)""",
        **CDC,
    )
    project.sync()
    project.sync("""UPDATE t SET a = 5 WHERE id = 1; ALTER TABLE t ADD tier int NOT NULL DEFAULT 3;
                    UPDATE t SET tier = 4 WHERE id = 2""")
    assert project.rows() == [(1, 5, 6, 3), (2, 2, 3, 4)]


def test_rows_enter_and_leave_a_filter(project):
    project.create(f"{TABLE}; INSERT INTO t VALUES (1, 'in'), (2, 'out')", filter="v = 'in'", **CDC)
    project.sync()
    project.sync("UPDATE t SET v = CASE id WHEN 1 THEN 'out' ELSE 'in' END; INSERT INTO t VALUES (3, 'out')")
    assert project.rows() == [(2, "in")]


def test_verify_tells_changes_in_the_log_from_drift_and_a_pause_loses_nothing(project):
    project.create(f"{TABLE}; INSERT INTO t VALUES {numbers(1, 5)}", **CDC)
    project.sync()
    project.text("bookmark", "pause", "t")
    assert project.sync("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'new' WHERE id = 2") == 0
    project.text("bookmark", "resume", "t")
    report = project.one("verify")
    assert (report["status"], report["pending"]) == ("ok", 2)
    assert project.sync() == 2
    project.assert_equal()


def test_a_table_without_a_key_is_refused_before_the_source_is_touched(project):
    project.create(f"{TABLE}; CREATE TABLE loose (v int); INSERT INTO loose VALUES (1), (1)", **CDC)
    project.sync()
    project.database.sql("UPDATE loose SET v = 2")
    project.define(loose=CDC)
    assert "ADD PRIMARY KEY" in project.failure("check") and "needs a key" in project.failure()
    project.database.sql("UPDATE loose SET v = 3")


@pytest.mark.parametrize("engine", ENGINES)
def test_check_names_the_grant_that_is_lacking(project_on, engine):
    project = project_on(engine)
    project.create(TABLE, **CDC)
    wanted = "ALTER ROLE reader REPLICATION" if engine == "postgres" else "GRANT REPLICATION SLAVE"
    assert wanted in project.failure("check") and wanted in project.failure()
