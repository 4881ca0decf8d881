"""A private cluster of PostgreSQL 18, which tests/tools.sh gets from conda-forge."""

from pathlib import Path

from harness.machine import TOOLS
from harness.postgres import OWNER, Cluster

PROGRAMS = (Path("/opt/tidemark") if OWNER else TOOLS) / "postgres18/bin"


class Cluster18(Cluster):
    @staticmethod
    def program(name: str) -> Path:
        return PROGRAMS / name
