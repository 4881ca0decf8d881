"""A table of orders in PostgreSQL: its first load, and merges into it."""

import json
import os
import re
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
from pyiceberg.table import StaticTable

from benchmarks.timing import ROUNDS, check_parquet, compare, measure, report, scratch, tidemark
from harness.command import Json
from harness.machine import call
from harness.postgres import Cluster, Database

ROWS = 5_000_000
SELECTION = """
    SELECT n::bigint AS id, abs(hashint8(n)) % 1000000 AS customer_id,
           (ARRAY['new', 'paid', 'packed', 'shipped', 'returned'])[1 + abs(hashint8(n + 1)) % 5] AS status,
           (abs(hashint8(n + 2)) % 10000000 / 100.0)::numeric(12,2) AS amount,
           abs(hashint8(n + 3)) % 1000 / 1000.0::float8 AS discount,
           (1 + abs(hashint8(n + 4)) % 20)::smallint AS quantity,
           hashint8(n + 5) % 4 = 0 AS gift, md5(n::text)::uuid AS reference,
           'buyer' || abs(hashint8(n)) % 1000000 || '@example.com' AS email,
           CASE WHEN n % 3 > 0 THEN 'leave at door ' || left(md5((-n)::text), 8 + n % 24) END AS note,
           date '2024-01-01' + n / 10000 AS order_date,
           timestamptz '2024-01-01 00:00Z' + n * interval '1.000001 second' AS updated_at"""
SUMMARY = "SELECT count(*), sum(quantity) FROM"
DUCKDB = """import duckdb, duckdb_extensions
duckdb_extensions.import_extension("postgres_scanner")
duckdb.sql(f'''LOAD postgres_scanner; SET preserve_insertion_order = false; ATTACH '{url}' AS source (TYPE postgres);
              COPY source.orders TO '{folder}/orders.parquet' (COMPRESSION zstd)''')"""
DELTA_RS = """import connectorx, deltalake
columns = "id, customer_id, status, amount, discount, quantity::int, gift, reference::text, email, note, order_date"
query = f"SELECT {columns}, updated_at FROM orders WHERE updated_at >= '{since or '-infinity'}'"
rows = connectorx.read_sql(url, query, return_type="arrow")
if since:
    merge = deltalake.DeltaTable(folder).merge(rows, "old.id = new.id", source_alias="new", target_alias="old")
    merge.when_matched_update_all().when_not_matched_insert_all().execute()
else:
    deltalake.write_deltalake(folder, rows)"""


class Orders:
    """The table, and a lake that follows it."""

    def __init__(self, database: Database, binary: Path, folder: Path) -> None:
        self.database, self.binary, self.folder = database, binary, folder
        self.source: Json = {"url": database.url(), "tables": {"orders": {"cursor": ["updated_at", "id"]}}}
        self.run = tidemark(binary, folder, self.source)

    def peer(self, script: str, folder: Path, since: str = "") -> list[object]:
        return [sys.executable, "-c", f"url, folder, since = {(self.database.url(), str(folder), since)}\n{script}"]

    def to_raw(self, folder: Path) -> list[object]:
        return tidemark(self.binary, folder, self.source, "--stop-after", "raw")

    def change(self, condition: str) -> str:
        """Returns when."""
        ((now,),) = self.database.sql("SELECT now()::text")
        self.database.sql(
            f"UPDATE orders SET quantity = quantity + 1, updated_at = clock_timestamp() WHERE {condition}"
        )
        return str(now)

    def check_files(self, folder: Path) -> str:
        return check_parquet(folder, SUMMARY, self.database.sql(f"{SUMMARY} orders"))

    def check_curated(self) -> str:
        metadata = max(self.folder.rglob("*.metadata.json"), key=os.path.getmtime)
        table = StaticTable.from_metadata(str(metadata))
        found = table.scan(selected_fields=("quantity",)).to_arrow()
        assert duckdb.from_arrow(found).query("t", f"{SUMMARY} t").fetchall() == self.database.sql(f"{SUMMARY} orders")
        return f"{table.inspect.files().num_rows} live files, {metadata.stat().st_size / 1e3:.0f} kB of metadata"


@contextmanager
def orders_of(rows: int, binary: Path) -> Iterator[Orders]:
    cluster = Cluster()
    try:
        database = Database(cluster)
        database.sql(f"CREATE UNLOGGED TABLE orders AS {SELECTION} FROM generate_series(1, {rows}) n")
        database.sql("ALTER TABLE orders ADD PRIMARY KEY (id), ALTER updated_at SET NOT NULL")
        database.sql("CREATE INDEX ON orders (updated_at, id)")
        database.sql("VACUUM (FREEZE, ANALYZE) orders")
        with scratch() as folder:
            yield Orders(database, binary, folder)
    finally:
        cluster.remove()


