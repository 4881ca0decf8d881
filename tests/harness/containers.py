"""A Docker engine for `sam local invoke`."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.machine import call, wait_for

IMAGE = "tidemark-test-runtime:latest"
CLONE_NEWNET = 0x40000000


@dataclass
class Engine:
    environment: dict[str, str]

    def docker(self, *arguments: object) -> str:
        return call("docker", *arguments, env=os.environ | self.environment)

    def is_up(self) -> bool:
        return (
            subprocess.run(["docker", "info"], env=os.environ | self.environment, capture_output=True).returncode == 0
        )

    def gateway(self) -> str:
        """The address at which containers reach this machine."""
        (bridge,) = json.loads(call("ip", "-json", "-4", "address", "show", "docker0"))
        return str(bridge["addr_info"][0]["local"])

    def import_image(self, folder: Path, binaries: Iterable[Path]) -> None:
        """The least that SAM needs of a runtime image, from this machine's own files, so that nothing is pulled."""
        tools = {f"bin/{name}": Path(shutil.which(name) or name) for name in ["sh", "chmod", "mv"]}
        libraries = {
            path for file in [*tools.values(), *binaries] for path in re.findall(r"\s(/\S+) \(", call("ldd", file))
        }
        with tarfile.open(folder / "image.tar", "w", dereference=True) as image:
            for name, path in {**tools, **{library: Path(library) for library in libraries}}.items():
                image.add(path, name)
            image.add("/etc/ssl/certs/ca-certificates.crt")
            for name in ["tmp", "var/task", "var/runtime"]:
                image.add(folder, name, recursive=False)
        self.docker("import", folder / "image.tar", IMAGE)


@contextmanager
def private_network() -> Iterator[None]:
    """Moves this thread, and all that it starts, to a network with no way out of the machine. It needs root."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as original:
        if libc.unshare(CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "with no Docker engine running, the full tests need root to start one")
        try:
            call("ip", "link", "set", "lo", "up")
            yield
        finally:
            libc.setns(original.fileno(), CLONE_NEWNET)


@contextmanager
def engine(folder: Path) -> Iterator[Engine]:
    """The machine's own engine if that is running, and otherwise a private one."""
    if Engine({}).is_up():
        yield Engine({})
        return
    private = Engine({"DOCKER_HOST": f"unix://{folder}/docker.sock"})
    places = [f"--data-root={folder}/data", f"--exec-root={folder}/exec", f"--pidfile={folder}/pid"]
    command = [
        "dockerd",
        "--iptables=false",
        "--ip-masq=false",
        f"--host={private.environment['DOCKER_HOST']}",
        *places,
    ]
    with private_network(), (folder / "dockerd.log").open("w") as log:
        daemon = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            wait_for("Docker", private.is_up)
            yield private
        finally:
            daemon.terminate()
            daemon.wait()
