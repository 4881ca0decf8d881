"""Times commands, and prints the medians."""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from harness.command import Json
from harness.machine import call

ROUNDS = 3
# Wall seconds, CPU seconds and peak megabytes.
Figures = tuple[float, float, float]
Contender = Callable[[Path], Sequence[object]]


def tidemark(binary: Path, folder: Path, source: Json, *arguments: str) -> list[object]:
    """The command that runs this source into a lake in the folder."""
    (folder / "tidemark.yaml").write_text(json.dumps({"sources": {"bench": source}}))
    return [binary, "-c", folder / "tidemark.yaml", "run", *arguments]


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tidemark-benchmark-") as folder:
        yield Path(folder)


def measure(command: Sequence[object]) -> Figures:
    with tempfile.NamedTemporaryFile("r") as usage:
        started = time.monotonic()
        call("/usr/bin/time", "--format=%U %S %M", f"--output={usage.name}", *command)
        wall, (user, system, kilobytes) = time.monotonic() - started, map(float, usage.read().split())
    return wall, user + system, kilobytes / 1024


def report(
    name: str, rounds: list[Figures], remark: str = "", average: Callable[[list[float]], float] = statistics.median
) -> None:
    wall, cpu, megabytes = (average(list(column)) for column in zip(*rounds, strict=True))
    print(f"{name:28} {wall:8.3f} s wall {cpu:8.3f} s CPU {megabytes:6.0f} MB  {remark}", flush=True)


def compare(contenders: Mapping[str, Contender], check: Callable[[Path], str]) -> None:
    """A contender is given an empty folder, and returns the command to time. They take turns, since the speed of a
    shared machine drifts. `check` fails on a wrong result, and says something of a right one."""
    figures: dict[str, list[Figures]] = {name: [] for name in contenders}
    remarks = {}
    for _ in range(ROUNDS):
        for name, contender in contenders.items():
            with scratch() as folder:
                figures[name].append(measure(contender(folder)))
                remarks[name] = check(folder)
    for name, rounds in figures.items():
        report(name, rounds, remarks[name])


def parquet_files(folder: Path) -> list[str]:
    return [str(path) for path in folder.rglob("*.parquet") if not {"digests", "curated"} & set(path.parts)]


def check_parquet(folder: Path, summary: str, expected: object) -> str:
    """`summary` is a query up to its FROM."""
    files = parquet_files(folder)
    assert duckdb.sql(f"{summary} read_parquet({files})").fetchall() == expected
    return f"{sum(map(os.path.getsize, files)) / 1e6:.0f} MB of Parquet"
