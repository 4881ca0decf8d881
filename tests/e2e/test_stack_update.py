"""A stack of the released template and binaries is updated."""

import json
import os
import shutil

import pytest

from harness.emulator import FUNCTIONS, stage_debug_build
from harness.machine import BINARIES, REPOSITORY, TOOLS, call, wait_for
from harness.servers import PASSWORD

RELEASE = "8a3c511"


@pytest.fixture
def released_binaries(tmp_path_factory):
    """They are built once, and kept with the tools."""
    kept = TOOLS / f"release-{RELEASE}"
    if not kept.exists():
        source = tmp_path_factory.mktemp("source")
        call("git", "archive", "--output", source / "source.tar", RELEASE, cwd=REPOSITORY)
        call("tar", "--extract", "--file", "source.tar", cwd=source)
        call("cargo", "build", "--locked", "--workspace", cwd=source, env=os.environ | {"CARGO_TARGET_DIR": "target"})
        (source / "binaries").mkdir()
        for name in ["tidemark", *FUNCTIONS.values()]:
            shutil.move(source / "target/debug" / name, source / "binaries")
        shutil.move(source / "binaries", kept)
        shutil.rmtree(source)
    return kept


@pytest.mark.full
def test_a_load_that_is_under_way_carries_on_with_no_command(project, emulator, released_binaries, tmp_path_factory):
    released = call("git", "show", f"{RELEASE}:template.yaml", cwd=REPOSITORY)
    # The emulator kills the invocations that are under way, whose leases must then run out.
    parameters = ["TimeoutSeconds=20"]
    staged = stage_debug_build(tmp_path_factory.mktemp("released"), released, released_binaries)
    before = emulator.deploy(staged, "tidemark", parameters)
    project.program = released_binaries / "tidemark"
    secret = json.dumps({"password": PASSWORD})
    emulator.client("secretsmanager").create_secret(Name="tidemark/shop", SecretString=secret)
    project.options, project.environment = ["--stack", "tidemark"], emulator.environment
    project.reader_properties = emulator.reader_properties()
    project.source = {"url": project.database.url(None), "secret": "tidemark/shop", "schedule": "rate(1 minute)"}
    project.database.sql(
        "CREATE TABLE loaded AS SELECT 1 AS id; CREATE TABLE slow AS SELECT generate_series(1, 240) id"
    )
    slow = {"cursor": "id", "batch_rows": 2, "filter": "(SELECT pg_sleep(0.2)) IS NOT NULL"}
    project.define(loaded={}, slow=slow)
    project.text("apply")
    project.text("run", "loaded")
    wait_for("the load to begin", lambda: project.one("runs", "slow")["runs"], seconds=120)

    after = emulator.deploy(stage_debug_build(tmp_path_factory.mktemp("current")), "tidemark", parameters)
    project.program = BINARIES / "tidemark"
    assert project.one("runs", "slow")["runs"][0]["outcome"] == "partial"
    assert {name: after[name] for name in before} == before
    project.database.sql("INSERT INTO loaded VALUES (2)")

    def counts():
        return [len(project.rows(it["name"])) if it["metadata_location"] else 0 for it in project.tables("status")]

    wait_for("both tables", lambda: counts() == [2, 240], seconds=900)
    project.assert_equal("slow", "slow")
