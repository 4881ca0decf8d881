"""What a cursor must get right, with one writer."""

import pytest


def position(project):
    return project.one("status")["bookmark"]["position"]


def test_rising_keys(project):
    project.create("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)", cursor="id")
    assert [project.sync(), project.sync("INSERT INTO t VALUES (4), (5)"), project.sync()] == [3, 2, 0]
    project.assert_equal()


def test_keys_with_gaps(project):
    project.create("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (40), (900)", cursor="id")
    assert [project.sync(), project.sync("INSERT INTO t VALUES (5000), (70000)"), project.sync()] == [3, 2, 0]
    project.assert_equal()


@pytest.mark.parametrize("overlap", ["settled", "none"])
def test_falling_keys_across_an_interrupted_load(project, overlap):
    sql = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (100), (90), (80), (75)"
    project.create(sql, cursor="id", order="desc", write="append", batch_rows=1, overlap=overlap)
    begun = project.one("run", "--max-batches", 2)
    assert begun["status"] == "partial" and 0 < begun["rows_extracted"] < 4
    assert begun["rows_extracted"] + project.sync() == 4
    assert [project.sync("INSERT INTO t VALUES (70), (-5)"), project.sync()] == [2, 0]
    project.assert_equal()
    assert position(project) == ["-5"]


@pytest.mark.parametrize("entry", [{"cursor": ["updated_at", "id"]}, {"strategy": "xmin"}, {"strategy": "hash"}])
def test_updates_and_gap_filling_inserts(project, entry):
    project.create(
        """CREATE TABLE t (id int PRIMARY KEY, v text, updated_at timestamptz DEFAULT now());
           INSERT INTO t SELECT n, 'a', now() - n * interval '1 day' FROM unnest('{1,2,9}'::int[]) n""",
        **entry,
    )
    assert project.sync() == 3
    assert project.sync("UPDATE t SET v = 'b', updated_at = now() WHERE id = 2") == 1
    assert [project.sync("INSERT INTO t VALUES (4, 'gap')"), project.sync()] == [1, 0]
    project.assert_equal()


@pytest.mark.parametrize("cursor", [["d"], ["d", "id"]])
def test_ties_at_the_bookmark(project, cursor):
    sql = "CREATE TABLE t (id int PRIMARY KEY, d date, v text); INSERT INTO t VALUES (5, '2025-03-01', 'a')"
    project.create(sql, cursor=cursor, batch_rows=1)
    project.sync()
    project.database.sql("INSERT INTO t VALUES (2, '2025-03-01', 'b'); UPDATE t SET v = 'c' WHERE id = 5")
    assert project.one("run", "--max-batches", 1)["rows_extracted"] == 1
    assert project.sync() == 1
    written = project.files("raw", "curated", "manifests", "digests")
    assert project.sync() == 0
    assert project.files("raw", "curated", "manifests", "digests") == written
    project.assert_equal()


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_row_that_moves_during_a_load_displaces_no_other(project, key):
    sql = f"CREATE TABLE t (id int {key}, ver int); INSERT INTO t VALUES (1, 10), (2, 20), (3, 30), (4, 40)"
    project.create(sql, cursor="ver", key="id", batch_rows=2)
    project.text("run", "--max-batches", 1)
    assert project.rows() == [], "a first load appears whole"
    project.sync("UPDATE t SET ver = 50 WHERE id = 1")
    assert project.rows() == [(1, 50), (2, 20), (3, 30), (4, 40)]


@pytest.mark.parametrize("entry", [{}, {"overlap": "none"}, {"order": "desc"}])
def test_null_cursors_arrive_once_and_never_become_the_bookmark(project, entry):
    project.create(
        "CREATE TABLE t (id int PRIMARY KEY, modified timestamp)", cursor="modified", write="append", **entry
    )
    assert project.sync() == 0 and project.rows() == []
    assert project.sync("INSERT INTO t VALUES (1, '2025-01-01'), (2, NULL)") == 2
    assert [project.sync("INSERT INTO t VALUES (3, NULL)"), project.sync()] == [1, 0]
    project.assert_equal()
    assert position(project) == ["2025-01-01 00:00:00"]


@pytest.mark.parametrize("overlap", ["settled", "none"])
@pytest.mark.parametrize(("cursor", "exact"), [("id", "9007199254740996"), ("ts", "2025-01-01 08:00:00.700601")])
def test_the_bookmark_keeps_every_digit(project, cursor, exact, overlap):
    project.create("CREATE TABLE t (id bigint PRIMARY KEY, ts timestamp(6))", cursor=cursor, overlap=overlap)
    assert project.sync("INSERT INTO t VALUES (9007199254740995, '2025-01-01 08:00:00.700600')") == 1
    assert project.sync() == 0
    assert project.sync("INSERT INTO t VALUES (9007199254740996, '2025-01-01 08:00:00.700601')") == 1
    assert position(project) == [exact]


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_a_cursor_of_three_columns_with_nulls_is_cut_anywhere_without_loss(project, order):
    project.create(
        r"""CREATE TABLE t AS SELECT a, b, c FROM unnest('{1,2,NULL}'::numeric[]) a,
            unnest(ARRAY['it''s', '\', NULL]) b, unnest('{0.1,NULL}'::float8[]) c, generate_series(1, 2)""",
        cursor=["a", "b", "c"],
        order=order,
        overlap="none",
        batch_rows=5,
    )
    assert [project.sync(), project.sync()] == [36, 0]
    project.assert_equal()


