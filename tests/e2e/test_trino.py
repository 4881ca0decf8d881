"""Trino, the engine of Athena, reads each write mode and writes beside Tidemark."""

import pytest

from harness.engines import Athena
from harness.functions import Functions
from harness.runtime import meddling
from harness.trino import Trino

pytestmark = pytest.mark.full

ORDERS = """CREATE TABLE orders (id int PRIMARY KEY, v text, at timestamptz, seq serial);
            INSERT INTO orders SELECT n, 'a', timestamptz '2025-01-01 10:00Z' + n % 2 * interval '1 day'
            FROM generate_series(1, 6) n"""
CHANGE = """UPDATE orders SET v = 'b', at = '2025-01-01', seq = DEFAULT WHERE id = 1; DELETE FROM orders WHERE id = 2"""
REST = [(3, "a"), (4, "a"), (5, "a"), (6, "a")]


@pytest.fixture(scope="module")
def trino(tmp_path_factory, emulator):
    trino = Trino(tmp_path_factory.mktemp("trino"), emulator)
    yield trino
    trino.stop()


@pytest.fixture
def functions(emulator, project):
    functions = Functions(emulator, project)
    functions.sql(ORDERS)
    return functions


@pytest.mark.parametrize(
    ("entry", "condition", "expected"),
    [
        ({}, "true", [(1, "b"), *REST]),
        ({"partition_by": ["day(at)", "bucket(2, id)"]}, "id = 1 AND at < DATE '2025-01-02'", [(1, "b")]),
        ({"cursor": "seq", "write": "append"}, "id < 3", [(1, "a"), (1, "b"), (2, "a")]),
        ({"write": "history"}, "NOT _tm_current", [(1, "a"), (2, "a")]),
        ({"write": "history"}, "_tm_valid_to IS NULL", [(1, "b"), *REST]),
        ({"deletes": "flag"}, "_tm_deleted", [(2, "a")]),
        ({"cursor": "seq", "write": "replace_partitions", "partition_by": "day(at)"}, "true", [(1, "b"), *REST]),
    ],
    ids=str,
)
def test_trino_reads_each_write_mode(trino, functions, entry, condition, expected):
    functions.apply(orders=entry)
    functions.load()
    functions.load(CHANGE)
    query = f"SELECT id, v FROM {functions.name}_curated.shop_orders WHERE {condition} ORDER BY id, v"
    assert trino.sql(query) == expected


@pytest.mark.parametrize("entry", [{}, {"partition_by": "day(at)"}], ids=str)
def test_a_merge_is_right_after_trino_has_deleted_and_optimized(trino, functions, entry):
    functions.apply(orders=entry)
    functions.load()
    functions.load(CHANGE)
    table, read = f"{functions.name}_curated.shop_orders", "SELECT id, v FROM {} ORDER BY id".format
    trino.sql(f"DELETE FROM {table} WHERE id = 3")
    functions.load("UPDATE orders SET v = 'c' WHERE id = 5")
    trino.sql(f"ALTER TABLE {table} EXECUTE optimize")
    trino.sql(f"DELETE FROM {table} WHERE id = 6")
    functions.edit_record("curated", tended_at="2001-01-01T00:00:00Z")
    functions.load("UPDATE orders SET v = 'd' WHERE id IN (3, 4); DELETE FROM orders WHERE id = 1")
    assert trino.sql(read(table)) == [(3, "d"), (4, "d"), (5, "c")] and functions.ids() == [3, 4, 5]


@pytest.mark.parametrize("entry", [{}, {"partition_by": "day(at)"}], ids=str)
def test_athenas_merge_gives_the_sources_table_and_is_safe_to_repeat(trino, functions, entry):
    def twice(sql, database):
        trino.sql(sql, database)
        trino.sql(sql, database)

    athena = Athena(twice)
    functions.sql(
        """ALTER TABLE orders ADD "Net ""€" numeric(12,2), ADD tags text[], ADD raw bytea, ADD naive timestamp"""
    )
    functions.variables["TIDEMARK_ATHENA_WORKGROUP"] = "merge"
    functions.apply(orders=entry | {"athena_above": "1 kB"})
    with meddling(functions.emulator.url, athena.answer) as functions.variables["AWS_ENDPOINT_URL_ATHENA"]:
        functions.load()
        functions.sql(f"{CHANGE}; INSERT INTO orders VALUES (7, NULL, now(), 0, -0.01, '{{a,NULL}}', 'x', now())")
        functions.result("extractor")
        athena.is_slow = True
        assert functions.result("zone-processor", seconds=4)["batches_waiting"] == 1
        athena.is_slow = False
        functions.load("UPDATE orders SET v = 'c' WHERE id IN (1, 3); DELETE FROM orders WHERE id = 7")
    assert [statement.get("Error", statement["State"]) for statement in athena.statements.values()] == ["SUCCEEDED"] * 2
    functions.assert_equal()

    functions.apply(orders=entry)
    functions.load("UPDATE orders SET v = 'd' WHERE id IN (1, 4)")
    functions.assert_equal()


def test_trino_reads_and_filters_text_that_has_no_dictionary(trino, functions):
    """Tidemark encodes those pages itself."""
    functions.apply(orders={})
    functions.load(
        """INSERT INTO orders SELECT n, CASE WHEN n % 7 > 0 THEN repeat('é', n % 90) || md5(n::text) END
           FROM generate_series(7, 30000) n"""
    )
    for condition in ["true", "v IS NULL", f"v > '{'é' * 89}'"]:
        query = f"SELECT count(*), count(v), sum(id * length(v)) FROM {{}} WHERE {condition}"
        found = trino.sql(query.format(f"{functions.name}_curated.shop_orders"))
        assert found == functions.sql(query.format('(SELECT id, v COLLATE "C" FROM orders) AS t'))
