"""Other engines' view of a lake."""

import io
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import duckdb_extensions
import pyarrow.parquet
from pyiceberg.avro.file import AvroFile
from pyiceberg.io.pyarrow import PyArrowFileIO

from harness.command import Command, as_tuples


@cache
def duckdb_with_iceberg() -> duckdb.DuckDBPyConnection:
    for extension in ["avro", "iceberg"]:
        duckdb_extensions.import_extension(extension)
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.sql("SET enable_external_file_cache = false; LOAD avro; LOAD iceberg")
    return connection


def duckdb_query(command: Command, sql: str, name: str = "shop") -> list[Any]:
    """`t` is the curated table."""
    with duckdb_with_iceberg().cursor() as connection:
        connection.sql(f"CREATE TEMP VIEW t AS FROM iceberg_scan('{command.iceberg(name).metadata_location}')")
        return connection.sql(sql).fetchall()


def select(command: Command, columns: str, condition: str = "true") -> list[Any]:
    """The rows in order, on which PyIceberg and DuckDB must agree."""
    names = columns.split(", ")
    found = command.iceberg().scan(condition, selected_fields=tuple(names)).to_arrow().select(names)
    rows = sorted((tuple(row.values()) for row in found.to_pylist()), key=repr)
    assert rows == sorted(duckdb_query(command, f"SELECT {columns} FROM t WHERE {condition}"), key=repr)
    return rows


def parquet_rows(url: str) -> list[Any]:
    return as_tuples(pyarrow.parquet.read_table(url.removeprefix("file://")))


def decoded(lake: Path) -> Iterator[tuple[Path, str]]:
    """Each object as text, with whatever its footer, its manifests' bounds or its records hold."""
    for path in (path for path in lake.rglob("*") if path.is_file()):
        content = path.read_bytes()
        yield path, content.decode(errors="replace")
        if path.suffix == ".parquet":
            file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
            yield path, json.dumps([file.read().to_pylist(), file.metadata.to_dict()], default=repr)
        elif path.suffix == ".avro":
            with AvroFile[Any](PyArrowFileIO().new_input(str(path))) as records:
                yield path, repr(list(records))


def holders(lake: Path, value: str) -> set[str]:
    return {str(path.relative_to(lake)) for path, text in decoded(lake) if value in text}