@pytest.mark.parametrize(
    "entry", [{"cursor": "inst"}, {"cursor": "wall"}, {"cursor": "wall", "timezone": "America/Chicago"}]
)
def test_time_zones_and_the_hour_that_comes_twice(project, entry):
    project.environment = {"TZ": "Asia/Tokyo"}
    project.create(
        f"""ALTER ROLE reader IN DATABASE {project.database.name} SET timezone = 'America/Chicago';
            CREATE TABLE t (id int PRIMARY KEY, wall timestamp, inst timestamptz);
            INSERT INTO t VALUES (1, '2025-03-09 02:30', '2025-03-09 08:30Z'),
                                 (2, '2025-11-02 01:50', '2025-11-02 06:50Z')""",
        **entry,
    )
    assert [project.sync(), project.sync("INSERT INTO t VALUES (3, '2025-11-02 01:10', '2025-11-02 07:10Z')")] == [2, 1]
    project.assert_equal()


@pytest.mark.parametrize(("zone", "settles"), [("America/Los_Angeles", True), ("Asia/Tokyo", True), (None, False)])
def test_a_time_without_a_zone_is_read_in_the_tables(project, zone, settles):
    project.create(
        f"""CREATE TABLE t (id int PRIMARY KEY, wall timestamp);
            INSERT INTO t SELECT n, (now() + n * interval '1 hour') AT TIME ZONE '{zone or "UTC"}'
            FROM unnest('{{-5,-3,2}}'::int[]) n""",
        cursor="wall",
        **({"timezone": zone} if zone else {}),
    )
    project.sync()
    assert project.one("status")["open_rows"] == (2 if settles else 3)


@pytest.mark.parametrize("overlap", ["settled", "none"])
def test_a_future_dated_row_does_not_poison_the_bookmark(project, overlap):
    sql = """CREATE TABLE t (id int PRIMARY KEY, ts timestamptz);
             INSERT INTO t VALUES (1, now()), (2, '2205-01-01Z'), (3, 'infinity')"""
    project.create(sql, cursor="ts", overlap=overlap)
    assert [project.sync(), project.sync("INSERT INTO t VALUES (4, now())"), project.sync()] == [3, 1, 0]
    assert project.database.sql(f"SELECT '{position(project)[0]}' <= now()") == [(True,)]


@pytest.mark.parametrize("entry", [{"cursor": "k"}, {"strategy": "hash"}])
def test_text_keys_follow_the_databases_collation(project, entry):
    project.create(
        """CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
           CREATE TABLE t (k varchar(9) COLLATE loose PRIMARY KEY);
           INSERT INTO t VALUES ('ant'), ('Bee'), ('élan'), ('Fox')""",
        batch_rows=2,
        **entry,
    )
    assert [project.sync(), project.sync("INSERT INTO t VALUES ('gnu')"), project.sync()] == [4, 1, 0]
    if "cursor" in entry:
        assert position(project) == ["gnu"]
    else:
        assert project.sync("UPDATE t SET k = 'ANT' WHERE k = 'ant'") == 2
    project.assert_equal()
    project.database.sql('ALTER TABLE t ALTER k TYPE varchar(9) COLLATE "C"')
    project.sync("INSERT INTO t VALUES ('Zebu')")
    project.sync("INSERT INTO t VALUES ('ñu')")
    project.assert_equal()


@pytest.mark.parametrize("number", ["float8", "numeric"])
def test_nan_does_not_poison_the_bookmark(project, number):
    project.create(f"CREATE TABLE t (n {number}); INSERT INTO t VALUES (1), ('NaN')", cursor="n")
    assert [project.sync(), project.sync("INSERT INTO t VALUES (2)"), project.sync()] == [2, 1, 0]


def test_lookback_covers_an_applications_clock(project):
    sql = """CREATE TABLE t (ts timestamptz);
             INSERT INTO t VALUES (now() - interval '3 hours'), (now() - interval '5 minutes')"""
    project.create(sql, cursor="ts", lookback="1 hour")
    assert [project.sync(), project.sync("INSERT INTO t VALUES (now() - interval '30 minutes')")] == [2, 1]
    assert "3600 s" in project.one("status")["guarantee"]


def test_a_cursor_expression_and_a_starting_value(project):
    project.create(
        """CREATE TABLE t (id int PRIMARY KEY, created date, modified date);
           INSERT INTO t VALUES (1, '2024-01-01', NULL), (2, '2025-01-01', NULL), (3, '2025-02-01', NULL)""",
        cursor="coalesce(modified, created) -- a comment",
        start="2025-01-01",
    )
    assert project.sync() == 2 and project.one("verify")["status"] == "ok"
    assert project.sync("UPDATE t SET modified = '2025-03-01' WHERE id = 1") == 1
    project.assert_equal()


def test_partitioned_tables_and_views(project):
    project.database.sql("""
        CREATE TABLE p (id int, g int, PRIMARY KEY (id, g)) PARTITION BY LIST (g);
        CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p DEFAULT;
        INSERT INTO p VALUES (1, 1), (2, 2); CREATE VIEW v AS SELECT id, g * 2 AS twice FROM p;
        CREATE MATERIALIZED VIEW m AS TABLE p
    """)
    project.define(
        p={"cursor": "id"}, x={"table": "public.p", "strategy": "xmin"}, v={"cursor": "id", "key": "id"}, m={}
    )
    assert [project.sync(), project.sync("INSERT INTO p VALUES (3, 1); REFRESH MATERIALIZED VIEW m")] == [8, 4]
    for relation, name in ["pp", "px", "vv", "mm"]:
        project.assert_equal(relation, name)
