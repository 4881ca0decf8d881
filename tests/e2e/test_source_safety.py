"""What Tidemark creates never breaks the application, and what a server only claims is not trusted."""

from contextlib import contextmanager

import psycopg
import pytest

from harness import mysql
from harness.postgres import Database
from harness.postgres18 import Cluster18
from harness.project import Project

CDC = {"strategy": "cdc"}
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)"
FULL = "ALTER TABLE t REPLICA IDENTITY FULL"
STORED = "ALTER TABLE t ADD g int NOT NULL GENERATED ALWAYS AS (id * 10 + v) STORED"
VIRTUAL = "ALTER TABLE t ADD g int GENERATED ALWAYS AS (id * 10 + v) VIRTUAL"
PARTITIONED = """CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
                 CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (9); INSERT INTO t VALUES (1, 1), (2, 2)"""
WRITES = "UPDATE t SET v = v + 1; DELETE FROM t WHERE id = 2"
CREATED = """SELECT slot_name FROM pg_replication_slots WHERE database = current_database()
             UNION ALL SELECT pubname FROM pg_publication"""
GTID_MODES = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"]


@pytest.fixture(scope="module")
def cluster18():
    cluster = Cluster18()
    yield cluster
    cluster.remove()


@pytest.fixture
def project(tmp_path, cluster18):
    database = Database(cluster18)
    database.allow_capture()
    yield Project(tmp_path, database)
    database.close()


def publication(project):
    ((name,),) = project.database.sql("SELECT pubname FROM pg_publication")
    return name


def published(project):
    return [name for (name,) in project.database.sql("SELECT tablename FROM pg_publication_tables ORDER BY 1")]


def assert_writes_are_refused(project):
    with pytest.raises(psycopg.Error, match="cannot update table"):
        project.database.sql(WRITES)


@pytest.mark.parametrize(
    ("statements", "entry"),
    [
        (f"{TABLE}; {STORED}; {FULL}", {}),
        (f"{TABLE}; {VIRTUAL}", {}),
        (
            f"{TABLE}; {STORED}; CREATE UNIQUE INDEX i ON t (g); ALTER TABLE t REPLICA IDENTITY USING INDEX i",
            {"key": ["g"]},
        ),
        (f"{PARTITIONED}; {STORED}; ALTER TABLE t1 REPLICA IDENTITY FULL", {}),
    ],
    ids=["stored", "virtual", "in the index", "in a partition"],
)
def test_a_table_with_a_generated_column_is_followed_and_can_still_be_written(project, statements, entry):
    project.create(statements, **CDC, **entry)
    project.sync()
    project.sync(WRITES)
    assert project.rows() == [(1, 2, 12)]


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        (f"{TABLE}; {VIRTUAL}; {FULL}", "of t has a virtual generated column"),
        (f"{PARTITIONED}; {VIRTUAL}; ALTER TABLE t1 REPLICA IDENTITY FULL", "of t1 has a virtual generated column"),
        (
            f"""CREATE TABLE t (id int NOT NULL UNIQUE, v int) PARTITION BY RANGE (id); {FULL};
                CREATE TABLE t1 PARTITION OF t DEFAULT; ALTER TABLE t1 REPLICA IDENTITY FULL""",
            "a new partition has no replica identity",
        ),
    ],
    ids=["virtual", "in a partition", "in the next partition"],
)
def test_a_table_that_publishing_would_break_is_refused_before_anything_is_created(project, statements, cause):
    project.create(statements, key=["id"], **CDC)
    assert cause in project.failure("check") and cause in project.failure()
    assert project.database.sql(CREATED) == []


def test_before_version_18_a_generated_key_is_refused(project_on):
    project = project_on("postgres", captures=True)
    if project.database.admin.info.server_version >= 180000:
        pytest.skip("the machine's own PostgreSQL publishes generated columns")
    project.create("CREATE TABLE t (v int, id int GENERATED ALWAYS AS (v + 1) STORED PRIMARY KEY)", **CDC)
    assert "`id` is generated" in project.failure() and project.database.sql(CREATED) == []


def test_a_publication_without_generated_columns_is_mended_and_no_change_is_lost(project):
    project.create(f"{TABLE}; {STORED}; {FULL}", **CDC)
    project.sync()
    project.database.sql(f"ALTER PUBLICATION {publication(project)} SET (publish_generated_columns = none)")
    project.database.sql("INSERT INTO t VALUES (3, 3)")
    assert "publish_generated_columns = stored" in project.failure("check")
    assert_writes_are_refused(project)
    assert "now carries generated columns" in project.one("run")["warnings"][0]
    project.sync(WRITES)
    assert project.rows() == [(1, 2, 12), (3, 4, 34)]


