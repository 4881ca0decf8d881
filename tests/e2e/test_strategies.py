"""`hash`, `xmin` and `full`; deletes; and choosing rows and columns."""

import random

import pyarrow.parquet
import pytest

from harness.postgres import Cluster, Database, program
from harness.project import Project

THREE = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (9, 'z')"
UNSEEN = "UPDATE t SET v = 'A' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, 'gap')"


@pytest.mark.parametrize("strategy", ["hash", "full"])
def test_updates_deletes_and_gaps_with_no_cursor(project, strategy):
    project.create(THREE, strategy=strategy)
    assert [project.sync(), project.sync(UNSEEN)] == [3, 3]
    assert project.rows() == [(1, "A"), (4, "gap"), (9, "z")]
    written = project.files("raw", "curated", "manifests", "digests")
    assert project.sync() == 0
    assert project.files("raw", "curated", "manifests", "digests") == written
    project.sync("DELETE FROM t")
    assert project.rows() == []


def test_a_cursor_says_what_it_cannot_see_and_verify_finds_and_mends_it(project):
    project.create(THREE, cursor="id")
    blind_spots = " ".join(project.one("check")["cannot_see"])
    assert all(word in blind_spots for word in ["deleted rows", "updates", "gap"])
    assert [project.sync(), project.sync(UNSEEN)] == [3, 0]
    project.database.sql("INSERT INTO t VALUES (10, 'new'); UPDATE t SET v = 'Z' WHERE id = 9")
    written = project.files("raw", "curated", "manifests", "digests")
    found = project.one("verify", code=1)
    assert project.files("raw", "curated", "manifests", "digests") == written
    assert {tuple(row.values()) for row in found["differences"]} == {
        ("altered", "id = 1"),
        ("extra", "id = 2"),
        ("missing", "id = 4"),
    }
    assert (found["pending"], found["source_rows"], found["curated_rows"]) == (2, 4, 3)
    assert project.one("status")["status"] == "drifted"
    assert project.one("verify", "--repair")["status"] == "repaired"
    assert project.one("runs")["runs"][0]["rows_extracted"] == 5
    project.assert_equal()
    assert project.one("verify")["status"] == project.one("status")["status"] == "ok"


@pytest.mark.parametrize("entry", [{}, {"key": []}, {"strategy": "full"}])
def test_changes_not_yet_loaded_are_not_drift(project, entry):
    project.create(THREE, **entry)
    project.sync()
    project.database.sql(UNSEEN)
    found = project.one("verify")
    assert found["pending"] >= 3 and found["differences"] == []


def test_an_append_table_keeps_its_history_and_repair_adds_only_what_is_missing(project):
    project.create(THREE, cursor="id", write="append")
    project.sync()
    project.database.sql(UNSEEN)
    found = project.one("verify", "--repair")
    assert (found["missing"], found["extra"], found["kept"]) == (2, 0, 2)
    assert project.rows() == [(1, "A"), (1, "a"), (2, "b"), (4, "gap"), (9, "z")]


def test_values_that_would_join_to_the_same_text_stay_apart(project):
    project.create("""
        CREATE TABLE t (a text, b text, x text, y text, PRIMARY KEY (a, b));
        INSERT INTO t VALUES ('p', 'qr', 'm', NULL), ('pq', 'r', NULL, NULL), ('p|', 'q', '', ''), ('p', '|q', '', '')
    """)
    assert project.sync() == 4
    assert project.sync("UPDATE t SET x = NULL, y = 'm' WHERE b = 'qr'; UPDATE t SET x = '' WHERE a = 'pq'") == 2
    project.assert_equal()


