"""A definition and its lake, driven through the real command and read with PyIceberg."""

import json
import os
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow
from pyiceberg.table import StaticTable

from harness.machine import BINARIES
from harness.postgres import Database

Json = dict[str, Any]


class Project:
    """Its source is `shop`. Methods that take no table mean its only one."""

    def __init__(self, folder: Path, database: Database) -> None:
        self.database = database
        self.config = folder / "tidemark.yaml"
        self.lake = folder / "lake"
        self.options: list[str] = []
        self.environment: dict[str, str] = {}
        self.reader_properties: dict[str, str] = {}
        self.source: Json = {"url": database.url()}

    def define(self, **tables: Json) -> None:
        self.config.write_text(json.dumps({"sources": {"shop": {**self.source, "tables": tables}}}, indent=2))

    def create(self, sql: str, **entry: Any) -> None:
        """Runs SQL that makes the table `t`, and defines it."""
        self.database.sql(sql)
        self.define(t=entry)

    def start(self, *arguments: object) -> subprocess.Popen[str]:
        command = [BINARIES / "tidemark", "-c", self.config, *self.options, *arguments]
        pipe, environment = subprocess.PIPE, os.environ | self.environment
        return subprocess.Popen([str(part) for part in command], stdout=pipe, stderr=pipe, text=True, env=environment)

    def text(self, *arguments: object, code: int = 0) -> tuple[str, str]:
        process = self.start(*arguments)
        try:
            stdout, stderr = process.communicate(timeout=300)
        finally:
            process.kill()
        assert process.returncode == code, f"{arguments} ended with {process.returncode}:\n{stdout}\n{stderr}"
        return stdout, stderr

    def tables(self, *arguments: object, code: int = 0) -> list[Json]:
        return list(json.loads(self.text("--json", *arguments, code=code)[0])["tables"])

    def one(self, *arguments: object, code: int = 0) -> Json:
        (table,) = self.tables(*arguments, code=code)
        return table

    def sync(self, sql: str = "") -> int:
        """Runs the SQL and then Tidemark, and returns how many rows that extracted."""
        if sql:
            self.database.sql(sql)
        return sum(table["rows_extracted"] for table in self.tables("run"))

    def failure(self, *arguments: object) -> str:
        return str(self.one(*(arguments or ["run"]), code=1)["error"])

    def iceberg(self, name: str = "shop") -> StaticTable:
        return StaticTable.from_metadata(self.one("status", name)["metadata_location"], self.reader_properties)

    def arrow(self, name: str = "shop") -> pyarrow.Table:
        return self.iceberg(name).scan().to_arrow()

    def rows(self, name: str = "shop") -> list[tuple[Any, ...]]:
        return sorted(as_tuples(self.arrow(name)), key=lambda row: [(value is None, value) for value in row])

    def assert_equal(self, relation: str = "t", name: str = "shop") -> None:
        """The oracle is PostgreSQL itself: its own text where the lake has text, and its driver's values elsewhere."""
        curated = self.arrow(name)
        described = self.database.admin.execute(f"SELECT * FROM {relation} LIMIT 0").description or []
        pairs = zip(described, curated.schema, strict=True)
        columns = ", ".join(expression(column.name, column.type_display, field.type) for column, field in pairs)
        expected = Counter(map(exactly, self.database.sql(f"SELECT {columns} FROM {relation}")))
        found = Counter(map(exactly, as_tuples(curated)))
        missing, extra = list(expected - found), list(found - expected)
        assert not missing and not extra, f"{len(missing)} missing: {missing[:3]}\n{len(extra)} extra: {extra[:3]}"

    def state_sql(self, sql: str, *parameters: object) -> list[Any]:
        """Runs SQL on the local state store, as damage or a restore would."""
        with closing(sqlite3.connect(self.lake / ".tidemark/state.db", isolation_level=None)) as connection:
            return connection.execute(sql, parameters).fetchall()

    def edit_state(self, **progress: object) -> None:
        for field, value in progress.items():
            self.state_sql(
                "UPDATE records SET body = json_set(body, ?, ?) WHERE key = 'state'", f"$.progress.{field}", value
            )

    def files(self, *zones: str) -> set[Path]:
        return {path for zone in zones for path in (self.lake / zone).rglob("*") if path.is_file()}


def exactly(row: tuple[Any, ...]) -> str:
    """Unlike equality, this tells 1.0 from 1.00 and matches NaN with itself."""
    return repr([value.isoformat() if isinstance(value, datetime) else value for value in row])


def is_text(lake_type: pyarrow.DataType) -> bool:
    return bool(pyarrow.types.is_string(lake_type) or pyarrow.types.is_large_string(lake_type))


def expression(name: str, source_type: str, lake_type: pyarrow.DataType) -> str:
    quoted = '"' + name.replace('"', '""') + '"'
    if source_type.startswith("bpchar"):
        return quoted
    if is_text(lake_type):
        return f"{quoted}::text"
    if pyarrow.types.is_float32(lake_type):
        return f"{quoted}::float8"
    return f"{quoted}::text[]" if is_text(getattr(lake_type, "value_type", lake_type)) else quoted


def as_tuples(table: pyarrow.Table) -> list[tuple[Any, ...]]:
    return [tuple(row.values()) for row in table.to_pylist()]
