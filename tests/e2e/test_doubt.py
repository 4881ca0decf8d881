"""Changes at the source that leave no row in the log and move no cursor. Each run must notice them, and reconcile."""

import pytest

from harness import mysql
from harness.machine import call

TABLE = """CREATE TABLE t (id int PRIMARY KEY, u int NOT NULL, v int);
           INSERT INTO t VALUES (1, 1, 10), (2, 2, 20), (3, 3, 30)"""
STRATEGIES = {"cdc": {"strategy": "cdc"}, "cursor": {"cursor": "u"}, "xmin": {"strategy": "xmin"}}
HASHED_ARCHIVE = {"write": "append", "transform": {"drop": "v"}}
# The cursor takes the same path as the log, once the change has been noticed.
LOG_AND_IN_FULL_CURSOR = ["cdc", pytest.param("cursor", marks=pytest.mark.full)]
PUBLICATION = "DO $$ BEGIN EXECUTE format('ALTER PUBLICATION %I {}', (SELECT pubname FROM pg_publication)); END $$;"


def loaded(project_on, engine, strategy="cdc", sql=TABLE, **entry):
    project = project_on(engine, captures=True)
    project.create(sql, **STRATEGIES[strategy], **entry)
    project.sync()
    return project


def mended(project, sql=""):
    """Returns the causes of the reconcile, and its missing, altered and extra rows."""
    if sql:
        project.database.sql(sql)
    reconciled = project.one("run")["reconciled"]
    return "; ".join(reconciled["causes"]), [reconciled[kind] for kind in ["missing", "altered", "extra"]]


def assert_harmless(project, sql):
    project.database.sql(sql)
    run = project.one("run")
    assert (run["doubts"], run["reconciled"]) == ([], None), sql


@pytest.mark.parametrize(("strategy", "new_type"), [("cdc", "bigint"), ("cdc", "int"), ("cursor", "int")])
def test_a_rewrite_of_values_is_reconciled_even_for_a_row_that_changed_just_before(project_on, strategy, new_type):
    project = loaded(project_on, "postgres", strategy)
    rewrite = f"UPDATE t SET v = 11, u = 4 WHERE id = 1; ALTER TABLE t ALTER v TYPE {new_type} USING v * 100"
    assert "column `v`" in mended(project, rewrite)[0]
    assert project.rows() == [(1, 4, 1100), (2, 2, 2000), (3, 3, 3000)]
    status = project.one("status")
    assert (status["status"], status["doubts"]) == ("ok", []) and status["proved_equal_at"]
    assert "a reconcile fixed 0 missing" in project.text("status")[0]
    assert_harmless(project, "SELECT 1")


@pytest.mark.parametrize("strategy", LOG_AND_IN_FULL_CURSOR)
@pytest.mark.parametrize("flavour", mysql.FLAVOURS)
def test_a_narrower_type_or_another_label_is_reconciled(project_on, flavour, strategy):
    table = """CREATE TABLE t (id int PRIMARY KEY, u int, v datetime(6), e enum('a', 'b'));
               INSERT INTO t VALUES (1, 1, '2024-01-01 10:00:00.25', 'a'), (2, 2, NULL, 'b'), (3, 3, NULL, NULL)"""
    project = loaded(project_on, flavour, strategy, table)
    for change in ["MODIFY v datetime", "MODIFY e enum('a', 'c')"]:
        assert mended(project, f"ALTER TABLE t {change}")[1] == [0, 1, 0]
        project.assert_equal()


@pytest.mark.parametrize(("engine", "strategy"), [("postgres", "cdc"), ("postgres", "xmin"), ("mariadb", "cdc")])
def test_a_column_that_is_loaded_later_or_has_lost_its_default_gets_its_values(project_on, engine, strategy):
    project = loaded(project_on, engine, strategy, columns=["id", "u"])
    project.define(t=STRATEGIES[strategy])
    assert mended(project)[1] == [0, 3, 0]
    assert mended(project, "ALTER TABLE t ADD w int DEFAULT 5; ALTER TABLE t ALTER w DROP DEFAULT")[1] == [0, 3, 0]
    project.assert_equal()


