"""`catalog` changes for tables that are loaded."""

from decimal import Decimal

import pytest

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')"
rest_only = pytest.mark.parametrize("catalog", ["rest"], indirect=True)


def actions(project):
    return [table["action"] for table in project.tables("plan")]


def in_order(table):
    return sorted(map(repr, table.scan().to_arrow().to_pylist()))


@pytest.mark.parametrize("catalog", ["rest", pytest.param("s3_tables", marks=pytest.mark.full)], indirect=True)
def test_tables_move_from_the_raw_zone_with_their_history_and_move_back(project_on, catalog):
    project = project_on("postgres", captures=True)
    tables = {name: {"table": "t", "strategy": "cdc", "write": name} for name in ["merge", "history", "changes"]}
    project.database.sql(TABLE)
    project.define(**tables)
    project.sync()
    project.sync("UPDATE t SET v = 'A' WHERE id = 1; DELETE FROM t WHERE id = 2")
    project.text("bookmark", "reset", "history", "--reload")
    project.sync()
    old = {name: in_order(project.iceberg(name)) for name in tables}
    old_files = {path: path.read_bytes() for path in project.files("curated")}

    catalog.serve(project)
    project.define(**tables)
    assert actions(project) == ["rebuild"] * 3 and catalog.namespace in project.text("plan")[0]
    assert project.sync() == 0 and actions(project) == ["none"] * 3
    assert {name: in_order(catalog.table(f"shop_{name}")) for name in tables} == old
    project.sync("INSERT INTO t VALUES (4, 'd')")
    assert "the lake's own catalog is unchanged" in project.one("erase", "merge", 9, "--yes")["warnings"][1]
    assert {path: path.read_bytes() for path in project.files("curated")} == old_files

    moved = {name: in_order(catalog.table(f"shop_{name}")) for name in tables}
    for top_level in [{}, {"catalog": catalog.entry}]:
        project.top_level = top_level
        project.define(**tables)
        assert actions(project) == ["rebuild"] * 3 and project.sync() == 0
        assert {name: in_order(project.iceberg(name)) for name in tables} == moved


@rest_only
def test_with_no_raw_zone_a_mirror_moves_from_its_source_and_the_others_stop(project_on, catalog):
    project = project_on("postgres", captures=True)
    project.source["retain"] = {"raw": "0s"}
    project.database.sql(TABLE)
    tables = {
        "mirror": {"table": "t", "strategy": "cdc"},
        "archive": {"table": "t", "cursor": "id", "write": "append"},
        "past": {"table": "t", "strategy": "cdc", "write": "history"},
    }
    project.define(**tables)
    project.sync()
    project.sync("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, 'd')")
    project.text("maintain")

    catalog.serve(project)
    project.define(**tables)
    assert [table["action"] for table in project.tables("plan")] == ["reread", "stop", "stop"]
    mirror, archive, past = project.tables("run", code=1)
    assert mirror["status"] == "ok" and "Change `catalog` back" in archive["error"] and "history" in past["error"]
    project.assert_holds(catalog.table("shop_mirror").scan().to_arrow(), "t")
    assert "expired" in project.text("rebuild", "past", code=1)[1]
    project.database.sql("UPDATE t SET v = 'A' WHERE id = 1")
    project.text("run", "mirror")
    project.database.sql("UPDATE t SET v = 'C' WHERE id = 3")
    project.text("run", "mirror")
    project.text("maintain", "mirror")

    project.top_level = {}
    project.define(**tables)
    project.sync("INSERT INTO t VALUES (5, 'e')")
    project.assert_equal("t", "mirror")
    assert [row[0] for row in project.rows("archive")] == [1, 2, 3, 4, 5]
    assert "".join(row[1] for row in project.rows("past")) == "AabCcde"


@rest_only
def test_a_table_that_cannot_move_keeps_its_values_and_its_guard(project_on, catalog):
    project = project_on("postgres", captures=True)
    table = "CREATE TABLE t (id int PRIMARY KEY, v numeric(4,1)); INSERT INTO t SELECT generate_series(1, 1200), 1.5"
    entry = {"strategy": "cdc", "write": "history", "retain": {"raw": "0s"}}
    project.create(table, **entry)
    project.sync()
    project.text("maintain")
    catalog.serve(project)
    project.define(t=entry)
    project.database.sql("ALTER TABLE t ALTER v TYPE int")
    project.failure()
    project.database.sql("DELETE FROM t WHERE id > 1")
    assert "cannot be weighed" in project.failure()

    project.top_level = {}
    project.define(t=entry)
    project.text("run", "t", "--allow-deletes")
    assert sum(Decimal("1.5") in row for row in project.rows()) == 1200


@rest_only
def test_a_catalog_that_has_only_a_new_address_keeps_its_tables(project, catalog):
    catalog.serve(project)
    project.create(TABLE)
    project.sync()
    project.top_level["catalog"]["rest"] = catalog.entry["rest"].replace("127.0.0.1", "localhost")
    project.define(t={})
    assert actions(project) == ["none"]
    project.sync("INSERT INTO t VALUES (4, 'd')")
    assert len(catalog.table().metadata.snapshots) == 2 and len(project.one("erase", "t", 9, "--yes")["warnings"]) == 1
