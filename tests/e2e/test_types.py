"""A value arrives exactly, or a stated and counted policy applies, or the table fails naming column and key."""

import json
import math
import random
from decimal import Decimal

import pyarrow.parquet
import pytest

from harness.readers import duckdb_query

SAMPLES = {
    "boolean": "true",
    "smallint": "-32768",
    "integer": "2147483647",
    "bigint": "-9223372036854775808",
    "real": "1.17549435e-38",
    "double precision": "0.1",
    "numeric(1,0)": "-9",
    "numeric(9,9)": "0.000000001",
    "numeric(18,2)": "-9999999999999999.99",
    "numeric(38,1)": "9999999999999999999999999999999999999.9",
    "numeric(60,30)": "1.5",
    "numeric": "1.500",
    "text": 'é\\"\n',
    "varchar(5)": "",
    "char(4)": "ab",
    "bytea": "\\x00ff",
    "uuid": "00000000-0000-4000-8000-0000000000ff",
    "date": "1969-12-31",
    "time": "23:59:59.5",
    "timetz": "01:02:03+05:30",
    "timestamp": "0001-01-01 00:00:00.000001",
    "timestamptz": "2025-01-01 00:00:00.000001+09",
    "interval": "1 year -2 days 00:00:00.5",
    "json": '{"a":  1, "a": 2}',
    "jsonb": '{"a": [1.10]}',
    "inet": "10.0.0.1/8",
    "int4range": "[1,5)",
    "tsvector": "a b",
    "bit(3)": "101",
    "point": "(1,2)",
    "mood": "glad",
    "pair": "(1,x)",
    "price": "12.30",
    "price[]": "{1.00,NULL}",
    "tags": "{a,b}",
    "smallint[]": "{-1}",
    "numeric(6,2)[]": "{1.50,-0.01}",
    "uuid[]": "{00000000-0000-4000-8000-0000000000ff}",
    "jsonb[]": '{"{}"}',
    "date[]": "{2025-01-01,NULL}",
    "interval[]": "{1 day}",
}


def test_every_common_type_arrives_as_postgresql_has_it(project):
    columns = ", ".join(f"c{index} {name}" for index, name in enumerate(SAMPLES))
    values = ", ".join(f"$${value}$$" for value in SAMPLES.values())
    project.create(f"""
        CREATE TYPE mood AS ENUM ('glad'); CREATE TYPE pair AS (n int, s text);
        CREATE DOMAIN price AS numeric(8,2); CREATE DOMAIN tags AS text[];
        CREATE TABLE t (id int PRIMARY KEY, {columns});
        INSERT INTO t VALUES (1, {values}); INSERT INTO t VALUES (2);
        ALTER DATABASE {project.database.name} SET DateStyle = 'SQL, DMY';
        ALTER DATABASE {project.database.name} SET extra_float_digits = -5;
    """)
    assert [project.sync(), project.sync()] == [2, 0]
    project.assert_equal()
    assert project.one("verify")["status"] == "ok"
    types = dict(
        zip(["id", *SAMPLES], (str(field.field_type) for field in project.iceberg().schema().fields), strict=True)
    )
    assert [types[name] for name in ["price", "tags", "uuid", "numeric", "timestamptz", "numeric(6,2)[]"]] == [
        *["decimal(8, 2)", "list<string>", "string", "string", "timestamptz", "list<decimal(6, 2)>"]
    ]
    assert json.loads(project.text("show", "t", "--format", "jsonl")[0].splitlines()[0])["c3"] == -(2**63)


def test_random_numerics_keep_every_digit(project):
    chance = random.Random(1)
    shapes = [(precision, chance.randint(0, precision)) for precision in range(1, 39)]

    def number(precision, scale):
        digits = "".join(chance.choice("0009123456789") for _ in range(chance.randint(1, precision)))
        return f"{chance.choice('+-')}{digits}e-{scale}"

    columns = ", ".join(f"n{precision} numeric({precision},{scale})" for precision, scale in shapes)
    rows = ", ".join(f"({', '.join(number(*shape) for shape in shapes)})" for _ in range(300))
    project.create(f"CREATE TABLE t ({columns}); INSERT INTO t VALUES {rows}")
    project.sync()
    project.assert_equal()


def test_numerics_never_pass_through_a_float(project):
    project.create(
        """CREATE TABLE t (id numeric(20,0) PRIMARY KEY, m numeric(38,9), free numeric);
           INSERT INTO t VALUES (10000000000000000001, 12345678901234567890123456789.000000001, 3e-70),
                                (10000000000000000002, -0.000000001, 7e45)""",
        cursor="id",
    )
    project.sync()
    assert project.rows() == [
        (Decimal("10000000000000000001"), Decimal("12345678901234567890123456789.000000001"), "0." + "0" * 69 + "3"),
        (Decimal("10000000000000000002"), Decimal("-0.000000001"), "7" + "0" * 45),
    ]


