"""Pagila, the sample database by Devrim Gündüz. It is public data, so it lies outside the repository."""

import gzip
import os
from pathlib import Path

import pytest

from harness.machine import REPOSITORY

PAGILA = Path(os.environ.get("TIDEMARK_PAGILA", REPOSITORY.parent / "shared/data/pagila.sql.gz"))
pytestmark = pytest.mark.skipif(not PAGILA.exists(), reason="set TIDEMARK_PAGILA to a gzipped dump of Pagila")


@pytest.fixture
def tables(database):
    database.script(gzip.decompress(PAGILA.read_bytes()).decode())
    listing = "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') AND NOT relispartition"
    return [name for (name,) in database.sql(f"{listing} AND relnamespace = 'public'::regnamespace")]


def test_every_table_loads_by_cursor_and_then_only_its_changes(project, tables):
    cursors = {table: "payment_date" if table == "payment" else "last_update" for table in tables}
    project.define(**{table: {"cursor": [cursor]} for table, cursor in cursors.items()}, customer_list={})
    assert len(tables) == 15
    assert project.sync() == sum(
        project.database.sql(f"SELECT count(*) FROM {t}")[0][0] for t in [*tables, "customer_list"]
    )
    changes = """
        UPDATE film SET rental_rate = rental_rate + 1 WHERE film_id <= 6;
        UPDATE rental SET return_date = now() WHERE rental_id <= 4;
        INSERT INTO actor (first_name, last_name) VALUES ('NEW', 'ACTOR');
    """
    assert project.sync(changes) == 11
    written = project.files("raw", "curated", "manifests")
    assert project.sync() == 0
    assert project.files("raw", "curated", "manifests") == written
    for table in [*tables, "customer_list"]:
        project.assert_equal(table, table)


def test_init_writes_a_definition_that_checks_loads_and_verifies(project, tables):
    chosen = {
        table["name"].split(".")[1]: table["strategy"] for table in project.tables("init", project.database.url())
    }
    assert chosen == {table: "hash" if table == "payment" else "cursor" for table in tables}
    project.environment = {f"{project.database.name.upper()}_URL": project.database.url()}
    for command in ["check", "run", "verify"]:
        assert {table["status"] for table in project.tables(command)} == {"ok"}
