"""Paths, ports and waiting."""

import os
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

REPOSITORY = Path(__file__).resolve().parents[2]
BUILT = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"
BINARIES = Path(os.environ.get("TIDEMARK_BINARIES") or BUILT)
TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tidemark"
# For the binaries, which would parse all of the system's certificates at each start. The AWS SDK insists on one.
ONE_ROOT = {"SSL_CERT_FILE": str(Path(__file__).with_name("root.pem")), "SSL_CERT_DIR": ""}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_for(what: str, look: Callable[[], T | None], seconds: float = 60) -> T:
    """Returns the first true thing that `look` gives. In a long wait, a costly look is taken less often."""
    began = time.monotonic()
    while True:
        looked = time.monotonic()
        if found := look():
            return found
        now = time.monotonic()
        if now > began + seconds:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(max(0.05, min((now - looked) * 10, (now - began) / 5, 2)))


def call(*command: object, **options: Any) -> str:
    """Runs a command that must succeed, and returns its output."""
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    if done.returncode != 0:
        raise RuntimeError(f"{command} ended with {done.returncode}:\n{done.stdout[-6000:]}\n{done.stderr[-6000:]}")
    return str(done.stdout)