@pytest.mark.parametrize(
    "entry", [{}, *(pytest.param(it, marks=pytest.mark.full) for it in [{"key": []}, {"strategy": "full", "key": []}])]
)
def test_a_digest_of_many_parts_follows_random_changes(project, entry):
    """`batch_rows` also caps a part, so only a part of this digest is ever in memory."""
    chance = random.Random(3)
    project.create(
        "CREATE TABLE t AS SELECT md5(n::text) AS id, n % 3 AS v FROM generate_series(1, 200) n",
        batch_rows=40,
        **{"key": "id", **entry},
    )
    project.sync()
    assert len(project.files("digests")) > 5 or "strategy" in entry
    for _ in range(4):
        gone, changed, start = chance.choice("0123456789"), chance.choice("abcdef"), chance.randrange(1000, 10**9)
        project.sync(f"""
            DELETE FROM t WHERE id LIKE '{gone}%'; UPDATE t SET v = v + 1 WHERE id LIKE '_{changed}%';
            INSERT INTO t SELECT md5(n::text), 0 FROM generate_series({start}, {start} + 30) n
        """)
        project.assert_equal()
    assert project.sync() == 0
    assert project.one("verify")["status"] == "ok"


def test_small_parts_of_a_digest_are_joined(project):
    project.create("CREATE TABLE t AS SELECT generate_series(1, 40) AS id", key="id", batch_rows=4)
    project.sync()
    project.define(t={"key": "id"})
    assert project.sync("DELETE FROM t WHERE id = 17") == 1
    assert sorted(path.suffix for path in project.files("digests")) == [".json", ".parquet"]


def test_removing_soft_delete_does_not_leave_rows_out(project):
    project.create("CREATE TABLE t AS SELECT 1 AS id, true AS gone", key="id", soft_delete="gone")
    project.sync()
    project.define(t={"key": "id"})
    assert "`soft_delete`" in project.failure()
    project.text("bookmark", "reset", "t")
    project.sync()
    project.assert_equal()


def test_a_table_without_a_key_counts_its_equal_rows(project):
    project.create("CREATE TABLE t (v text); INSERT INTO t VALUES ('a'), ('a'), ('a'), (NULL), (NULL)")
    assert project.sync() == 5
    assert project.sync("DELETE FROM t WHERE ctid IN ('(0,1)', '(0,4)')") == 2
    assert project.rows() == [("a",), ("a",), (None,)]
    assert project.sync("INSERT INTO t VALUES ('a')") == 1
    project.sync("ALTER TABLE t ADD n int DEFAULT 1")
    project.assert_equal()


def test_a_key_that_rows_share_keeps_the_last_and_is_not_drift(project):
    project.create("CREATE TABLE t AS SELECT 7 AS id, n FROM unnest('{2,3,1}'::int[]) n", key="id", cursor="n")
    project.sync()
    found = project.one("verify")
    assert (project.rows(), found["status"], found["shared_keys"]) == ([(7, 3)], "ok", 1)


def test_a_key_that_is_not_unique_stops_a_hash_table(project):
    project.create("CREATE TABLE t AS SELECT 7 AS id, n FROM generate_series(1, 2) n", key="id")
    assert "two rows have the same key (id = 7)" in project.failure()


@pytest.mark.parametrize("key", [["id"], []])
def test_adding_or_dropping_a_column_does_not_append_the_window_again(project, key):
    project.create(
        "CREATE TABLE t AS SELECT n AS id, 1 AS day, 'x' AS old FROM generate_series(1, 3) n",
        cursor="day",
        key=key,
        write="append",
    )
    assert [project.sync(), project.sync("ALTER TABLE t ADD tier int DEFAULT 3")] == [3, 0]
    project.sync("ALTER TABLE t DROP old; INSERT INTO t VALUES (4, 1, 5)")
    assert project.rows() == [(1, 1, "x", None), (2, 1, "x", None), (3, 1, "x", None), (4, 1, None, 5)]


def test_a_rename_that_the_source_does_not_show_stops_a_table_that_has_no_key(project):
    project.create("CREATE TABLE t AS SELECT 5 AS ts, 'old' AS msg", cursor="ts", query="TABLE t")
    project.sync()
    project.database.sql("ALTER TABLE t RENAME msg TO message; INSERT INTO t VALUES (5, 'new')")
    assert "a column was renamed" in project.failure()


