"""The manual's examples. Those that need a stack are followed in test_stack_manual.py."""

import json
import os
import re

import jsonschema
import pyarrow
import pyarrow.parquet
import pytest
import yaml

import reference
from harness import manual
from harness.command import Command
from harness.machine import BINARIES, REPOSITORY, call
from harness.manual import TUTORIAL
from harness.transcript import is_shown

SCHEMA = json.loads((REPOSITORY / "infra/tidemark.schema.json").read_text())
DEFINITIONS = {
    f"{page} {heading}": block
    for page in manual.PAGES
    for heading, text in manual.sections(page).items()
    for block in manual.blocks(text, "yaml")
} | {"the example": (REPOSITORY / "infra/tidemark.example.yaml").read_text()}


@pytest.fixture
def command(tmp_path):
    return Command(tmp_path, {})


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_definition_is_valid_to_the_command_and_to_the_schema(command, name, request):
    command.config.write_text(DEFINITIONS[name])
    if "lake: s3://" in DEFINITIONS[name]:
        emulator = request.getfixturevalue("emulator")
        emulator.client("s3").create_bucket(Bucket=re.findall(r"lake: s3://([^/]*)", DEFINITIONS[name])[0])
        command.environment = emulator.environment
    if "s3_tables" in DEFINITIONS[name]:
        command.environment = request.getfixturevalue("emulator").environment
    command.environment = command.environment | {"SHOP_URL": "postgres://user@127.0.0.1/shop", "SHOP_HOST": "127.0.0.1"}
    assert {table["status"] for table in command.tables("status")} == {"new"}
    jsonschema.validate(yaml.safe_load(DEFINITIONS[name]), SCHEMA)


def test_the_schema_is_current(command):
    assert json.loads(command.text("schema")[0]) == SCHEMA, "Run `tidemark schema > infra/tidemark.schema.json`."
    with pytest.raises(jsonschema.ValidationError, match="cursur"):
        jsonschema.validate({"sources": {"shop": {"url": "x", "tables": {"t": {"cursur": "id"}}}}}, SCHEMA)


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_the_generated_reference_is_current(page):
    generated = reference.generated(page, BINARIES / "tidemark")
    if os.environ.get("TIDEMARK_BLESS"):
        page.write_text(generated)
    assert page.read_text() == generated, "Run this with TIDEMARK_BLESS=1."


def test_the_reference_refuses_a_key_that_is_missing_unknown_or_doubled():
    page = (REPOSITORY / "docs/definition.md").read_text()
    for wrong in ["cursur", "order"]:
        with pytest.raises(ValueError, match=rf"for \['TableEntry.cursor'\], and not for \['TableEntry.{wrong}'\]"):
            reference.check_each_key_has_one_row(page.replace("| `cursor` |", f"| `{wrong}` |"))


def unnamed(words, page):
    """Those that the page does not have as code."""
    text = (REPOSITORY / "docs" / page).read_text()
    assert words
    return {word for word in words if f"`{word}`" not in text}


def test_the_reference_names_each_output_metric_and_column():
    assert unnamed(reference.template("template.yaml")["Outputs"], "parameters.md") == set()
    metrics = re.findall(r"^    (\w+),$", (REPOSITORY / "shared/core/src/metric.rs").read_text(), re.MULTILINE)
    assert unnamed(metrics, "metrics.md") == set()
    sources = [REPOSITORY / "shared" / crate / "src" for crate in ["core", "lake", "jobs"]]
    code = "".join(file.read_text() for source in sources for file in source.rglob("*.rs"))
    assert unnamed(re.findall(r'const \w+: &str = "(_tm_\w+)"', code), "columns.md") == set()


def test_the_reference_names_each_json_field_of_the_main_commands(project):
    fields = set()
    project.create("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)", cursor="id")
    for command in ["plan", "check", "run", "runs", "status", "verify", "maintain", "lineage t", "lineage t --key 1"]:
        json.loads(project.text("--json", *command.split())[0], object_hook=fields.update)
    assert unnamed(fields, "json.md") == set()


def test_the_readme_lists_each_page_and_the_code_names_only_pages_that_exist():
    readme = (REPOSITORY / "README.md").read_text()
    assert [page for page in manual.PAGES[1:] if f"({page})" not in readme.partition("## Manual")[2]] == []
    named = call("git", "grep", "-hoE", r"docs/[a-z0-9-]+\.md", cwd=REPOSITORY).split()
    assert "docs/runbooks.md" in named and set(named) <= set(manual.PAGES)


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_lead_somewhere_and_a_test_follows_each_section_that_has_commands(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", (REPOSITORY / page).read_text()):
        path = ((REPOSITORY / page).parent / target).resolve() if target else REPOSITORY / page
        assert path.exists(), target
        if anchor:
            headings = manual.sections(str(path.relative_to(REPOSITORY)))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    tests = "".join(path.read_text() for path in (REPOSITORY / "tests/e2e").glob("test_*.py"))
    with_commands = [heading for heading, text in manual.sections(page).items() if manual.commands(text)]
    assert [heading for heading in with_commands if f'"{heading}"' not in tests] == []


def test_the_demo_and_the_completions(command, tmp_path):
    assert "The shop and its lake are in tidemark-demo" in command.text("demo")[0]
    script = command.text("completions", "bash")[0]
    trial = 'COMP_WORDS=(tidemark line); COMP_CWORD=1; _tidemark tidemark line tidemark; echo "${COMPREPLY[@]}"'
    assert call("bash", input=f"{script}\n{trial}") == "lineage\n"


def test_the_tutorial_up_to_the_stack(reader):
    reader.follow(TUTORIAL, manual.transcripts(TUTORIAL)[:-1])
    assert [order[0] for order in reader.rows("orders")] == [101, 102, 103, 104, 105, 106]
    reader.assert_equal("orders", "orders")
    reader.assert_equal("customers", "customers")
    (attaching,) = manual.blocks(manual.sections("docs/querying.md")["DuckDB"], "sh")
    assert " 6 " in reader.shell(attaching)


@pytest.mark.parametrize("page", [page for page in manual.PAGES if page != TUTORIAL and manual.transcripts(page)])
def test_a_page_shows_what_its_commands_print(reader, page):
    reader.environment |= re.findall(r"^export (TIDEMARK_\w+)=(.*)", (REPOSITORY / page).read_text(), re.MULTILINE)
    reader.follow(TUTORIAL, ["1. Create a sample shop"])
    reader.follow(page, manual.transcripts(page))


def test_only_durations_and_what_is_left_out_may_differ_from_a_transcript():
    printed = "$ run\n2 tables\n3 rows in 0.1 s\n$ status\nok\n"
    assert is_shown(printed, "$ run\n...\n3 rows in 12.5 s\n$ status\nok\n")
    assert not is_shown(printed, printed.replace("3 rows", "4 rows"))
    assert not is_shown(printed, "$ run\n...\nok\n")


def test_the_files_of_dms(inbox):
    inbox.config.write_text(DEFINITIONS["docs/from-dms.md Keep DMS, and merge its files"])
    (folder := inbox.folder / "dms/dbo/invoices").mkdir(parents=True)
    for name, operations, total in [("20250301-101500123", ["D", "U"], 9), ("LOAD00000001", ["I", "I"], 5)]:
        rows = pyarrow.table({"Op": operations, "id": [1, 2], "total": [total, total]})
        pyarrow.parquet.write_table(rows, folder / f"{name}.parquet")
    inbox.load()
    assert inbox.arrow("invoices").select(["id", "total"]).to_pylist() == [{"id": 2, "total": 9}]
