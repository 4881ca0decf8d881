"""A private OpenSSH server on loopback, which only forwards ports."""

import getpass
import os
import subprocess
from pathlib import Path

from harness.command import Json
from harness.machine import call, free_port, wait_for

KINDS = ["ed25519", "ecdsa", "rsa"]


class Bastion:
    """It has a host key of each kind, and admits the keys `ed25519`, `ecdsa` and `rsa` in its folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        for kind in KINDS:
            self.make_key(f"host_{kind}", kind)
            # As EC2 hands them out.
            self.make_key(kind, kind, *(["-m", "PEM"] if kind == "rsa" else []))
        (folder / "authorized").write_text("".join(self.public_key(kind) + "\n" for kind in KINDS))
        settings = [f"ListenAddress 127.0.0.1:{self.port}", f"AuthorizedKeysFile {folder}/authorized", "PidFile none"]
        settings += [f"HostKey {folder}/host_{kind}" for kind in KINDS]
        settings += [
            "StrictModes no",
            "PasswordAuthentication no",
            "MaxSessions 0",
            "PermitOpen localhost:* 127.0.0.1:*",
        ]
        (folder / "sshd_config").write_text("\n".join(settings) + "\n")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        self.start()

    def make_key(self, name: str, kind: str, *options: str, passphrase: str = "") -> Path:
        size = ["-b", "2048"] if kind == "rsa" else []
        call("ssh-keygen", "-q", "-t", kind, *size, *options, "-N", passphrase, "-f", self.folder / name)
        return self.folder / name

    def public_key(self, name: str) -> str:
        return (self.folder / f"{name}.pub").read_text().strip()

    def start(self) -> None:
        log = self.folder / "log"
        log.write_text("")
        self.process = subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", self.folder / "sshd_config", "-E", log])
        try:
            wait_for("sshd", lambda: "listening" in log.read_text())
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def logins(self) -> int:
        return (self.folder / "log").read_text().count("Accepted publickey")

    def entry(self, **changes: object) -> Json:
        """What a source has as `ssh`."""
        place = {"host": "127.0.0.1", "port": self.port, "user": getpass.getuser()}
        keys = {"key_file": str(self.folder / "ed25519"), "host_key": self.public_key("host_ed25519")}
        return {key: value for key, value in (place | keys | changes).items() if value is not None}