def test_a_change_of_order_that_no_catalog_shows_deletes_no_row(project):
    view = 'DROP VIEW IF EXISTS v; CREATE VIEW v AS SELECT k COLLATE "{}" FROM t'
    project.database.sql(f"CREATE TABLE t AS SELECT unnest('{{a,B,c,D,e,F}}'::text[]) AS k; {view.format('C')}")
    project.define(t={"query": "TABLE v", "key": "k", "batch_rows": 2})
    project.sync()
    project.define(t={"query": "TABLE v", "key": "k", "batch_rows": 2, "verify": "rate(9999 days)"})
    project.sync(view.format("und-x-icu"))
    project.assert_equal()


def test_a_row_that_returns_to_an_earlier_version_is_history_and_not_drift(project):
    project.create(THREE, write="append")
    for value in "aba":
        project.sync(f"UPDATE t SET v = '{value}' WHERE id = 1")
    assert project.one("verify", "--repair")["kept"] == 2 and len(project.rows()) == 5


def test_a_change_of_schema_does_not_let_a_mass_delete_through(project):
    project.create("CREATE TABLE t AS SELECT generate_series(1, 1200) AS n")
    project.sync()
    project.database.sql("DELETE FROM t; ALTER TABLE t ADD x int")
    assert "would delete 1200 of" in project.failure()


def test_xmin_survives_freezing_and_wrap_around(tmp_path):
    cluster = Cluster()

    def move_to(transaction, epoch):
        with cluster.connect("postgres") as admin:
            admin.execute("UPDATE pg_database SET datallowconn = true")
            names = [name for (name,) in admin.execute("SELECT datname FROM pg_database")]
        for name in names:
            with cluster.connect(name) as admin:
                admin.execute("VACUUM FREEZE")
        cluster.stop()
        cluster.run(program("pg_resetwal"), "-x", transaction, "-u", transaction, "-e", epoch, cluster.data)
        cluster.run("dd", "if=/dev/zero", f"of=data/pg_xact/{transaction >> 20:04X}", "bs=256K", "count=1")
        cluster.start()
        database.admin = database.connect()

    try:
        database = Database(cluster)
        project = Project(tmp_path, database)
        project.create(THREE, strategy="xmin")
        assert project.sync() == 3
        for transaction in [1_500_000_000, 3_000_000_000, 2**32 - 20]:
            move_to(transaction, epoch=0)
            assert [project.sync(), project.sync("UPDATE t SET v = v || '+' WHERE id = 1")] == [0, 1]
        for n in range(100, 140):
            database.sql(f"INSERT INTO t VALUES ({n}, 'round the end')")
        assert database.sql("SELECT txid_current() >> 32") == [(1,)]
        database.sql("VACUUM FREEZE t")
        assert [project.sync(), project.sync()] == [40, 0]
        project.assert_equal()
        move_to(100_000, epoch=0)
        assert "restored or replaced" in project.failure()
    finally:
        cluster.remove()


@pytest.mark.parametrize(
    ("column", "mark"), [("timestamptz", "now()"), ("bool DEFAULT false", "true"), ("int DEFAULT 0", "1")]
)
def test_a_soft_delete_travels_as_a_tombstone(project, column, mark):
    sql = f"CREATE TABLE t (id int PRIMARY KEY, ver serial, gone {column}); INSERT INTO t VALUES (1), (2), (3)"
    project.create(f"{sql}; UPDATE t SET gone = {mark} WHERE id = 3", cursor="ver", soft_delete="gone")
    project.sync()
    before = project.files("raw")
    project.sync(f"UPDATE t SET gone = {mark}, ver = DEFAULT WHERE id = 1")
    (file,) = project.files("raw") - before
    assert pyarrow.parquet.read_table(file, columns=["id", "_tm_deleted"]).to_pylist() == [
        {"id": 1, "_tm_deleted": True}
    ]
    assert [row[0] for row in project.rows()] == [2] and project.one("verify")["status"] == "ok"
    project.sync("UPDATE t SET gone = DEFAULT, ver = DEFAULT WHERE id = 1")
    assert [row[0] for row in project.rows()] == [1, 2]