def test_a_stored_column_that_is_added_later_breaks_nothing(project):
    project.create(f"{TABLE}; {FULL}", **CDC)
    project.sync()
    project.sync(f"{STORED}; {WRITES}")
    assert project.rows() == [(1, 2, 12)]


@pytest.mark.parametrize(
    ("table", "change", "undo"),
    [
        (TABLE, "ALTER TABLE t DROP CONSTRAINT t_pkey", "ALTER TABLE t ADD PRIMARY KEY (id)"),
        (TABLE, "ALTER TABLE t REPLICA IDENTITY NOTHING", "ALTER TABLE t REPLICA IDENTITY DEFAULT"),
        (f"{TABLE}; {FULL}", VIRTUAL, "ALTER TABLE t REPLICA IDENTITY DEFAULT"),
        (PARTITIONED, "ALTER TABLE t1 REPLICA IDENTITY NOTHING", "ALTER TABLE t1 REPLICA IDENTITY DEFAULT"),
    ],
    ids=["no key", "no identity", "virtual", "in a partition"],
)
def test_a_table_that_becomes_unsafe_is_taken_out_of_the_publication(project, table, change, undo):
    project.create(table, **CDC)
    project.sync()
    project.database.sql(change)
    assert "the server refuses its updates" in project.failure("check")
    assert_writes_are_refused(project)
    assert "was taken out of the publication" in project.failure()
    project.database.sql(f"{WRITES}; {undo}")
    assert "taken out of the publication" in project.one("run")["doubts"][0]
    project.assert_equal()


@pytest.mark.parametrize("is_defined", [True, False], ids=["paused", "no longer defined"])
def test_an_unsafe_table_is_taken_out_even_if_it_is_not_being_read(project_on, is_defined):
    project = project_on("postgres", captures=True)
    project.database.sql(f"{TABLE}; CREATE TABLE u (id int PRIMARY KEY)")
    project.define(t=CDC, u=CDC)
    project.sync()
    if is_defined:
        project.text("bookmark", "pause", "t")
    else:
        project.define(u=CDC)
    project.database.sql("ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO u VALUES (1)")
    warnings = [warning for table in project.tables("run") for warning in table["warnings"]]
    assert any(warning.startswith("t was taken out of the publication") for warning in warnings)
    project.database.sql(WRITES)
    assert published(project) == ["u"] and project.rows("u") == [(1,)]


def test_a_role_that_cannot_alter_the_publication_names_what_its_owner_must_run(project):
    project.create(TABLE, **CDC)
    project.sync()
    name, sql = publication(project), project.database.sql
    sql(f"RESET ROLE; ALTER PUBLICATION {name} OWNER TO postgres")
    sql(f"ALTER PUBLICATION {name} SET (publish_generated_columns = none)")
    assert project.one("run")["warnings"] == []
    sql("ALTER TABLE t REPLICA IDENTITY NOTHING")
    assert f"ALTER PUBLICATION {name} DROP TABLE ONLY public.t" in project.failure()


@contextmanager
def wal_senders(project, count):
    cluster = project.database.cluster

    def restart(setting):
        with cluster.connect("postgres") as admin:
            admin.execute(f"ALTER SYSTEM SET max_wal_senders = {setting}")
        cluster.stop()
        cluster.start()
        project.database.admin = project.database.connect()

    restart(count)
    try:
        yield
    finally:
        restart("DEFAULT")


def test_no_slot_is_made_on_a_server_that_takes_no_replication_connection(project):
    project.create(TABLE, **CDC)
    with wal_senders(project, 0):
        assert "max_wal_senders is 0" in project.failure("check") and "max_wal_senders is 0" in project.failure()
        assert project.database.sql(CREATED) == []


def test_no_slot_is_made_while_every_wal_sender_is_taken(project):
    project.create(TABLE, **CDC)
    with wal_senders(project, 1):
        with psycopg.connect(project.database.url(), replication="database"):
            assert "Raise max_wal_senders" in project.failure("check") and "Raise max_wal_senders" in project.failure()
        assert project.database.sql(CREATED) == []
        assert project.sync() == 2


def test_nothing_is_published_when_no_slot_is_free(project):
    project.create(TABLE, **CDC)
    free = "current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)"
    sql = project.database.sql
    sql(f"SELECT pg_create_physical_replication_slot('other_' || n) FROM generate_series(1, {free}) n")
    try:
        assert "no free replication slot" in project.failure("check") and "no free" in project.failure()
        assert sql(CREATED) == []
    finally:
        sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_type = 'physical'")


