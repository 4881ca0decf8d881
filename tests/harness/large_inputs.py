"""Inputs within the stated limits whose shape, and not their size, could take much memory or time.

Each takes a size, which is 1 in the tests, and yields whenever `tidemark run` is to follow. It then checks the result.
"""

import json
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from harness.command import Command
from harness.inbox import Inbox
from harness.machine import wait_for
from harness.project import Project

Runs = Iterator[None]
MEGABYTE = 1_000_000


def lengths(command: Command, column: str) -> list[int]:
    """Of the curated table's values, read a few at a time."""
    paths = [task.file.file_path.removeprefix("file://") for task in command.iceberg().scan().plan_files()]
    batches = (rows for path in paths for rows in pyarrow.parquet.ParquetFile(path).iter_batches(8, columns=[column]))
    return [length for rows in batches for length in pyarrow.compute.binary_length(rows[0]).to_pylist()]


def total(command: Command, column: str) -> tuple[int, int]:
    values = command.iceberg().scan(selected_fields=(column,)).to_arrow()[column]
    return len(values), pyarrow.compute.sum(values).as_py()


def huge_transaction(project: Project, size: float) -> Runs:
    """One transaction of 200 rows of 20 MB, read from the log."""
    rows = int(200 * size)
    text = "text" if project.source["url"].startswith("postgres") else "longtext"
    project.create(f"CREATE TABLE t (id int PRIMARY KEY, v {text})", strategy="cdc")
    project.sync()
    numbers = " UNION ALL ".join(f"SELECT {number} AS n" for number in range(rows))
    project.database.sql(f"INSERT INTO t SELECT n, repeat('0123456789', {2 * MEGABYTE}) FROM ({numbers}) AS numbers")
    yield
    assert lengths(project, "v") == [20 * MEGABYTE] * rows


def wide_table(project: Project, size: float) -> Runs:
    """1,500 columns, loaded and then merged."""
    rows = int(20_000 * size)
    columns = ", ".join(f"(n * {2 * column + 1} % 1000003)::int AS c{column}" for column in range(1_499))
    project.create(f"CREATE TABLE t AS SELECT n AS id, {columns} FROM generate_series(1::bigint, {rows}) n", key="id")
    yield
    project.database.sql("UPDATE t SET c1498 = 0 WHERE id % 3 = 0")
    yield
    assert [total(project, "c1498")] == project.database.sql("SELECT count(*), sum(c1498) FROM t")


def scattered_days(project: Project, size: float) -> Runs:
    """A first load into 1,000 daily partitions, whose rows are scattered over the keys."""
    project.create(
        f"""CREATE TABLE t AS SELECT n AS id, date '2020-01-01' + n % 1000 * 7919 % 1000 AS d,
                   repeat(md5(n::text), 8) AS v
            FROM generate_series(1, {int(MEGABYTE * size)}) n; ALTER TABLE t ADD PRIMARY KEY (id)""",
        cursor="id",
        partition_by="day(d)",
    )
    yield
    assert len(project.files("curated/shop/t/data")) <= 1_100
    assert [total(project, "id")] == project.database.sql("SELECT count(*), sum(id) FROM t")


def rows_scanned(project: Project) -> int:
    """So far, by the server, in the table and its indexes."""
    # A session adds to the statistics as it ends.
    sessions = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'tidemark' AND datname = current_database()"
    wait_for("the sessions to end", lambda: not project.database.sql(sessions))
    ((rows,),) = project.database.sql(
        """SELECT seq_tup_read + coalesce((SELECT sum(idx_tup_read) FROM pg_stat_user_indexes), 0)
           FROM pg_stat_user_tables WHERE relname = 't'"""
    )
    return int(rows)


def ties(project: Project, size: float, index: str) -> Runs:
    """One statement gives 3 million rows the same cursor value."""
    rows = int(3 * MEGABYTE * size)
    project.create(
        f"CREATE TABLE t (id int PRIMARY KEY, at timestamptz NOT NULL); CREATE INDEX ON t ({index})", cursor="at"
    )
    project.sync()
    project.database.sql(f"INSERT INTO t SELECT generate_series(1, {rows}), now(); ANALYZE t")
    yield
    yield
    assert rows_scanned(project) < 5 * rows
    assert [total(project, "id")] == project.database.sql("SELECT count(*), sum(id) FROM t")