def test_a_default_that_only_the_partitions_remember_reaches_the_old_rows(project_on):
    table = """CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
               CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO t VALUES (1)"""
    project = loaded(project_on, "postgres", sql=table)
    project.sync("ALTER TABLE t ADD w int DEFAULT 5; ALTER TABLE t ALTER w DROP DEFAULT")
    assert project.rows() == [(1, 5)]


def test_a_column_that_is_renamed_in_mariadb_keeps_its_values(project_on):
    project = loaded(project_on, "mariadb")
    mended(project, "ALTER TABLE t RENAME COLUMN v TO w")
    assert sorted(project.arrow()["w"].to_pylist()) == [10, 20, 30]


def test_a_row_that_was_logged_under_the_keys_old_name_arrives(project_on):
    project = loaded(project_on, "postgres")
    assert mended(project, "INSERT INTO t VALUES (4, 4, 40); ALTER TABLE t RENAME id TO code")[1] == [1, 0, 0]
    project.assert_equal()


@pytest.mark.parametrize("strategy", ["cdc", "cursor"])
@pytest.mark.parametrize("engine", ["postgres", *mysql.FLAVOURS])
def test_a_table_that_another_has_replaced_is_reconciled_and_keeps_its_flags(project_on, engine, strategy):
    project = loaded(project_on, engine, strategy, deletes="flag")
    like = "(LIKE t_old INCLUDING ALL)" if engine == "postgres" else "LIKE t_old"
    swap = f"ALTER TABLE t RENAME TO t_old; CREATE TABLE IF NOT EXISTS t {like}; INSERT INTO t VALUES (1, 1, 11)"
    assert mended(project, swap)[1][2] == 2
    rows = sorted((row["id"], row["v"], row["_tm_deleted"]) for row in project.arrow().to_pylist())
    assert rows == [(1, 11, False), (2, 20, True), (3, 30, True)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("DROP TABLE t", "ADD TABLE t"),
        ("SET (publish = insert)", "SET (publish = ''insert, update, delete, truncate'')"),
    ],
)
def test_changes_that_the_publication_left_out_for_a_while_are_reconciled(project_on, before, after):
    project = loaded(project_on, "postgres")
    for sql in [PUBLICATION.format(before), "UPDATE t SET v = 0 WHERE id = 1", PUBLICATION.format(after)]:
        project.database.sql(sql)
    cause, counts = mended(project)
    assert "publication" in cause and counts == [0, 1, 0]
    project.assert_equal()


@pytest.mark.parametrize("strategy", ["cdc", "cursor"])
def test_a_renamed_label_and_an_attached_partition_are_doubt_and_new_ones_are_not(project_on, strategy):
    table = """CREATE TYPE mood AS ENUM ('sad');
               CREATE TABLE t (id int PRIMARY KEY, u int, v mood[]) PARTITION BY RANGE (id);
               CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10);
               INSERT INTO t VALUES (1, 5, '{sad}'), (2, 6, NULL)"""
    project = loaded(project_on, "postgres", strategy, table)
    grow = "ALTER TYPE mood ADD VALUE 'glad'; CREATE TABLE b PARTITION OF t FOR VALUES FROM (10) TO (20)"
    assert_harmless(project, grow)
    assert mended(project, "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")[1] == [0, 1, 0]
    attach = """CREATE TABLE c (LIKE t INCLUDING ALL); INSERT INTO c VALUES (20, 1);
                ALTER TABLE t ATTACH PARTITION c FOR VALUES FROM (20) TO (30)"""
    assert mended(project, attach)[1] == [1, 0, 0]
    project.assert_equal()


