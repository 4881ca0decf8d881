"""No slot of ours keeps the log without a bound, and none outlives its tables."""

import pytest

from harness.postgres import Cluster, Database
from harness.project import Project

TABLES = "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t VALUES (1)"
CDC = {"strategy": "cdc"}
SLOTS = "FROM pg_replication_slots WHERE database = current_database()"
BUSY = "CREATE TABLE IF NOT EXISTS busy (n int); INSERT INTO busy SELECT generate_series(1, 50000)"


@pytest.fixture
def project(project_on):
    project = project_on("postgres", captures=True)
    project.database.sql(TABLES)
    return project


def leftovers(project):
    return len(project.database.sql(f"SELECT 1 {SLOTS} UNION ALL SELECT 1 FROM pg_publication"))


def test_hold_log_holds_even_when_the_log_cannot_be_read(tmp_path, request):
    cluster = Cluster()
    request.addfinalizer(cluster.remove)
    project = Project(tmp_path, Database(cluster))
    project.database.allow_capture()
    project.source |= {"url": project.database.url(), "hold_log": "1 MB"}
    project.create(TABLES, **CDC)
    project.sync()

    def restart_with(senders):
        project.database.sql("RESET ROLE")
        project.database.sql(f"ALTER SYSTEM SET max_wal_senders = {senders}")
        cluster.stop()
        cluster.start()
        project.database.admin = project.database.connect()

    restart_with(0)
    for id in [2, 3]:
        project.database.sql(f"INSERT INTO t VALUES ({id}); {BUSY}")
        assert "max_wal_senders" in project.failure()
        assert project.database.sql(f"SELECT pg_current_wal_lsn() - confirmed_flush_lsn {SLOTS}")[0][0] < 100_000
    restart_with(4)
    project.sync()
    project.assert_equal()


def test_the_slot_goes_once_the_last_table_that_read_it_is_reloaded(project):
    project.define(t=CDC)
    project.sync()
    project.define(t={})
    assert "the replication slot keeps the table's log" in project.failure() and leftovers(project) == 2
    project.define(t=CDC)
    assert project.sync("INSERT INTO t VALUES (2)") == 1
    project.define(t={})
    project.text("bookmark", "reset", "t", "--reload")
    assert "dropped the replication slot" in project.one("run")["warnings"][0] and leftovers(project) == 0
    assert project.one("run")["warnings"] == []


def test_or_once_it_holds_too_much_for_a_table_that_stays_stopped(project):
    project.source["hold_log"] = "1 MB"
    project.define(t=CDC)
    project.sync()
    project.define(t={})
    project.database.sql(BUSY)
    assert "the strategy has changed" in project.failure() and leftovers(project) == 0


def test_or_once_that_table_has_left_the_definition(project):
    project.define(t=CDC, u={})
    project.sync()
    project.define(u={})
    assert "dropped the replication slot" in project.one("run")["warnings"][0] and leftovers(project) == 0


def test_a_table_that_leaves_cdc_leaves_the_publication_to_the_others(project):
    project.define(t=CDC, u=CDC)
    project.sync()
    project.define(t={}, u=CDC)
    project.text("bookmark", "reset", "t", "--reload")
    assert project.sync("INSERT INTO u VALUES (1)") == 2
    assert project.database.sql("SELECT tablename FROM pg_publication_tables") == [("u",)]


@pytest.mark.parametrize(("entry", "loads"), [(CDC, 0), ({"cursor": "id"}, 1), ({}, 1)], ids=str)
def test_pause_says_whether_runs_go_on_loading(project, entry, loads):
    project.define(t=entry)
    project.sync()
    said = project.text("bookmark", "pause", "t")[0]
    assert ("runs go on loading" if loads else "runs load nothing") in said
    assert project.sync("INSERT INTO t VALUES (2)") == loads
