"""A window is read once unless it proves large, and a file unless its first rows have misled."""

import re

import pytest

# More than is held in memory, and more than one block.
ROWS = 1_500
PADDING = "x" * 1_000


def large_csv(first, last_value):
    rows = [f"{first + row},{row},{PADDING}\n" for row in range(ROWS - 1)]
    return "id,v,note\n" + "".join(rows) + f"{first + ROWS - 1},{last_value},end\n"


def raw_names(inbox):
    return sorted(path.name for path in inbox.files("raw"))


def test_a_small_window_is_not_sized_before_it_is_read(project):
    project.create("CREATE TABLE t (id int PRIMARY KEY, at timestamptz); INSERT INTO t VALUES (1, now())", cursor="at")
    project.sync()
    log = project.database.cluster.folder / "log"
    project.database.sql(f"ALTER ROLE reader IN DATABASE {project.database.name} SET log_statement = 'all'")
    start = log.stat().st_size
    assert project.sync("INSERT INTO t VALUES (2, now())") == 1
    statements = log.read_bytes()[start:].decode()
    assert statements.count("COPY (") == 1 and not re.search(r"OFFSET [1-9]", statements)


def test_an_erased_row_counts_towards_a_window_being_too_large(project):
    project.create("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)", batch_rows=4)
    project.sync()
    project.one("erase", "shop.t", 1, "--yes")
    project.sync("INSERT INTO t SELECT generate_series(2, 12)")
    assert project.rows() == [(id,) for id in range(2, 13)]


def test_rows_notices_and_values_larger_than_a_buffer_keep_their_order(project):
    project.create(
        """CREATE TABLE u AS SELECT n AS id, repeat(md5(n::text), CASE WHEN n % 400 = 0 THEN 30000 ELSE n % 50 END) AS v
           FROM generate_series(1, 4000) n;
           CREATE FUNCTION noisy(id int) RETURNS int LANGUAGE plpgsql
           AS 'BEGIN IF id % 7 = 0 THEN RAISE NOTICE ''d%'', id; END IF; RETURN id; END'""",
        query="SELECT noisy(id) AS id, v FROM u",
        key="id",
    )
    project.sync()
    project.assert_equal("u")


def test_files_whose_first_rows_hold_for_all_are_written_once(inbox):
    inbox.load({"a.csv": large_csv(0, 7), "b.csv": "id,v,note\n-1,1,small\n", "c.csv": large_csv(ROWS, 7)})
    assert raw_names(inbox) == [f"part-0000{number}.parquet" for number in [1, 2, 3]]
    found = inbox.arrow().group_by(["_tm_file", "_tm_file_number"]).aggregate([("id", "count")]).to_pylist()
    assert sorted(tuple(row.values()) for row in found) == [("a.csv", 1, ROWS), ("b.csv", 2, 1), ("c.csv", 3, ROWS)]


@pytest.mark.parametrize(
    ("late", "lake_type", "value"), [("1.5", "double", 1.5), ("007", "string", "007"), ("é", "string", "é")]
)
@pytest.mark.parametrize("is_in_next_file", [False, True])
def test_a_late_value_decides_the_type_of_the_rows_before_it(inbox, late, lake_type, value, is_in_next_file):
    files = {"a.csv": large_csv(0, 1), "b.csv": f"id,v,note\n{ROWS},{late},end\n"}
    rows = inbox.load(files if is_in_next_file else {"a.csv": large_csv(0, late)})["rows_extracted"]
    assert inbox.types()["v"] == lake_type and len(raw_names(inbox)) == 1
    assert len(inbox.rows()) == rows == ROWS + is_in_next_file and inbox.rows()[-1][1] == value


def test_a_late_bad_row_leaves_nothing_of_its_file_or_only_itself(inbox):
    assert "fields" in inbox.refusal("a.csv", large_csv(0, "1,2"))
    assert raw_names(inbox) == []
    inbox.define(t={"bad_rows": "1%"})
    inbox.load({"b.csv": large_csv(ROWS, "1,2")})
    assert [row[0] for row in inbox.rows()] == [id for id in range(2 * ROWS) if id % ROWS != ROWS - 1]


def test_a_file_that_fills_several_batches_arrives_whole(inbox):
    inbox.define(t={"batch_rows": 500})
    inbox.load({"a.csv": large_csv(0, 1), "b.csv": large_csv(ROWS, 1)})
    assert [row[0] for row in inbox.rows()] == list(range(2 * ROWS))