@pytest.mark.parametrize("strategy", ["cdc", "cursor"])
@pytest.mark.parametrize("engine", ["postgres", *mysql.FLAVOURS])
def test_what_is_known_to_be_harmless_starts_no_reconcile(project_on, engine, strategy):
    table = "CREATE TABLE t (id int PRIMARY KEY, u int, v varchar(5)); INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b')"
    project = loaded(project_on, engine, strategy, table)
    common = "CREATE INDEX by_u ON t (u); GRANT SELECT (v) ON t TO reader; ALTER TABLE t ADD COLUMN discard int;"
    if engine == "postgres":
        assert_harmless(project, f"{common} COMMENT ON COLUMN t.v IS 'x'; ALTER TABLE t ALTER v TYPE varchar(9)")
        assert mended(project, "ALTER TABLE t ADD w int DEFAULT 5")
        assert_harmless(project, "VACUUM FULL t")
    else:
        assert_harmless(project, f"{common} ALTER TABLE t COMMENT 'x'; ANALYZE TABLE t")
    project.assert_equal()


@pytest.mark.parametrize("flavour", mysql.FLAVOURS)
def test_a_delete_that_is_logged_though_it_was_rolled_back_is_mended(project_on, flavour):
    project = loaded(project_on, flavour, sql=f"{TABLE}; CREATE TABLE plain (n int) ENGINE = MyISAM")
    # MySQL with GTIDs lets only a temporary table that cannot undo share a transaction.
    undoable = "INSERT INTO plain VALUES (1)" if flavour == "mariadb" else "CREATE TEMPORARY TABLE scratch (n int)"
    project.sync(f"""BEGIN; INSERT INTO t VALUES (4, 4, 40); SAVEPOINT s; DELETE FROM t WHERE id = 1; {undoable};
                     ROLLBACK TO s; COMMIT""")
    assert len(project.rows()) == 4
    project.assert_equal()


@pytest.mark.parametrize("flavour", mysql.FLAVOURS)
def test_a_logged_statement_is_doubt_only_if_it_may_write_to_the_table(project_on, flavour):
    project = loaded(project_on, flavour, sql=f"{TABLE}; CREATE TABLE sums (n int PRIMARY KEY)")
    assert_harmless(project, "SET binlog_format = STATEMENT; REPLACE INTO sums SELECT count(*) FROM t")
    assert mended(project, "UPDATE t SET v = v + 1 WHERE id > 1")[1] == [0, 2, 0]
    project.assert_equal()


@pytest.mark.parametrize("flavour", mysql.FLAVOURS)
def test_the_cut_over_of_gh_ost_needs_no_command_and_adds_no_version(project_on, flavour):
    project = loaded(project_on, flavour, write="history")
    swap = """CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho MODIFY v bigint; INSERT INTO _t_gho SELECT * FROM t;
              RENAME TABLE t TO _t_del, _t_gho TO t; UPDATE t SET v = 5000000000 WHERE id = 3"""
    assert mended(project, swap)[1] == [0, 0, 0]
    assert project.rows() == [(1, 1, 10), (2, 2, 20), (3, 3, 30), (3, 3, 5000000000)]


def test_pt_online_schema_change_needs_no_command_in_mariadb(project_on):
    project = loaded(project_on, "mariadb")
    database = project.database
    place = f"S={database.server.folder}/socket,u=root,D={database.name},t=t"
    alter = ["--alter", "ADD w int NOT NULL DEFAULT 7", "--recursion-method=none", "--no-version-check"]
    call("pt-online-schema-change", *alter, "--execute", place)
    assert mended(project)[1] == [0, 3, 0]
    project.assert_equal()


@pytest.mark.parametrize("strategy", LOG_AND_IN_FULL_CURSOR)
@pytest.mark.parametrize("entry", [{"write": "history"}, {"deletes": "flag"}])
def test_a_changed_type_keeps_the_past_and_sets_aside_what_it_cannot_hold(project_on, strategy, entry):
    project = loaded(project_on, "postgres", strategy, **entry)
    project.database.sql("DELETE FROM t WHERE id = 1")
    project.text("verify", "--repair")
    assert mended(project, "ALTER TABLE t ALTER v TYPE text")[1] == [0, 0, 0]
    assert project.rows() == [(1, 1, "10"), (2, 2, "20"), (3, 3, "30")]
    assert mended(project, "ALTER TABLE t ALTER v TYPE smallint USING v::int")[1] == [0, 0, 0]
    assert project.rows() == [(1, 1, 10), (2, 2, 20), (3, 3, 30)]

    project.database.sql("ALTER TABLE t ALTER v TYPE boolean USING v > 20")
    assert "They stay as `v_dropped`" in str(project.one("run")["warnings"])
    lake = {(row["id"], row["v_dropped"], row["v"]) for row in project.arrow().to_pylist()}
    assert lake >= {(1, 10, None), (2, None, False), (3, None, True)}
    project.text("rebuild", "shop.t")
    assert lake == {(row["id"], row["v_dropped"], row["v"]) for row in project.arrow().to_pylist()}