def test_a_declared_decimal_is_never_rounded(project):
    project.create(
        "CREATE TABLE t (n numeric); INSERT INTO t VALUES (1.5), (1.555), (1000)", types={"n": "decimal(5,2)"}
    )
    assert project.one("run")["values_nulled"] == {"n": 2}
    assert project.rows() == [(Decimal("1.50"),), (None,), (None,)]


def test_floats_keep_nan_and_infinity_and_a_decimal_nan_is_counted(project):
    project.create("""
        CREATE TABLE t (id int PRIMARY KEY, f float8, n numeric(9,2));
        INSERT INTO t VALUES (1, 'NaN', 'NaN'), (2, 'Infinity', 1), (3, '-Infinity', 2), (4, NULL, NULL)
    """)
    report = project.one("run")
    assert report["values_nulled"] == {"n": 1} and "`n`" in report["warnings"][0]
    first, *rest = project.rows()
    assert math.isnan(first[1]) and first[2] is None
    assert rest == [(2, math.inf, 1), (3, -math.inf, 2), (4, None, None)]
    assert project.iceberg().scan(row_filter="f > 0").to_arrow()["id"].to_pylist() == [2]
    assert project.iceberg().scan(row_filter="f IS NAN").to_arrow()["id"].to_pylist() == [1]
    assert project.sync() == 0


EXTREME_DATES = """
    CREATE TABLE t (id int PRIMARY KEY, d date, ts timestamptz);
    INSERT INTO t VALUES (1, 'infinity', '-infinity'), (2, '0300-06-01 BC', '20251-06-01 00:00Z'),
                         (3, '0001-01-01', '294276-12-31 00:00Z'), (4, '-infinity', 'infinity'),
                         (5, '5874897-12-31', '290000-01-01 00:00Z')
"""


def test_extreme_dates_are_exact_where_they_fit_and_counted_where_not(project):
    project.create(EXTREME_DATES)
    assert project.one("run")["values_nulled"] == {"d": 2, "ts": 3}
    curated = project.arrow().sort_by("id")
    days = project.database.sql("SELECT CASE WHEN isfinite(d) THEN d - '1970-01-01' END FROM t ORDER BY id")
    micros = project.database.sql("SELECT (extract(epoch FROM ts) * 1e6)::bigint FROM t WHERE id IN (2, 5) ORDER BY id")
    assert curated["d"].cast("int32").to_pylist() == [day for (day,) in days]
    assert curated["ts"].cast("int64").to_pylist() == [None, micros[0][0], None, None, micros[1][0]]
    shown = project.text("show", "t", "--format", "csv")[0].splitlines()
    assert shown[2] == "2,-0299-06-01,+20251-06-01T00:00:00Z" and "2145042905 days" in shown[5]


def test_extreme_dates_can_fail_the_table_or_be_kept_as_text(project):
    project.create(EXTREME_DATES, out_of_range="fail")
    assert "column `d` holds a value that its type in the lake cannot hold (key id = 1)" in project.failure()
    project.define(t={"types": {"d": "text", "ts": "text"}})
    project.sync()
    project.assert_equal()


def test_a_key_is_never_nulled(project):
    project.create("CREATE TABLE t (d date PRIMARY KEY); INSERT INTO t VALUES ('infinity')")
    assert "column `d`" in project.failure()


@pytest.mark.parametrize(
    ("odd", "cause"), [("{{1,2},{3,4}}", "several dimensions"), ("[0:1]={7,8}", "not numbered from 1")]
)
def test_arrays_keep_their_nulls_and_are_never_flattened(project, odd, cause):
    project.create("""
        CREATE TYPE lvl AS ENUM ('lo', 'hi');
        CREATE TABLE t (id int PRIMARY KEY, i int[], s text[], e lvl[], grid int[][]);
        INSERT INTO t VALUES (1, '{1,NULL}', ARRAY['NULL', NULL, 'a,"b'], '{hi}', '{{1},{2}}'),
                             (2, NULL, '{}', NULL, NULL)
    """)
    project.sync()
    assert project.rows() == [(1, [1, None], ["NULL", None, 'a,"b'], ["hi"], "{{1},{2}}"), (2, None, [], None, None)]
    project.database.sql(f"INSERT INTO t VALUES (3, '{odd}')")
    failure = project.failure()
    assert f"{cause} (key id = 3)" in failure and "`types: {i: text}`" in failure
    project.define(t={"types": {"i": "text"}})
    project.sync()
    project.assert_equal()


def test_the_kinds_of_nothing_stay_apart(project):
    project.create(r"""
        CREATE TABLE t (id int PRIMARY KEY, j jsonb, s text);
        INSERT INTO t VALUES (1, 'null', ''), (2, NULL, NULL), (3, '"null"', 'NULL'),
                             (4, '{"n":98765432109876543210.000000001}', '\N')
    """)
    project.sync()
    number = '{"n": 98765432109876543210.000000001}'
    assert project.rows() == [(1, "null", ""), (2, None, None), (3, '"null"', "NULL"), (4, number, r"\N")]
    assert project.text("show", "t", "--format", "csv")[0].splitlines()[1:4] == [
        '1,null,""',
        "2,,",
        '3,"""null""",NULL',
    ]


