"""A definition whose source is a database server."""

from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow

from harness import mysql, postgres
from harness.command import Command, as_tuples


class Project(Command):
    def __init__(self, folder: Path, database: postgres.Database | mysql.Database) -> None:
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
        self.assert_holds(self.arrow(name), relation)

    def assert_holds(self, curated: pyarrow.Table, relation: str) -> None:
        expected = Counter(map(exactly, self.database.rows_as(relation, curated.schema)))
        found = Counter(map(exactly, as_tuples(curated)))
        missing, extra = list(expected - found), list(found - expected)
        assert not missing and not extra, f"{len(missing)} missing: {missing[:3]}\n{len(extra)} extra: {extra[:3]}"


def exactly(value: object) -> str:
    """Unlike equality, this tells 1.0 from 1.00 and matches NaN with itself."""
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(exactly, value))}]"
    return repr(value.isoformat() if isinstance(value, datetime) else value)
