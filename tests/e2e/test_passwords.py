"""No password reaches an output, a log or a stored object. A stack is searched in test_stack_manual.py."""

import pytest

from harness.command import Command
from harness.machine import free_port
from harness.readers import holders
from harness.servers import PASSWORD

COMMANDS = ["check", "run", "status", "runs", "verify", "lineage t", "bookmark show", "report", "maintain", "apply"]


def output(command, *arguments):
    command.environment["TIDEMARK_LOG"] = "trace"
    return "".join(command.start(*arguments).communicate())


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_not_from_any_command(project_on, engine, tmp_path):
    project = project_on(engine, captures=True)
    project.database.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    said = output(project, "init", project.database.url()) + project.config.read_text()
    project.define(t={"strategy": "cdc"}, missing={})
    for arguments in COMMANDS:
        said += output(project, *arguments.split()) + output(project, "--json", *arguments.split())
    said += output(project, "lineage", "t", "--openlineage") + (tmp_path / "tidemark-report.html").read_text()
    said += output(project, "log", "drop", "shop", "--yes")
    assert "COMPLETE" in said and PASSWORD not in said and holders(project.lake, PASSWORD) == set()


@pytest.mark.parametrize(
    "url",
    [
        "postgres://reader:wrong-{password}@127.0.0.1:{port}/postgres",
        "postgres://reader@127.0.0.1:{port}/postgres?password=wrong-{password}",
        "postgres://reader:{password}@127.0.0.1:{closed}/db",
        "mysql://reader:{password}@127.0.0.1:{closed}/db",
        "redshift://reader:{password}@127.0.0.1:{closed}/db",
        "postgres://reader:{password}@127.0.0.1:port/db",
        "postgres://reader:{password}@127.0.0.1:{closed}/db?nonsense=1",
        "postgres://reader:a/{password}@127.0.0.1:{closed}/db",
        "postgres://localhost:{closed}/{password}@127.0.0.1/db",
        "postgres://localhost:{closed}?{password}@127.0.0.1/db",
        "postgres://localhost:{closed}?a={password}@127.0.0.1/db",
        "postgres://localhost:{closed}#{password}@127.0.0.1/db",
        "postgres:/reader:{password}@127.0.0.1:{closed}/db",
        "oracle://reader:{password}@127.0.0.1/db",
        "jdbc:postgresql://127.0.0.1/db?password={password}",
        "host=127.0.0.1 password={password}",
    ],
)
def test_nor_from_a_url_that_fails(cluster, tmp_path, url):
    url = url.format(password=PASSWORD, port=cluster.port, closed=free_port())
    command = Command(tmp_path, {"url": url})
    said = output(command, "init", url)
    command.define(t={})
    said += "".join(output(command, name) for name in ["run", "status", "apply"])
    assert "error" in said and PASSWORD not in said and holders(command.lake, PASSWORD) == set()


@pytest.mark.parametrize("line", ["url: [{url}]", "ulr: {url}", 'url: "{url}', "url: {url}: x", "connections: {url}"])
def test_nor_from_a_definition_that_cannot_be_read(tmp_path, line):
    command, url = Command(tmp_path, {}), f"postgres://reader:{PASSWORD}@127.0.0.1/db"
    command.config.write_text(f"sources:\n  shop:\n    {line.format(url=url)}\n    tables:\n      t: {{}}\n")
    error = command.text("status", code=2)[1]
    assert "tidemark.yaml" in error and PASSWORD not in error