def test_a_large_value_is_not_cut(project):
    project.create(
        "CREATE TABLE t (id int PRIMARY KEY, v varchar); INSERT INTO t VALUES (1, repeat('é', 5000000) || 'END')"
    )
    project.sync()
    assert project.rows() == [(1, "é" * 5_000_000 + "END")]


def test_awkward_names_are_quoted_and_mapped_for_other_engines(project):
    project.database.sql("""
        CREATE TABLE "Order-Lines" ("select" int PRIMARY KEY, "ChangedAt" timestamp, "net €/kg" int, "a.b" int,
                                    "q""x" int, "数量" int, pos int, _file int);
        INSERT INTO "Order-Lines" VALUES (1, '2025-01-01', 2, 3, 4, 5, 6, 7)
    """)
    project.define(**{"Order-Lines": {"cursor": "ChangedAt"}})
    assert [project.sync(), project.sync()] == [1, 0]
    assert project.sync("""UPDATE "Order-Lines" SET "ChangedAt" = '2025-01-02', "数量" = 50""") == 1
    project.assert_equal('"Order-Lines"')
    query = 'SELECT "select", net_kg, a_b, q_x, u6570_u91cf, pos, source_file FROM t'
    assert duckdb_query(project, query) == [(1, 2, 3, 4, 50, 6, 7)]
    for path in (path for path in project.files("raw", "curated") if path.suffix == ".parquet"):
        assert all(b"PARQUET:field_id" in field.metadata for field in pyarrow.parquet.read_schema(path))


def test_names_that_map_to_one_stay_apart_and_are_never_handed_on(project):
    project.create("""
        CREATE TABLE t (id int PRIMARY KEY, "fee $" int, "fee %" int, "Tax" int, tax int, _tm_deleted bool);
        INSERT INTO t VALUES (1, 10, 20, 30, 40, true)
    """)
    row = {"id": 1, "fee": 10, "fee_2": 20, "tax_2": 30, "tax": 40, "source_tm_deleted": True}
    project.sync()
    assert project.arrow().to_pylist() == [row]
    project.sync('ALTER TABLE t DROP "fee $"')
    assert project.arrow().to_pylist() == [row | {"fee": None}]


def test_tables_of_one_name_in_two_schemas_stay_apart(project):
    project.database.sql(
        "CREATE SCHEMA s1; CREATE SCHEMA s2; CREATE TABLE s1.t AS SELECT 1 n; CREATE TABLE s2.t AS SELECT 2 n"
    )
    project.define(**{"s1.t": {}, "s2.t": {}})
    project.sync()
    assert [project.rows("s1.t"), project.rows("s2.t")] == [[(1,)], [(2,)]]


def test_a_files_bounds_cover_all_its_row_groups(project):
    """Each padded row fills a row group by itself."""
    project.create(
        """CREATE TABLE t (n int PRIMARY KEY, id int, dec numeric(6,2), wide numeric(30,2), s text, padding text);
           INSERT INTO t SELECT *, repeat('x', 51000000) FROM (VALUES
               (1, 50, 1.00, 1.00, 'm'), (2, 900, -7.25, -7.25, repeat('z', 9000)), (3, 3, 0.50, 0.50, 'a')) v"""
    )
    project.sync()
    (task,) = project.iceberg().scan().plan_files()
    assert pyarrow.parquet.read_metadata(task.file.file_path.removeprefix("file://")).num_row_groups == 3
    for condition, n in [
        ("id = 900", 2),
        ("id = 3", 3),
        ("dec < 0.00", 2),
        ("wide < 0.00", 2),
        ("s > 'y'", 2),
        (f"s = '{'z' * 9000}'", 2),
    ]:
        assert project.iceberg().scan(condition, selected_fields=("n",)).to_arrow().to_pylist() == [{"n": n}]
        assert duckdb_query(project, f"SELECT n FROM t WHERE {condition}") == [(n,)]
    assert not list(project.iceberg().scan("id = 901").plan_files())


def test_added_widened_and_retyped_columns_follow(project):
    project.create("CREATE TABLE t (id int PRIMARY KEY, cost numeric(6,2)); INSERT INTO t VALUES (1, 1.5), (2, 2.5)")
    project.sync()
    project.sync("""
        ALTER TABLE t ALTER id TYPE bigint, ALTER cost TYPE numeric(20,2), ADD tier int DEFAULT 3, ADD tags text[];
        INSERT INTO t VALUES (5000000000, 1e15, 4, '{a}'); DELETE FROM t WHERE id = 2
    """)
    project.assert_equal()
    project.sync("ALTER TABLE t ALTER cost TYPE numeric(22,4)")
    project.assert_equal()
