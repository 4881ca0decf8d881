"""`strategy: cdc` on PostgreSQL: its slot, its publication, and what its log leaves out."""

import pytest

TABLE = "CREATE TABLE t (id int PRIMARY KEY)"
CDC = {"strategy": "cdc"}
OURS = "FROM pg_replication_slots WHERE database = current_database()"
BUSY = "CREATE TABLE IF NOT EXISTS busy (n int); INSERT INTO busy SELECT generate_series(1, 100000)"


@pytest.fixture
def project(project_on):
    return project_on("postgres", captures=True)


def slot(project, expression="slot_name"):
    ((value,),) = project.database.sql(f"SELECT {expression} {OURS}")
    return value


def lag(project):
    return slot(project, "pg_current_wal_lsn() - confirmed_flush_lsn")


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_large_values_that_an_update_leaves_alone_are_kept(project, identity):
    project.create(
        f"""CREATE TABLE t (id int PRIMARY KEY, n int, big text);
            ALTER TABLE t ALTER big SET STORAGE EXTERNAL, REPLICA IDENTITY {identity};
            INSERT INTO t SELECT n, 0, repeat(chr(96 + n), 9000) FROM generate_series(1, 3) n""",
        **CDC,
    )
    project.sync()
    project.sync("""
        UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET big = NULL WHERE id = 2; UPDATE t SET id = 30 WHERE id = 3;
        INSERT INTO t VALUES (4, 0, repeat('d', 9000)), (5, 0, repeat('e', 9000)); UPDATE t SET n = 1 WHERE id >= 4;
        DELETE FROM t WHERE id = 5""")
    assert project.rows() == [(1, 1, "a" * 9000), (2, 0, None), (4, 1, "d" * 9000), (30, 1, "c" * 9000)]


def test_a_partitioned_table_is_one_table_and_a_detached_partition_is_reconciled(project):
    project.create(
        """CREATE TABLE t (id int, g int, PRIMARY KEY (id, g)) PARTITION BY LIST (g);
           CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1, 1), (2, 1)""",
        **CDC,
    )
    project.sync()
    project.database.sql("CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); UPDATE t SET g = 2 WHERE id = 1")
    assert project.one("run")["doubts"] == [] and project.rows() == [(1, 2), (2, 1)]
    project.database.sql("ALTER TABLE t DETACH PARTITION t1")
    assert "detached" in project.one("run")["doubts"][0]
    assert project.rows() == [(1, 2)]
    project.database.sql(f"ALTER PUBLICATION {slot(project)} SET (publish_via_partition_root = false)")
    assert "does not publish through the root" in project.failure()


def test_the_slot_moves_while_the_tables_are_idle_and_can_be_dropped(project):
    project.create(TABLE, **CDC)
    project.sync()
    project.database.sql(BUSY)
    assert lag(project) > 5_000_000
    assert project.sync() == 0 and lag(project) < 10_000
    assert project.one("status")["log_bytes_retained"] > 0
    assert "--yes" in project.text("log", "drop", "shop", code=2)[1]
    project.text("log", "drop", "shop", "--yes")
    assert project.database.sql(f"SELECT 1 {OURS} UNION ALL SELECT 1 FROM pg_publication") == []
    assert "slot" in project.one("run")["reconciled"]["causes"][0]


def test_the_slot_is_not_confirmed_before_the_batch_is_stored(project):
    project.create(TABLE, **CDC)
    project.sync()
    refuse = "SELECT RAISE(FAIL, 'the disk is full')"
    project.state_sql(f"CREATE TRIGGER full BEFORE INSERT ON records WHEN NEW.key LIKE 'batch%' BEGIN {refuse}; END")
    project.database.sql("INSERT INTO t VALUES (1)")
    assert "the disk is full" in project.failure()
    project.state_sql("DROP TRIGGER full")
    project.sync()
    assert project.rows() == [(1,)]


def test_a_paused_table_holds_the_log_only_up_to_hold_log(project):
    project.source["hold_log"] = "10 MB"
    project.database.sql(f"{TABLE}; CREATE TABLE u (id int PRIMARY KEY)")
    project.define(t=CDC, u=CDC)
    project.sync()
    project.text("bookmark", "pause", "u")
    project.sync(f"INSERT INTO u VALUES (1); {BUSY}")
    assert lag(project) > 5_000_000
    project.sync(BUSY)
    assert lag(project) < 10_000
    project.text("bookmark", "resume", "u")
    project.sync()
    assert project.rows("u") == [(1,)]


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        (["SELECT pg_drop_replication_slot('{}')"], "was gone"),
        (
            ["SELECT pg_drop_replication_slot('{}')", "SELECT pg_create_logical_replication_slot('{}', 'pgoutput')"],
            "had moved past the bookmark",
        ),
        (["ALTER PUBLICATION {} DROP TABLE t", "ALTER PUBLICATION {} ADD TABLE t"], "taken out of the publication"),
    ],
)
def test_a_gap_in_the_log_is_reconciled(project, statements, cause):
    project.create(TABLE, **CDC)
    project.sync()
    name = slot(project)
    for statement in ["INSERT INTO t VALUES (1)", *statements]:
        project.database.sql(statement.format(name))
    assert cause in project.one("run")["reconciled"]["causes"][0]
    project.sync("INSERT INTO t VALUES (2)")
    assert project.rows() == [(1,), (2,)]


def test_check_prints_what_an_owner_must_run_and_changes_nothing(project):
    database = project.database
    project.create(f"RESET ROLE; {TABLE}; GRANT SELECT ON t TO owner", **CDC)
    report = project.one("check")
    setup = report["setup"]
    assert any("may not publish the table" in advice for advice in report["advice"])
    assert len(setup) == 3 and database.sql(f"SELECT 1 {OURS} UNION ALL SELECT 1 FROM pg_publication") == []
    assert f"Have the table's owner run: {setup[1]}" in project.failure()
    database.sql(setup[1])
    project.sync()
    assert project.sync("INSERT INTO t VALUES (1)") == 1 and project.one("check")["setup"] == []


def test_a_table_whose_updates_would_be_refused_is_not_published(project):
    project.create(f"{TABLE}; ALTER TABLE t REPLICA IDENTITY NOTHING; INSERT INTO t VALUES (1)", **CDC)
    assert "REPLICA IDENTITY USING INDEX" in project.failure()
    project.database.sql("UPDATE t SET id = 2")


def test_the_log_is_read_over_verified_tls(project, cluster):
    project.source["url"] = f"{project.database.url(host='localhost')}?sslrootcert={cluster.certificate}"
    project.create(TABLE, **CDC)
    project.sync()
    assert project.sync("INSERT INTO t VALUES (1)") == 1
