"""The inputs of awkward shape that the tests hold to 512 MB, at two sizes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from benchmarks.timing import measure, scratch
from harness import large_inputs, mysql, postgres
from harness.command import Command
from harness.inbox import Inbox
from harness.project import Project

Subject = TypeVar("Subject", bound=Command)


def seconds_and_megabytes(
    binary: Path, subject: Subject, runs: Callable[[Subject, float], large_inputs.Runs], size: float
) -> tuple[float, float]:
    subject.program = binary
    figures = [measure([binary, "-c", subject.config, "run"]) for _ in runs(subject, size)]
    return sum(wall for wall, _, _ in figures), max(megabytes for _, _, megabytes in figures)


def report(name: str, at_size: Callable[[float], tuple[float, float]]) -> None:
    (small, _), (large, megabytes) = at_size(0.1), at_size(1)
    print(f"{name:28} {small:7.2f} s {large:7.2f} s {large / small:5.1f} times {megabytes:6.0f} MB", flush=True)


@contextmanager
def database_on(engine: str) -> Iterator[postgres.Database | mysql.Database]:
    server = postgres.Cluster() if engine == "postgres" else mysql.Server(engine)
    try:
        yield postgres.Database(server) if isinstance(server, postgres.Cluster) else mysql.Database(server)
    finally:
        server.remove()


def of_database(binary: Path, name: str, size: float) -> tuple[float, float]:
    engine, runs = large_inputs.OF_DATABASES[name]
    with scratch() as folder, database_on(engine) as database:
        database.allow_capture()
        return seconds_and_megabytes(binary, Project(folder, database), runs, size)


def of_file(binary: Path, name: str, size: float) -> tuple[float, float]:
    with scratch() as folder:
        return seconds_and_megabytes(binary, Inbox(folder), large_inputs.OF_FILES[name], size)


def shapes(binary: Path) -> None:
    """Huge rows, wide tables, scattered partitions, ties and nested expressions, at a tenth and at full size."""
    for name in large_inputs.OF_DATABASES:
        report(name, partial(of_database, binary, name))
    for name in large_inputs.OF_FILES:
        report(name, partial(of_file, binary, name))