def test_a_partition_columns_new_type_needs_a_reload_which_keeps_the_history(project_on):
    project = loaded(project_on, "postgres", write="history", partition_by="v")
    project.sync("DELETE FROM t WHERE id = 1")
    project.database.sql("ALTER TABLE t ALTER v TYPE text")
    assert "--reload" in project.failure()
    project.text("bookmark", "reset", "shop.t", "--reload")
    project.sync()
    assert project.rows() == [(1, 1, "10"), (2, 2, "20"), (3, 3, "30")]


def test_a_type_that_changes_during_a_load_starts_it_again(project):
    project.create(TABLE, strategy="full", batch_rows=1)
    project.text("run", "--max-batches", 1)
    project.sync("ALTER TABLE t ALTER v TYPE date USING date '2024-01-01' + v")
    project.assert_equal()


def test_a_repair_accepts_doubt_that_needs_a_reload(project):
    project.create(TABLE, on_doubt="stop")
    project.sync()
    project.database.sql("ALTER TABLE t ALTER id TYPE text")
    assert "--repair" in project.failure()
    project.text("verify", "--repair")
    project.assert_equal()


def test_cents_in_place_of_a_decimal_are_not_taken_for_the_same_value(project):
    project.create("CREATE TABLE t (id int PRIMARY KEY, v numeric(8,2)); INSERT INTO t VALUES (1, 1.25)")
    project.sync()
    project.sync("ALTER TABLE t ALTER v TYPE numeric(8,0) USING v * 100")
    assert project.rows() == [(1, 125)]


def test_an_append_table_keeps_its_old_rows_and_doubles_none(project_on):
    project = loaded(project_on, "postgres", "cursor", write="append")
    assert mended(project, "DELETE FROM t WHERE id = 1; ALTER TABLE t ALTER v TYPE text")[1] == [0, 0, 0]
    assert project.rows() == [(1, 1, "10"), (2, 2, "20"), (3, 3, "30")]


def test_an_append_table_that_stores_hashes_doubles_no_row_when_a_column_is_dropped(project_on):
    project = loaded(project_on, "postgres", "cursor", f"{TABLE}; ALTER TABLE t ADD w int", **HASHED_ARCHIVE)
    project.sync("INSERT INTO t VALUES (0, 0, 0); ALTER TABLE t DROP w")
    assert [row[0] for row in project.rows()] == [0, 1, 2, 3]
    assert project.one("verify")["status"] == "ok"


@pytest.mark.parametrize("transform", [{"cast": {"v": "text"}}, {"derive": {"w": "1000 / v"}, "drop": "v"}])
def test_a_column_that_is_held_only_transformed_is_compared_as_that(project_on, transform):
    sql = f"{TABLE}; INSERT INTO t VALUES (4, 4, 0)"
    project = loaded(project_on, "postgres", sql=sql, transform=transform | {"where": "v > 0"})
    assert mended(project, "ALTER TABLE t ALTER v TYPE int USING CASE id WHEN 1 THEN 100 ELSE v END")[1] == [0, 1, 0]
    assert project.rows()[0] == (1, 1, "100" if "cast" in transform else 10)


