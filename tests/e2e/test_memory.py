"""Whatever its shape, input loads within 512 MB, or is refused within that for being past a stated limit."""

import gzip

import pytest

from harness import large_inputs

MOST_MEGABYTES = 512


def long_unless(quick, names):
    return [pytest.param(name, marks=[] if name.startswith(quick) else [pytest.mark.full]) for name in names]


@pytest.mark.full
@pytest.mark.parametrize("name", large_inputs.OF_DATABASES)
def test_a_table_loads_in_bounded_memory(project_on, name):
    engine, runs = large_inputs.OF_DATABASES[name]
    project = project_on(engine, captures=True)
    assert max(project.peak_megabytes("run") for _ in runs(project, 1)) < MOST_MEGABYTES


@pytest.mark.parametrize("name", long_unless("nested-coalesce", large_inputs.OF_FILES))
def test_a_file_loads_in_bounded_memory(inbox, name):
    assert max(inbox.peak_megabytes("run") for _ in large_inputs.OF_FILES[name](inbox, 1)) < MOST_MEGABYTES


@pytest.mark.full
def test_memory_is_bounded_by_bytes_and_not_by_rows(project):
    project.create(
        """CREATE TABLE t AS SELECT g / 100 a, g % 100 b, CASE WHEN g > 99400 THEN repeat('w', 1000000) ELSE 'n' END v
           FROM generate_series(1, 100000) g""",
        key=["a", "b"],
    )
    assert project.peak_megabytes("run") < MOST_MEGABYTES
    project.database.sql("UPDATE t SET v = 'u' WHERE b < 50")
    assert project.peak_megabytes("run") < MOST_MEGABYTES
    assert project.peak_megabytes("verify") < MOST_MEGABYTES
    scan = project.iceberg().scan("v = 'u'", selected_fields=("a",))
    assert scan.to_arrow().num_rows == 50_000


@pytest.mark.parametrize(
    "level", ["coalesce(abs({}), 0)", "CAST({} BETWEEN 1 AND 2 AS int)", "CAST({} IN (1, 2) AS int)"]
)
def test_an_expression_that_doubles_with_each_level_is_refused(inbox, level):
    expression = "a"
    for _ in range(20):
        expression = level.format(expression)
    inbox.define(t={"transform": {"derive": {"b": expression}}})
    inbox.drop("a.csv", "a\n1\n")
    assert inbox.peak_megabytes("run", code=1) < MOST_MEGABYTES
    assert "which is the limit" in inbox.failure()


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "start", "repeated"),
    [
        ("columns.csv", b"a", b",b"),
        ("quote.csv", b'a,b\n1,"', b"x\n"),
        ("row.json", b'{"a": "', b"xy"),
        ("depth.json", b"", b"[["),
    ],
)
def test_a_gigabyte_past_a_limit_is_refused_in_bounded_memory(inbox, name, start, repeated):
    inbox.drop(f"{name}.gz", gzip.compress(start) + gzip.compress(repeated * (1 << 19)) * 1_000)
    assert inbox.peak_megabytes("run", code=1) < MOST_MEGABYTES
    (refused,) = inbox.quarantine()
    assert "limit" in refused["reason"]