def first_load(binary: Path) -> None:
    """5 million rows to zstd Parquet, beside DuckDB."""
    with orders_of(ROWS, binary) as orders:
        compare({"DuckDB": lambda folder: orders.peer(DUCKDB, folder), "Tidemark": orders.to_raw}, orders.check_files)


def merge(binary: Path) -> None:
    """A scattered 1% of 5 million rows is read and merged, beside delta-rs."""
    with orders_of(ROWS, binary) as orders, scratch() as delta:
        call(*orders.peer(DELTA_RS, delta))
        report("Tidemark, loading to Iceberg", [measure(orders.run)])
        theirs, ours = [], []
        for turn in range(ROUNDS):
            since = orders.change(f"id % 100 = {turn}")
            theirs.append(measure(orders.peer(DELTA_RS, delta, since)))
            ours.append(measure(orders.run))
        report("delta-rs", theirs)
        report("Tidemark", ours, orders.check_curated())


def reconcile(binary: Path) -> None:
    """A reconcile of 5 million equal rows beside their first load, and changes that must start none."""
    with orders_of(ROWS, binary) as orders:
        loads, reconciles = [], []
        call(*orders.run)
        for turn in range(ROUNDS):
            with scratch() as folder:
                loads.append(measure(orders.to_raw(folder)))
            files = set(orders.folder.rglob("*.parquet"))
            # Another collation is doubt, and changes no value.
            orders.database.sql(f'ALTER TABLE orders ALTER note TYPE text COLLATE "{["C", "POSIX"][turn % 2]}"')
            reconciles.append(measure(orders.run))
            (status,) = json.loads(call(*orders.run[:-1], "--json", "status"))["tables"]
            assert status["reconciled"]["finished_at"] == status["verified_at"] and status["batches_waiting"] == 0
            assert status["reconciled"]["run"] > 2 * turn and set(orders.folder.rglob("*.parquet")) == files
        report("First load to the raw zone", loads)
        report("Reconcile", reconciles, "no data file written")
        harmless = ["CREATE INDEX ON orders (status)", "GRANT SELECT (note) ON orders TO PUBLIC"]
        for statement in [*harmless, "COMMENT ON TABLE orders IS 'orders'", "VACUUM FULL orders"]:
            orders.database.sql(statement)
            assert not json.loads(call(*orders.run, "--json"))["tables"][0]["doubts"], statement
        print("An index, a grant, a comment and VACUUM FULL started none.")
        print(f"An idle run sends {idle_queries(orders)} requests to the server.")


def idle_queries(orders: Orders) -> int:
    log = orders.database.cluster.folder / "log"
    orders.database.sql("ALTER ROLE reader SET log_statement = 'all'")
    start = log.stat().st_size
    call(*orders.run)
    return len(re.findall(rb"LOG:  (statement|execute)", log.read_bytes()[start:]))


def compaction(binary: Path) -> None:
    """100 such merges, which change every row once, with the compaction that they cause."""
    with orders_of(ROWS, binary) as orders:
        # These runs are seconds apart, so the usual minute would have each read a dozen earlier changes again.
        orders.source["tables"]["orders"]["lookback"] = "1 second"
        orders.run = tidemark(binary, orders.folder, orders.source)
        call(*orders.run)
        figures = []
        for turn in range(100):
            orders.change(f"id IN (SELECT generate_series({turn}, {ROWS}, 100))")
            figures.append(measure(orders.run))
        report("Mean", figures, orders.check_curated(), statistics.mean)
        report("Highest", figures, average=max)


def tenfold(binary: Path) -> None:
    """A first load, and a merge of the latest 1,000 rows, at 5 and at 50 million rows."""
    for rows in [ROWS, ROWS * 10]:
        with orders_of(rows, binary) as orders:
            compare({f"Load of {rows}": orders.to_raw}, orders.check_files)
            call(*orders.run)
            figures = [measure(orders.run) for _ in range(9) if orders.change(f"id > {rows - 1000}")]
            report(f"Merge into {rows}", figures, orders.check_curated())


def small_runs(binary: Path) -> None:
    """1,000 runs that each change ten scattered rows of 100,000."""
    with orders_of(100_000, binary) as orders:
        call(*orders.run)
        for first in range(0, 1000, 100):
            turns = range(first, first + 100)
            figures = [measure(orders.run) for turn in turns if orders.change(f"id % 10000 = {turn}")]
            report(f"Mean of runs to {first + 100}", figures, orders.check_curated(), statistics.mean)