def test_keys_are_compared_and_rows_verified_when_their_schedules_are_due(project):
    project.create(THREE, cursor="id", find_deletes="rate(9999 days)")
    assert [project.sync(), project.sync(UNSEEN)] == [3, 0]
    project.edit_state(deletes_sought_at="1990-01-01T00:00:00Z")
    assert project.one("run")["rows_deleted"] == 1
    assert project.rows() == [(1, "a"), (9, "z")]
    project.define(t={"cursor": "id", "verify": "rate(9999 days)"})
    assert project.one("run")["warnings"][0].startswith("2 rows differ")
    assert project.one("run")["warnings"] == [] and project.one("status")["drift"] == 2
    project.define(t={"cursor": "id", "verify": "rate(9999 days)", "repair": True})
    project.edit_state(verified_at=None)
    assert project.sync() == 2 and project.one("status")["drift"] == 0
    project.assert_equal()


@pytest.mark.parametrize("entry", [{}, {"strategy": "full"}, {"cursor": "id", "find_deletes": "rate(9999 days)"}])
def test_deleting_most_of_a_large_table_needs_confirmation_each_time(project, entry):
    project.create("CREATE TABLE t AS SELECT generate_series(1, 5000) AS id", key="id", **entry)
    project.sync()
    for held, kept in [(5000, 2000), (2000, 10)]:
        project.database.sql(f"DELETE FROM t WHERE id > {kept}")
        project.edit_state(deletes_sought_at=None)
        assert "confirm with `tidemark run shop.t --allow-deletes`" in project.failure()
        assert len(project.rows()) == held
        project.text("run", "t", "--allow-deletes")
        assert len(project.rows()) == kept


def test_a_filter_a_column_list_and_a_query(project):
    project.database.sql(
        f"{THREE}; ALTER TABLE t ADD secret text; REVOKE SELECT ON t FROM reader; GRANT SELECT (id, v) ON t TO reader"
    )
    project.define(
        listed={"table": "t", "columns": ["v", "id"], "filter": "id = 1 OR id = 9", "cursor": "id"},
        queried={"query": "SELECT id, upper(v) AS big FROM t WHERE id < 9;", "key": "id"},
    )
    assert [project.sync(), project.sync("INSERT INTO t VALUES (10, 'n'); DELETE FROM t WHERE id = 2")] == [4, 1]
    assert [project.rows("listed"), project.rows("queried")] == [[("a", 1), ("z", 9)], [(1, "A")]]


def test_a_change_table_is_applied_in_order(project):
    project.database.sql("""
        CREATE TABLE t (id int PRIMARY KEY, v int);
        CREATE TABLE changes (seq bigserial PRIMARY KEY, op text, id int, v int);
        CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO changes (op, id, v) VALUES (TG_OP, coalesce(NEW.id, OLD.id), NEW.v); RETURN NULL; END $$;
        CREATE TRIGGER log AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION log()
    """)
    project.define(t={"table": "changes", "cursor": "seq", "key": "id", "operation": "op"})
    churn = "INSERT INTO t VALUES (1, 1), (2, 1); UPDATE t SET v = 2; DELETE FROM t; INSERT INTO t VALUES (1, 3)"
    project.sync(f"{churn}; UPDATE changes SET v = v WHERE seq % 2 = 0")
    assert [row[2:] for row in project.rows()] == [(1, 3)]
    project.sync("INSERT INTO t VALUES (2, 4); UPDATE t SET v = 5; DELETE FROM t WHERE id = 1")
    assert [row[2:] for row in project.rows()] == [(2, 5)]


@pytest.mark.full
def test_state_stays_small_and_progress_is_made_within_a_huge_tie(project):
    project.create(
        "CREATE TABLE t AS SELECT g id, date '2025-01-01' d FROM generate_series(1, 300000) g",
        cursor="d",
        batch_rows=120_000,
    )
    first = project.one("run", "--max-batches", 1)["rows_extracted"]
    assert 0 < first < 300_000
    assert [project.sync(), project.sync("INSERT INTO t VALUES (0, '2025-01-01')")] == [300_000 - first, 1]
    assert sorted(project.arrow()["id"].to_pylist()) == list(range(300_001))
    assert project.state_sql("SELECT max(length(body)) FROM records")[0][0] < 4_000
