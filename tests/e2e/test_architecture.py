"""The shape of the code, which docs/architecture.md describes."""

import re

import pytest

from harness.machine import REPOSITORY, call
from harness.rust import Crate, code_of, product_files

SOURCES = sorted(
    manifest.parent / "src"
    for pattern in ["cli", "functions/*", "shared/*", "tests/contract", "tests/simulation"]
    for manifest in REPOSITORY.glob(f"{pattern}/Cargo.toml")
)
CODE = {str(file.relative_to(REPOSITORY)): code_of(file) for source in SOURCES for file in product_files(source)}


def files_with(pattern):
    return [name for name, code in CODE.items() if re.search(pattern, code, re.MULTILINE)]


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.parent.name)
def test_no_modules_import_each_other_in_a_circle(source):
    assert Crate(source).circle() == []


@pytest.mark.parametrize(
    ("files", "circle"),
    [
        ({"a.rs": "use crate::B;\npub struct A;", "b.rs": "fn f() { crate::a::A; }\npub struct B;"}, {"a", "b"}),
        ({"a/mod.rs": "use x::X;\npub struct A;", "a/x.rs": "use super::A;\npub struct X;"}, {"a", "a::x"}),
        ({"a/mod.rs": "", "a/x.rs": "use crate::b::{self, B};", "a/y.rs": "", "b.rs": "use crate::a::y;"}, {"a", "b"}),
        ({"a.rs": "use crate::B; // crate::b uses crate::a", "b.rs": "pub struct B;"}, set()),
    ],
)
def test_the_check_finds_a_circle_of_files_or_of_folders_even_through_a_re_export(tmp_path, files, circle):
    for name, code in ({"lib.rs": "pub use b::B;", "b.rs": ""} | files).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    assert set(Crate(tmp_path).circle()) == circle


@pytest.mark.parametrize(
    ("crate", "layers"),
    [
        ("core", ["ports", "definition", "wire", "policy", "model"]),
        ("jobs", ["commands", "curate", "sync", "read", "run"]),
    ],
)
def test_layers_import_only_those_below_them(crate, layers):
    imports = Crate(REPOSITORY / "shared" / crate / "src").imports()
    between = {(user[0], used[0]) for user, used in imports if user and used and {user[0], used[0]} <= set(layers)}
    assert between and [pair for pair in between if layers.index(pair[0]) > layers.index(pair[1])] == []


def test_no_reader_imports_another():
    imports = Crate(REPOSITORY / "shared/jobs/src").imports()
    assert [(user, used) for user, used in imports if user[:1] == used[:1] == ("read",) and user[1] != used[1]] == []


@pytest.mark.parametrize("enums", ["SyncStrategy", "WriteMode|Write|OnDelete|RowMatch|Keeps"])
def test_at_most_six_files_name_a_strategy_or_a_write_mode(enums):
    naming = files_with(rf"\b({enums})::[A-Z*{{]|^impl ({enums}) \{{")
    assert 0 < len(naming) <= 6, naming


def test_a_statement_binds_one_name_and_no_match_stands_for_an_if():
    assert files_with(r"^\s*(let )?\([\w\s]*,[\w\s,]*\)\s*=\s*\((?:[^()]|\([^()]*\))*,|match \(\) \{") == []


def test_the_scheduler_links_nothing_that_reads_a_row():
    tree = call("cargo", "tree", "--locked", "--package", "scheduler", "--edges", "normal", cwd=REPOSITORY)
    assert "tidemark-runtime" in tree and not re.search(r"\b(iceberg|parquet|calamine) v", tree)
