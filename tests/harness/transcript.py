"""Follows a page of the manual as its reader would, and compares what is printed with what the page shows."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from harness import manual
from harness.machine import ONE_ROOT, REPOSITORY
from harness.postgres import Database
from harness.project import Project
from harness.readers import duckdb_with_iceberg
from harness.servers import PASSWORD

EXAMPLE_URL = "postgres://user@localhost/shop"
# Stands in for `duckdb FILE [SQL]`. The library draws a result just as the command does.
DUCKDB = """import sys, duckdb
result = duckdb.connect(sys.argv[1]).sql(sys.argv[2] if sys.argv[2:] else sys.stdin.read())
print("" if result is None else result)
"""
# What differs from one run to the next: durations, the release, and the hash in a replication slot's name.
VARYING = re.compile(r"\d+\.\d s\b|(?<=Tidemark )\d\S*|(?<=tidemark_shop_)[0-9a-f]+")
# Only a slow run prints it.
PROGRESS = re.compile(r".* read so far\n")


class Reader(Project):
    """Has the database `shop`, a shell, and a second terminal in which `psql` stays open."""

    def __init__(self, folder: Path, database: Database) -> None:
        database.allow_capture()
        super().__init__(folder, database)
        self.url = database.url(password=None)
        self.environment = {"SHOP_URL": self.url, "PGPASSWORD": PASSWORD}
        # Installs the extension, so that `INSTALL iceberg` downloads nothing.
        duckdb_with_iceberg()

    def follow(self, page: str, headings: Iterable[str]) -> None:
        """Saves each `yaml` block as the definition, types each `sql` one into `psql`, and runs the transcripts."""
        for heading in headings:
            for language, block in manual.fenced(manual.sections(page)[heading]):
                if language == "yaml":
                    self.config.write_text(block)
                elif language == "sql":
                    self.database.sql(block)
                elif language == "console":
                    self.compare(page, block)

    def compare(self, page: str, shown: str) -> None:
        commands = re.findall(r"^\$ (.*)", shown, flags=re.MULTILINE)
        printed = "".join(f"$ {command}\n{self.shell(command)}" for command in commands)
        if is_shown(printed, shown):
            return
        assert os.environ.get("TIDEMARK_BLESS"), (
            f"{page} shows:\n{shown}\nThe commands print:\n{printed}\nTIDEMARK_BLESS=1 puts that in the page."
        )
        path = REPOSITORY / page
        path.write_text(path.read_text().replace(f"```console\n{shown}```", f"```console\n{printed}```", 1))

    def shell(self, command: str) -> str:
        script = f'duckdb() {{ {shlex.join([sys.executable, "-c", DUCKDB])} "$@"; }}\n{command}'
        path = {"PATH": f"{self.program.parent}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", script],
            cwd=self.config.parent,
            env=os.environ | ONE_ROOT | self.environment | path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        assert (done.returncode != 0) == ("error: " in done.stdout), f"{command}: {done.returncode}\n{done.stdout}"
        printed = PROGRESS.sub("", done.stdout).replace(self.url, EXAMPLE_URL)
        printed = printed.replace(f'"{self.database.user}"', '"user"').rstrip()
        return printed and f"{printed}\n"


def is_shown(printed: str, shown: str) -> bool:
    """A line of three dots stands for any lines of output."""
    parts = VARYING.sub("_", shown).split("...\n")
    return bool(re.fullmatch(r"(?:(?!\$ ).*\n)*".join(map(re.escape, parts)), VARYING.sub("_", printed)))
