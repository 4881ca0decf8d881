"""`tidemark plan` and `tidemark drop`. The generated histories hold each plan against the run after it."""

import pytest

TABLES = """
    CREATE TABLE a (id int PRIMARY KEY, v int); INSERT INTO a VALUES (1, 1);
    CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1);
"""
PUBLISHED = "SELECT tablename FROM pg_publication_tables ORDER BY 1"


def actions(project):
    def stored():
        return project.files("raw", "curated", "manifests", "config"), project.state_sql("SELECT * FROM records")

    project.text("status")
    before, planned = stored(), project.tables("plan")
    assert stored() == before and all(set(table) == {"name", "action", "reason"} for table in planned)
    return {table["name"].removeprefix("shop."): table["action"] for table in planned}


def test_plan_says_what_a_changed_definition_or_source_will_do_and_changes_nothing(project_on):
    project = project_on("postgres", captures=True)
    project.database.sql(TABLES)
    project.define(a={"strategy": "cdc"}, b={})
    assert actions(project) == {"a": "create", "b": "create"} and not project.database.sql(PUBLISHED)
    project.sync()
    assert actions(project) == {"a": "none", "b": "none"}

    project.database.sql("ALTER TABLE a ALTER v TYPE int USING v + 1")
    project.define(a={"strategy": "cdc"})
    assert actions(project) == {"a": "reread", "b": "orphan"}
    assert project.one("run")["reconciled"]

    project.define(a={"strategy": "cdc", "transform": {"rename": {"v": "w"}}}, b={"key": "nothing"})
    assert actions(project) == {"a": "stop", "b": "stop"}
    reasons = [table["reason"] for table in project.tables("plan")]
    assert [table["error"] for table in project.tables("run", code=1)] == reasons


def test_plan_shows_the_tables_that_a_pattern_would_find(project):
    project.database.sql(TABLES)
    project.source["include"] = ["public.*"]
    project.define()
    assert actions(project) == {"a": "create", "b": "create"}
    project.sync()
    project.source["exclude"] = ["b"]
    project.define()
    assert actions(project) == {"a": "none", "b": "orphan"}


def test_drop_removes_all_of_one_table_even_if_it_is_no_longer_defined(project_on):
    project = project_on("postgres", captures=True)
    project.database.sql(TABLES)
    project.define(a={"strategy": "cdc"}, b={"strategy": "cdc"})
    project.sync()
    project.define(b={"strategy": "cdc"})
    before = project.files("")
    listed, error = project.text("drop", "a", code=1)
    assert "curated.shop_a" in listed and "publication" in listed and "--yes" in error
    assert {path for path in before if ".tidemark" not in path.parts} <= project.files("")

    project.text("drop", "a", "--yes")
    assert not [path for path in project.lake.rglob("*") if path.name in ["a", "shop_a"]]
    assert project.state_sql("SELECT tbl FROM records WHERE tbl = 'shop.a'") == []
    assert project.state_sql("SELECT DISTINCT name FROM catalog") == [("shop_b",)]
    assert project.database.sql(PUBLISHED) == [("b",)] and actions(project) == {"b": "none"}
    assert project.sync("INSERT INTO b VALUES (2)") == 1
    project.assert_equal("b", "b")
    assert "no table" in project.text("drop", "a", "--yes", code=2)[1]


def test_a_table_that_is_still_defined_is_loaded_again_without_its_erased_keys(project):
    project.create("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    project.sync()
    project.text("erase", "t", 1, "--yes")
    assert "still defined" in project.text("drop", "t", "--yes")[1]
    assert actions(project) == {"t": "create"}
    project.sync()
    assert project.rows() == [(2,)]


def test_a_table_that_is_gone_is_forgotten_once_it_is_dropped(project):
    project.database.sql(TABLES)
    project.source["include"] = ["public.*"]
    project.define()
    project.sync()
    project.sync("DROP TABLE a")
    project.text("drop", "a", "--yes")
    assert project.one("run")["name"] == "shop.b" and actions(project) == {"b": "none"}


def test_a_drop_that_was_cut_short_stops_runs_until_it_is_given_again(project):
    project.create("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    project.sync()
    project.state_sql("CREATE TRIGGER cut BEFORE DELETE ON records BEGIN SELECT raise(FAIL, 'cut short'); END")
    project.text("drop", "t", "--yes", code=1)
    project.state_sql("DROP TRIGGER cut")
    assert "tidemark drop" in project.failure()
    project.text("drop", "t", "--yes")
    assert project.sync() == 1


@pytest.mark.parametrize("change", ["DROP v", "ALTER v TYPE text"])
def test_plan_foretells_that_an_archive_whose_hashes_are_void_matches_its_rows(project, change):
    table = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)"
    project.create(table, strategy="hash", write="append")
    project.sync()
    project.database.sql(f"ALTER TABLE t {change}")
    assert project.one("plan")["action"] == "reread"
    project.sync()
    assert len(project.rows()) == 2 and project.one("plan")["action"] == "none"


def test_plan_reads_the_log_of_mysql_past_a_truncate(project_on):
    project = project_on("mysql", captures=True)
    project.create("CREATE TABLE t (id int PRIMARY KEY)", strategy="cdc", write="changes")
    project.sync()
    project.database.sql("INSERT INTO t VALUES (1); TRUNCATE t; ALTER TABLE t RENAME TO old; CREATE TABLE t LIKE old")
    assert project.one("plan")["action"] == "reread"
    assert project.one("run")["reconciled"]
