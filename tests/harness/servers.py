"""What the private database servers have in common."""

import shutil
import tempfile
from pathlib import Path

from harness.machine import call, free_port

PASSWORD = "correct-horse-battery"


class PrivateServer:
    def __init__(self, kind: str, owner: str | None = None) -> None:
        self.owner = owner
        self.folder = Path(tempfile.mkdtemp(prefix=f"tidemark-{kind}-"))
        self.data = self.folder / "data"
        self.certificate = self.folder / "authority.pem"
        self.port = free_port()
        if self.owner:
            shutil.chown(self.folder, self.owner)
        self.folder.chmod(0o755)

    def run(self, *command: object) -> str:
        return call(*command, user=self.owner, cwd=self.folder)

    def issue_certificate(self) -> None:
        """For `localhost`, and not for 127.0.0.1."""
        request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        self.run(*request, "-subj", "/CN=authority", "-keyout", "authority.key", "-out", self.certificate)
        signed = ["-CA", self.certificate, "-CAkey", "authority.key", "-subj", "/CN=localhost"]
        extensions = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
        self.run(*request, *signed, *extensions, "-keyout", "data/server.key", "-out", "data/server.crt")
