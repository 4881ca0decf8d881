"""What a cold start has to fetch and do."""

import os
import statistics
import subprocess
import threading
import time
import zlib
from pathlib import Path

from harness.emulator import FUNCTIONS, QUEUES
from harness.runtime import Handler, lambda_variables, serving

SETTINGS = ["BUCKET", "STATE_TABLE", "DATABASE_PREFIX", "SECRET_PREFIX", *(f"{job}_QUEUE" for job in QUEUES)]


def seconds_to_start(function: Path) -> float:
    has_asked = threading.Event()

    class RuntimeApi(Handler):
        def do_GET(self) -> None:
            has_asked.set()

    with serving(RuntimeApi) as address:
        settings = {f"TIDEMARK_{setting}": "unused" for setting in SETTINGS} | lambda_variables(function.name, address)
        started = time.monotonic()
        with subprocess.Popen(function, env=os.environ | settings, stdout=subprocess.DEVNULL) as process:
            is_ready, seconds = has_asked.wait(30), time.monotonic() - started
            process.kill()
    assert is_ready
    return seconds


def sizes_and_starts(binary: Path) -> None:
    """Each function's size, and the time from its start until it asks for an event."""
    for name in FUNCTIONS.values():
        path = binary.with_name(name)
        waits = [seconds_to_start(path) for _ in range(11)]
        content = path.read_bytes()
        sizes = f"{len(content) / 1e6:5.1f} MB, {len(zlib.compress(content)) / 1e6:5.1f} MB zipped"
        print(f"{name:16} {sizes}, ready in {statistics.median(waits) * 1000:.0f} ms")