@pytest.mark.full
def test_doubt_that_keeps_arising_stops_the_table_until_its_cause_is_gone(project_on):
    project = loaded(project_on, "postgres", "cursor")
    for id in range(4, 25):
        project.database.sql(f"INSERT INTO t VALUES ({id}, {id}, 0); ALTER TABLE t ALTER v TYPE int USING v + 1")
        project.text("run", "--max-batches", 1)
    project.database.sql("ALTER TABLE t ALTER v TYPE int USING v + 1")
    assert "makes no progress" in project.failure()
    project.text("verify", "--repair")
    project.assert_equal()


@pytest.mark.parametrize("entry", [{}, {"write": "history"}], ids=str)
def test_a_key_in_the_log_that_the_lake_cannot_hold_stops_the_table_until_the_row_is_gone(project_on, entry):
    table = "CREATE TABLE t (d date PRIMARY KEY, v int); INSERT INTO t VALUES ('2025-01-01', 1)"
    project = loaded(project_on, "postgres", sql=table, **entry)
    project.database.sql("INSERT INTO t VALUES ('2025-01-02', 2), ('infinity', 3), ('2025-01-03', 4)")
    assert "column `d` holds a value that its type in the lake cannot hold" in project.failure()
    assert "does not fit the key's type" in mended(project, "DELETE FROM t WHERE v = 3")[0]
    assert [row[1] for row in project.rows()] == [1, 2, 4]
    assert_harmless(project, "SELECT 1")


def test_a_new_filter_is_reconciled(project_on):
    project = loaded(project_on, "postgres", "cursor", filter="id < 3")
    project.define(t={"cursor": "u", "filter": "id > 1"})
    assert "`filter`" in mended(project)[0]
    assert project.rows() == [(2, 2, 20), (3, 3, 30)]


@pytest.mark.parametrize("strategy", LOG_AND_IN_FULL_CURSOR)
def test_on_doubt_stop_loads_nothing_until_an_operator_repairs(project_on, strategy):
    project = loaded(project_on, "postgres", strategy, on_doubt="stop")
    before = project.rows()
    project.database.sql("INSERT INTO t VALUES (4, 4, 40); ALTER TABLE t ALTER v TYPE int USING -v")
    for command in ["run", "check"]:
        assert "`tidemark verify shop.t --repair` fixes it" in project.failure(command)
    assert project.one("verify", code=1)["status"] == "drifted" and project.rows() == before
    assert project.one("verify", "--repair")["status"] == "repaired"
    project.assert_equal()
    assert_harmless(project, "SELECT 1")


def test_a_reconcile_resumes_starts_again_on_new_doubt_and_is_owed_again_after_a_rollback(project_on):
    rows = "INSERT INTO t SELECT n, n, n FROM generate_series(4, 40) n"
    project = loaded(project_on, "postgres", "cursor", f"{TABLE}; {rows}", batch_rows=10)
    last_good = project.one("runs", "--limit", 1)["runs"][0]["run"]
    project.database.sql("ALTER TABLE t ALTER v TYPE int USING v * 2")
    assert project.one("run", "--max-batches", 2)["status"] == "partial"
    status = project.one("status")
    assert status["status"] == "behind" and status["doubts"] and not status["proved_equal_at"]
    assert mended(project, "ALTER TABLE t ALTER v TYPE int USING v + 1")[1][1] >= 39
    project.assert_equal()
    project.text("rollback", "shop.t", last_good)
    assert "rolled back" in mended(project)[0]
    project.assert_equal()


@pytest.mark.full
def test_a_reconcile_is_held_by_the_mass_delete_guard_across_its_runs(project_on):
    rows = "INSERT INTO t SELECT n, n, n FROM generate_series(4, 4000) n"
    project = loaded(project_on, "postgres", sql=f"{TABLE}; {rows}")
    project.define(t={"strategy": "cdc", "batch_rows": 100})
    project.database.sql("""CREATE TABLE few (LIKE t INCLUDING ALL); INSERT INTO few SELECT * FROM t WHERE id % 5 = 0;
                            DROP TABLE t; ALTER TABLE few RENAME TO t""")
    assert "--allow-deletes" in project.failure() and len(project.rows()) >= 2000
    project.text("run", "shop.t", "--allow-deletes")
    project.assert_equal()