def no_key(project: Project, size: float) -> Runs:
    """3 million rows under `strategy: hash`, with no key."""
    rows = int(3 * MEGABYTE * size)
    project.create(f"CREATE TABLE t AS SELECT n / 2 AS a FROM generate_series(1, {rows}) n", strategy="hash")
    yield
    project.database.sql("UPDATE t SET a = -a WHERE a % 1000 = 0")
    yield
    assert rows_scanned(project) < 5 * rows
    assert [total(project, "a")] == project.database.sql("SELECT count(*), sum(a) FROM t")


def skewed_parquet(inbox: Inbox, size: float, **options: Any) -> Runs:
    """200,000 short values and then 1,000 of 1 MB, in one row group."""
    short, long = int(200_000 * size), int(1_000 * size)
    few = pyarrow.array(["short", "x" * MEGABYTE], pyarrow.large_string())
    values = pyarrow.DictionaryArray.from_arrays([0] * short + [1] * long, few)
    table = pyarrow.table({"v": values if options.get("use_dictionary") else values.dictionary_decode()})
    pyarrow.parquet.write_table(
        table, inbox.folder / "a.parquet", row_group_size=len(table), compression="zstd", write_batch_size=4, **options
    )
    del table
    yield
    assert sorted(lengths(inbox, "v")) == [5] * short + [MEGABYTE] * long


def wide_file(inbox: Inbox, size: float, extension: str) -> Runs:
    """2,000 columns of numbers and text."""
    rows, chance = int(5_000 * size), random.Random(0)
    names = [f"c{column}" for column in range(2_000)]
    pool = [chance.getrandbits(30) for _ in range(rows + len(names))]
    texts = [f"t{number}" for number in pool]
    columns = {name: (texts if at % 2 else pool)[at : at + rows] for at, name in enumerate(names)}
    path = inbox.folder / f"a.{extension}"
    if extension == "parquet":
        pyarrow.parquet.write_table(pyarrow.table(columns), path)
    else:
        with path.open("w") as file:
            file.write(",".join(names) + "\n" if extension == "csv" else "")
            for row in zip(*columns.values(), strict=True):
                line = ",".join(map(str, row)) if extension == "csv" else json.dumps(dict(zip(names, row, strict=True)))
                file.write(line + "\n")
    yield
    assert total(inbox, "c1998") == (rows, sum(pool[1998 : 1998 + rows]))


def nested_expression(inbox: Inbox, size: float, level: str) -> Runs:
    """An expression two dozen deep."""
    rows, expression = int(100_000 * size), "a"
    for _ in range(24):
        expression = level.format(expression)
    inbox.define(t={"transform": {"derive": {"b": expression}}})
    inbox.drop("a.csv", "id,a\n" + "".join(f"{row},{1 if row % 2 else ''}\n" for row in range(rows)))
    yield
    assert total(inbox, "b") == (rows, rows // 2)


# With the engine that each needs.
OF_DATABASES: dict[str, tuple[str, Callable[[Project, float], Runs]]] = {
    "huge-transaction": ("postgres", huge_transaction),
    "huge-transaction-mysql": ("mysql", huge_transaction),
    "wide-table": ("postgres", wide_table),
    "scattered-days": ("postgres", scattered_days),
    "ties": ("postgres", partial(ties, index="at")),
    "ties-indexed-with-key": ("postgres", partial(ties, index="at, id")),
    "no-key": ("postgres", no_key),
}
OF_FILES: dict[str, Callable[[Inbox, float], Runs]] = {
    "skewed-dictionary": partial(skewed_parquet, use_dictionary=True, dictionary_pagesize_limit=8 * MEGABYTE),
    "skewed-plain": partial(skewed_parquet, use_dictionary=False),
    "skewed-prefixes": partial(skewed_parquet, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"),
    **{f"wide-{extension}": partial(wide_file, extension=extension) for extension in ["csv", "jsonl", "parquet"]},
    "nested-coalesce": partial(nested_expression, level="coalesce({}, 0)"),
    "nested-nvl": partial(nested_expression, level="nvl({}, 0)"),
    "nested-case": partial(nested_expression, level="CASE WHEN id % 2 = 1 THEN {} ELSE 0 END"),
    "nested-nullif": partial(nested_expression, level="nullif({}, 7)"),
}
