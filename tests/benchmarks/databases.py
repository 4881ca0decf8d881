"""MySQL's first load, and PostgreSQL's log."""

import shutil
import sys
from pathlib import Path

import duckdb

from benchmarks.timing import check_parquet, compare, parquet_files, tidemark
from harness import mysql, postgres
from harness.machine import call

ROWS = 5_000_000
CHANGES = 2_000_000
COLUMNS = """id bigint PRIMARY KEY, customer_id bigint, status varchar(9), amount decimal(12,2),
    discount double precision, quantity smallint, gift smallint, reference char(32), email varchar(40), note text,
    order_date date, updated_at timestamp(6) NOT NULL"""
MYSQL_ROWS = f"""
    SELECT n, CRC32(n) % 1000000, ELT(1 + CRC32(n + 1) % 5, 'new', 'paid', 'packed', 'shipped', 'returned'),
           CRC32(n + 2) % 10000000 / 100, CRC32(n + 3) % 1000 / 1000, 1 + CRC32(n + 4) % 20, CRC32(n + 5) % 4 = 0,
           LEFT(SHA2(n, 256), 32), CONCAT('buyer', CRC32(n) % 1000000, '@example.com'),
           IF(n % 3 > 0, CONCAT('leave at door ', LEFT(SHA2(-n, 256), 8 + n % 24)), NULL),
           DATE '2024-01-01' + INTERVAL n DIV 10000 DAY,
           TIMESTAMP '2024-01-01 00:00:00' + INTERVAL n * 1000001 MICROSECOND
    FROM (WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {ROWS}) TABLE s) AS numbers"""
POSTGRES_ROWS = """
    SELECT n, abs(hashint8(n)) % 1000000, (ARRAY['new', 'paid', 'packed', 'shipped', 'returned'])[1 + n % 5],
           abs(hashint8(n + 2)) % 10000000 / 100.0, abs(hashint8(n + 3)) % 1000 / 1000.0, 1 + n % 20, n % 2,
           md5(n::text), 'buyer' || abs(hashint8(n)) % 1000000 || '@example.com',
           CASE WHEN n % 3 > 0 THEN 'leave at door ' || left(md5((-n)::text), 8 + n % 24) END,
           date '2024-01-01' + n / 10000, timestamp '2024-01-01' + n * interval '1.000001 second'"""
PEERS = {
    "ConnectorX": """import connectorx, pyarrow.parquet
rows = connectorx.read_sql(url, "SELECT * FROM orders", return_type="arrow", partition_on="id", partition_num=2)
pyarrow.parquet.write_table(rows, file, compression="zstd")""",
    "apitap": 'import apitap; apitap.read(url, table="orders").to_parquet(file)',
}
SUMMARY = "SELECT count(*), sum(id), sum(length(note)) FROM"


def first_load(binary: Path, server: mysql.Server) -> None:
    database = mysql.Database(server)
    database.sql(f"""SET sql_log_bin = 0, cte_max_recursion_depth = {ROWS}; CREATE TABLE orders ({COLUMNS});
                     INSERT INTO orders {MYSQL_ROWS}; CREATE INDEX changed ON orders (updated_at, id)""")
    expected = database.sql(f"{SUMMARY} orders")

    def peer(name: str, folder: Path) -> list[object]:
        return [sys.executable, "-c", f"url, file = '{database.url()}', '{folder}/orders.parquet'\n{PEERS[name]}"]

    source = {"url": database.url(), "tables": {"orders": {"cursor": ["updated_at", "id"]}}}
    contenders = {
        "Tidemark": lambda folder: tidemark(binary, folder, source, "--stop-after", "raw"),
        "ConnectorX": lambda folder: peer("ConnectorX", folder),
        "apitap": lambda folder: peer("apitap", folder),
    }
    compare(contenders, lambda folder: check_parquet(folder, SUMMARY, expected))


def read_log(binary: Path, cluster: postgres.Cluster, scratch: Path) -> None:
    """Each round gets a copy of the slot, and of the lake, as they were before the changes."""
    database = postgres.Database(cluster)
    database.allow_capture()
    database.sql(f"CREATE TABLE orders ({COLUMNS})")
    source = {"url": database.url(), "tables": {"orders": {"strategy": "cdc"}}}
    (working := scratch / "working").mkdir()
    run = tidemark(binary, working, source, "--stop-after", "raw")
    call(*run)
    shutil.copytree(working, scratch / "before")
    ((slot,),) = database.sql("SELECT slot_name FROM pg_replication_slots")
    database.sql(f"SELECT pg_copy_logical_replication_slot('{slot}', 'before')")
    for first in range(0, CHANGES // 2, 100):
        database.sql(f"""INSERT INTO orders {POSTGRES_ROWS} FROM generate_series({first}, {first + 99}) n;
                         UPDATE orders SET status = 'paid' WHERE id BETWEEN {first} AND {first + 79};
                         DELETE FROM orders WHERE id BETWEEN {first + 80} AND {first + 99}""")
    ((end,),) = database.sql("SELECT pg_current_wal_lsn()::text")

    def rewound(command: list[object]) -> list[object]:
        shutil.rmtree(working)
        shutil.copytree(scratch / "before", working)
        database.sql(f"SELECT pg_drop_replication_slot('{slot}')")
        database.sql(f"SELECT pg_copy_logical_replication_slot('before', '{slot}')")
        return command

    def drain(folder: Path) -> list[object]:
        options = ["-o", "proto_version=1", "-o", f"publication_names={slot}", "--fsync-interval=0", "--no-loop"]
        place = ["--dbname", database.url(), "--slot", slot, "--endpos", end, "--file", folder / "drained"]
        return rewound([postgres.program("pg_recvlogical"), "--start", *place, *options])

    def check(folder: Path) -> str:
        if (folder / "drained").exists():
            return f"{(folder / 'drained').stat().st_size / 1e6:.0f} MB of messages"
        found = duckdb.sql(f"SELECT count(*), count_if(_tm_deleted) FROM read_parquet({parquet_files(working)})")
        assert found.fetchall() == [(CHANGES, CHANGES // 10)]
        return "every change"

    compare({"pg_recvlogical": drain, "Tidemark": lambda _: rewound(run)}, check)


def mysql_load(binary: Path) -> None:
    """5 million rows from MySQL to zstd Parquet, beside ConnectorX and apitap."""
    server = mysql.Server("mysql", settings=("--innodb-buffer-pool-size=3G", "--innodb-redo-log-capacity=2G"))
    try:
        first_load(binary, server)
    finally:
        server.remove()


def log(binary: Path) -> None:
    """2 million changes in PostgreSQL's log, 200 to a transaction, beside pg_recvlogical."""
    cluster = postgres.Cluster()
    try:
        read_log(binary, cluster, cluster.folder)
    finally:
        cluster.remove()
