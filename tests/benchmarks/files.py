"""One large file, and many small ones."""

import sys
from pathlib import Path

import duckdb

from benchmarks.timing import check_parquet, compare, parquet_files, scratch, tidemark

ROWS = 12_000_000
ORDERS = f"""
    SELECT n AS id, hash(n) % 1000000 AS customer_id,
           ['new', 'paid', 'packed', 'shipped', 'returned'][1 + (hash(n + 1) % 5)::int] AS status,
           (hash(n + 2) % 10000000 / 100)::decimal(12,2) AS amount, hash(n + 3) % 1000 / 1000 AS discount,
           1 + hash(n + 4) % 20 AS quantity, hash(n + 5) % 4 = 0 AS gift, md5(n::text)::uuid AS reference,
           'buyer' || hash(n) % 1000000 || '@example.com' AS email,
           CASE WHEN n % 3 > 0 THEN 'leave at door, ' || left(md5((-n)::text), 8 + n % 24) END AS note,
           date '2024-01-01' + (n // 10000)::int AS order_date,
           timestamp '2024-01-01' + to_microseconds(n * 1000001) AS updated_at
    FROM range(1, {ROWS + 1}) AS numbers (n)
"""
SUMMARY = "SELECT count(*), sum(id), sum(amount::decimal(12,2)), sum(hash(note)), max(updated_at) FROM "


def load_large(binary: Path, inbox: Path) -> None:
    file = inbox / "orders.csv"
    duckdb.sql(f"COPY ({ORDERS}) TO '{file}'")
    expected = duckdb.sql(f"{SUMMARY} ({ORDERS})").fetchall()

    def with_duckdb(folder: Path) -> list[object]:
        sql = f"COPY (FROM read_csv('{file}')) TO '{folder}/orders.parquet' (COMPRESSION zstd)"
        return [sys.executable, "-c", "import sys, duckdb; duckdb.sql(sys.argv[1])", sql]

    source = {"files": str(inbox), "tables": {"orders": {}}}
    contenders = {
        "DuckDB": with_duckdb,
        "Tidemark, to the raw zone": lambda folder: tidemark(binary, folder, source, "--stop-after", "raw"),
        "Tidemark, and to Iceberg": lambda folder: tidemark(binary, folder, source),
    }
    compare(contenders, lambda folder: check_parquet(folder, SUMMARY, expected))


def load_small(binary: Path, inbox: Path, count: int) -> None:
    for number in range(count):
        rows = "".join(f"{number * 10 + row},shop {number},{row}.25\n" for row in range(10))
        (inbox / f"{number:06}.csv").write_text(f"id,shop,amount\n{rows}")

    def check(folder: Path) -> str:
        found = duckdb.sql(f"SELECT count(*), count(DISTINCT id) FROM read_parquet({parquet_files(folder)})").fetchall()
        assert found == [(count * 10, count * 10)]
        return f"snapshots: {len(list(folder.rglob('*.metadata.json')))}"

    source = {"files": str(inbox), "tables": {"sales": {"key": "id"}}}
    compare({f"{count} files of ten rows": lambda folder: tidemark(binary, folder, source)}, check)


def large_file(binary: Path) -> None:
    """A CSV file of 2 GB, beside DuckDB."""
    with scratch() as inbox:
        load_large(binary, inbox)


def small_files(binary: Path) -> None:
    """Files of ten rows each, to Iceberg."""
    for count in [2_500, 10_000, 40_000]:
        with scratch() as inbox:
            load_small(binary, inbox, count)
