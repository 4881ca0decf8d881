"""Times commands, and prints the medians."""

import json
import shutil
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from harness.command import Json
from harness.machine import call

ROUNDS = 3
Contender = Callable[[Path], Sequence[object]]


def tidemark(binary: Path, folder: Path, source: Json, *arguments: str) -> list[object]:
    """The command that runs this source into a lake in the folder."""
    (folder / "tidemark.yaml").write_text(json.dumps({"sources": {"bench": source}}))
    return [binary, "-c", folder / "tidemark.yaml", "run", *arguments]


def measure(command: Sequence[object]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes."""
    with tempfile.NamedTemporaryFile("r") as report:
        call("/usr/bin/time", "--format=%e %U %S %M", f"--output={report.name}", *command)
        wall, user, system, kilobytes = map(float, report.read().split())
    return wall, user + system, kilobytes / 1024


def compare(contenders: Mapping[str, Contender], check: Callable[[Path], str]) -> None:
    """A contender is given an empty folder, and returns the command to time. They take turns, since the speed of a
    shared machine drifts. `check` fails on a wrong result, and says something of a right one."""
    figures: dict[str, list[tuple[float, float, float]]] = {name: [] for name in contenders}
    remarks = {}
    for _ in range(ROUNDS):
        for name, contender in contenders.items():
            folder = Path(tempfile.mkdtemp(prefix="tidemark-benchmark-"))
            try:
                figures[name].append(measure(contender(folder)))
                remarks[name] = check(folder)
            finally:
                shutil.rmtree(folder)
    for name, rounds in figures.items():
        wall, cpu, megabytes = (statistics.median(column) for column in zip(*rounds, strict=True))
        print(f"{name:28} {wall:7.2f} s wall {cpu:7.2f} s CPU {megabytes:6.0f} MB  {remarks[name]}", flush=True)


def parquet_files(folder: Path) -> list[str]:
    return [str(path) for path in folder.rglob("*.parquet") if not {"digests", "curated"} & set(path.parts)]
