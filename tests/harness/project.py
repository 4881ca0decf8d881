"""A definition whose source is a PostgreSQL database."""

from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow

from harness.command import Command, as_tuples
from harness.postgres import Database


class Project(Command):
    def __init__(self, folder: Path, database: Database) -> None:
        super().__init__(folder, {"url": database.url()})
        self.database = database

    def create(self, sql: str, **entry: Any) -> None:
        """Runs SQL that makes the table `t`, and defines it."""
        self.database.sql(sql)
        self.define(t=entry)

    def sync(self, sql: str = "") -> int:
        """Runs the SQL and then Tidemark, and returns how many rows that extracted."""
        if sql:
            self.database.sql(sql)
        return sum(table["rows_extracted"] for table in self.tables("run"))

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
