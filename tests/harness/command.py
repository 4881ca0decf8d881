"""A definition and its lake, driven through the real command and read with PyIceberg."""

import json
import os
import re
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow
from pyiceberg.table import StaticTable

from harness.machine import BINARIES, ONE_ROOT

Json = dict[str, Any]


class Command:
    """Its source is `shop`, unless `source_name` is changed. Methods that take no table mean its only one."""

    def __init__(self, folder: Path, source: Json) -> None:
        self.config = folder / "tidemark.yaml"
        self.lake = folder / "lake"
        self.options: list[str] = []
        self.environment: dict[str, str] = {}
        self.reader_properties: dict[str, str] = {}
        self.source, self.source_name = source, "shop"
        self.top_level: Json = {}
        self.program: Path = BINARIES / "tidemark"

    def define(self, **tables: Json) -> None:
        sources = {self.source_name: {**self.source, "tables": tables}}
        self.config.write_text(json.dumps({**self.top_level, "sources": sources}, indent=2))

    def start(self, *arguments: object) -> subprocess.Popen[str]:
        command = [self.program, "-c", self.config, *self.options, *arguments]
        pipe, environment = subprocess.PIPE, os.environ | ONE_ROOT | self.environment
        parts, folder = [str(part) for part in command], self.config.parent
        return subprocess.Popen(parts, stdout=pipe, stderr=pipe, text=True, env=environment, cwd=folder)

    def text(self, *arguments: object, code: int = 0) -> tuple[str, str]:
        process = self.start(*arguments)
        try:
            stdout, stderr = process.communicate(timeout=300)
        finally:
            process.kill()
        assert process.returncode == code, f"{arguments} ended with {process.returncode}:\n{stdout}\n{stderr}"
        return stdout, stderr

    def peak_megabytes(self, *arguments: object, code: int = 0) -> float:
        """Not by `wait4`, whose figure starts at the size of the process that forked."""
        process, peak = self.start(*arguments), 0
        while process.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.02)
        assert process.returncode == code and peak > 0, process.communicate()
        return peak / 1024

    def tables(self, *arguments: object, code: int = 0) -> list[Json]:
        return list(json.loads(self.text("--json", *arguments, code=code)[0])["tables"])

    def one(self, *arguments: object, code: int = 0) -> Json:
        (table,) = self.tables(*arguments, code=code)
        return table

    def failure(self, *arguments: object) -> str:
        return str(self.one(*(arguments or ["run"]), code=1)["error"])

    def iceberg(self, name: str = "shop") -> StaticTable:
        return StaticTable.from_metadata(self.one("status", name)["metadata_location"], self.reader_properties)

    def arrow(self, name: str = "shop") -> pyarrow.Table:
        return self.iceberg(name).scan().to_arrow()

    def rows(self, name: str = "shop") -> list[tuple[Any, ...]]:
        return sorted(as_tuples(self.arrow(name)), key=lambda row: [(value is None, value) for value in row])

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


def as_tuples(table: pyarrow.Table) -> list[tuple[Any, ...]]:
    """Without Tidemark's own columns."""
    own = [name for name in table.column_names if name.startswith("_tm_")]
    return [tuple(row.values()) for row in table.drop_columns(own).to_pylist()]


def is_text(lake_type: pyarrow.DataType) -> bool:
    return bool(pyarrow.types.is_string(lake_type) or pyarrow.types.is_large_string(lake_type))