def test_a_null_cursor_under_a_constraint_that_is_not_valid_is_loaded(project):
    project.create(
        """CREATE TABLE t (id int PRIMARY KEY, at timestamptz); INSERT INTO t VALUES (1, NULL), (2, '2025-01-01');
           ALTER TABLE t ADD CONSTRAINT n NOT NULL at NOT VALID""",
        cursor=["at", "id"],
    )
    assert project.sync() == 2
    project.assert_equal()


def test_a_key_whose_not_null_is_not_valid_does_not_count_as_enforced(project):
    project.create(
        """CREATE TABLE t (id int UNIQUE, v int); INSERT INTO t VALUES (NULL, 1), (NULL, 2);
           ALTER TABLE t ADD CONSTRAINT n NOT NULL id NOT VALID, REPLICA IDENTITY FULL""",
        key=["id"],
        **CDC,
    )
    assert "unique and not null" in project.failure()
    project.database.sql("DELETE FROM t; INSERT INTO t VALUES (1, 1); ALTER TABLE t VALIDATE CONSTRAINT n")
    assert project.sync() == 1


def test_a_null_cursor_in_a_foreign_partition_is_loaded(project):
    rows = project.database.cluster.folder / "rows.csv"
    rows.write_text("")
    project.create(
        f"""RESET ROLE; CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
            CREATE TABLE t (id int NOT NULL, n int NOT NULL) PARTITION BY RANGE (id); GRANT SELECT ON t TO owner;
            CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1, 1);
            CREATE FOREIGN TABLE t2 PARTITION OF t DEFAULT SERVER files OPTIONS (filename '{rows}', format 'csv')""",
        key=["id"],
        cursor="n",
    )
    project.sync()
    rows.write_text("11,\n")
    project.sync()
    assert project.rows() == [(1, 1), (11, None)]


def test_the_key_of_a_merge_table_does_not_count_as_enforced(project_on):
    project = project_on("mysql")
    project.create(
        """CREATE TABLE a (id int PRIMARY KEY, n int NOT NULL) ENGINE = MyISAM; CREATE TABLE b LIKE a;
           CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL) ENGINE = MERGE UNION = (a, b)""",
        cursor="n",
    )
    assert any("does not keep the key unique" in advice for advice in project.one("check")["advice"])


@pytest.fixture(scope="module")
def own_mysql():
    server = mysql.Server("mysql")
    yield server
    server.remove()


def set_gtid_mode(server, mode):
    """The server moves only one step at a time."""
    ((now,),) = server.admin.execute("SELECT @@gtid_mode")
    start, end = GTID_MODES.index(now), GTID_MODES.index(mode)
    step = 1 if start < end else -1
    for index in range(start + step, end + step, step):
        server.admin.execute(f"SET GLOBAL gtid_mode = {GTID_MODES[index]}")


def test_the_log_is_followed_through_the_permissive_gtid_modes(project_on, own_mysql):
    set_gtid_mode(own_mysql, "ON_PERMISSIVE")
    project = project_on(own_mysql, captures=True)
    project.create(TABLE, **CDC)
    project.sync()
    assert project.sync("INSERT INTO t VALUES (3, 3)") == 1
    project.database.sql("INSERT INTO t VALUES (4, 4)")
    set_gtid_mode(own_mysql, "OFF_PERMISSIVE")
    replicated = "SET gtid_next = '11111111-1111-1111-1111-111111111111:1'; INSERT INTO t VALUES (5, 5)"
    project.database.sql(replicated)
    assert project.sync("SET gtid_next = AUTOMATIC; INSERT INTO t VALUES (6, 6)") == 3
    project.assert_equal()


@pytest.mark.parametrize(
    "modes",
    [("ON", "ON_PERMISSIVE", "ON_PERMISSIVE"), ("OFF", "OFF", "ON"), ("ON", "OFF_PERMISSIVE", "ON")],
    ids="-".join,
)
def test_a_change_of_gtid_mode_that_would_hide_rows_is_reconciled(project_on, own_mysql, modes):
    at_first_run, at_write, at_next_run = modes
    set_gtid_mode(own_mysql, at_first_run)
    project = project_on(own_mysql, captures=True)
    project.create(TABLE, **CDC)
    project.sync()
    set_gtid_mode(own_mysql, at_write)
    project.database.sql("INSERT INTO t VALUES (3, 3)")
    set_gtid_mode(own_mysql, at_next_run)
    assert "gtid_mode" in project.one("run")["doubts"][0]
    assert project.sync("INSERT INTO t VALUES (4, 4)") == 1
    project.assert_equal()
