"""Lakes that the release of format 1 left behind carry on under these binaries, locally and on the emulator."""

from contextlib import ExitStack

import pytest
from pyiceberg.table import StaticTable

from harness.released import FIRST, ROWS, SECOND, TABLES, Change, StackLake, local_lake

NAMES = [*TABLES, "prices"]
LATER = Change(
    """UPDATE orders SET total = 9, updated_at = now() WHERE id IN (2, 3); INSERT INTO orders VALUES (99, 1, now());
       UPDATE countries SET name = 'newer' WHERE code = 'c1'; DELETE FROM countries WHERE code IN ('c3', 'c30');
       INSERT INTO events VALUES (98, 'view'), (99, 'view');
       UPDATE customers SET city = 'Lyon', updated_at = now() WHERE id = 1""",
    {"0-sorts-first.csv": range(90, 94)},
)
LATER_ROWS = {"orders": 3, "countries": 3, "events": 2, "customers": 1, "prices": 4}


@pytest.fixture(params=["local", "stack"])
def released(request, tmp_path, database, emulator):
    """Takes a scenario, and the changes that its source had seen."""

    def unpack(scenario, *changes):
        if request.param == "local":
            lake = cleanup.enter_context(local_lake(tmp_path, database))
        else:
            lake = StackLake(tmp_path, database, emulator, scenario)
        lake.unpack(scenario)
        for change in changes:
            lake.change(change)
        return lake

    with ExitStack() as cleanup:
        yield unpack


def curated(lake):
    places = {table["name"].split(".")[1]: table["metadata_location"] for table in lake.tables("status")}
    tables = {name: StaticTable.from_metadata(place, lake.reader_properties) for name, place in places.items()}
    return {name: table.scan().to_arrow() for name, table in tables.items()}


def unordered(tables):
    return {name: sorted(table.to_pylist(), key=repr) for name, table in tables.items()}


def assert_equal(lake, cities):
    """`cities` is the history of the customer who moves. Returns the tables."""
    tables = curated(lake)
    for name in ["orders", "countries", "events"]:
        lake.assert_holds(tables[name], name)
    customers = tables["customers"].sort_by("_tm_valid_from")
    lake.assert_holds(customers.filter(customers["_tm_current"]).select(["id", "city", "updated_at"]), "customers")
    assert [row["city"] for row in customers.to_pylist() if row["id"] == 1] == cities
    assert len(customers) == ROWS - 1 + len(cities)
    assert sorted(tables["prices"]["id"].to_pylist()) == sorted(id for ids in lake.files_dropped.values() for id in ids)
    return tables


def test_a_lake_at_rest_loads_only_what_changes_and_rolls_back_to_a_released_run(released):
    lake = released("at-rest", FIRST, SECOND)
    history = lake.history()
    assert lake.load() == {}
    assert any(b'"contract":{"format":"csv"' in content for content in lake.contents().values())
    before = assert_equal(lake, ["Oslo", "Porto"])
    lake.change(LATER)
    assert lake.load() == LATER_ROWS
    assert_equal(lake, ["Oslo", "Porto", "Lyon"])

    lake.order("maintain")
    for name in NAMES:
        lake.order("rollback", name, history[name][-1]["run"])
    assert unordered(curated(lake)) == unordered(before)

    # Files that a rollback has undone are not loaded again by themselves.
    lake.files_dropped = FIRST.files | SECOND.files
    lake.load()
    assert_equal(lake, ["Oslo", "Porto", "Lyon"])


@pytest.mark.parametrize("released", ["local", pytest.param("stack", marks=pytest.mark.full)], indirect=True)
def test_a_first_load_goes_on_where_the_release_left_it(released):
    lake = released("mid-load", FIRST)
    done = {name: sum(run["rows_extracted"] for run in runs) for name, runs in lake.history().items()}
    assert all(0 < done[name] < ROWS for name in NAMES), done
    assert lake.load() == {name: ROWS - done[name] for name in NAMES}
    assert_equal(lake, ["Oslo"])
    lake.change(LATER)
    assert lake.load() == LATER_ROWS
    assert_equal(lake, ["Oslo", "Lyon"])
