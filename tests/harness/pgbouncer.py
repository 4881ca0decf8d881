"""A private PgBouncer in transaction mode, in front of a private cluster."""

import shutil
import socket
import subprocess

from harness.machine import wait_for
from harness.postgres import OWNER, Cluster
from harness.servers import PASSWORD, PrivateServer


class Pgbouncer(PrivateServer):
    def __init__(self, cluster: Cluster, pool_size: int) -> None:
        super().__init__("pgbouncer", OWNER)
        (self.folder / "users").write_text(f'"reader" "{PASSWORD}"\n"owner" "{PASSWORD}"\n')
        settings = [
            f"[databases]\n* = host={cluster.folder} port={cluster.port}",
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =",
            f"auth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = {pool_size}\n",
        ]
        (self.folder / "settings.ini").write_text("\n".join(settings))
        command = [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "--quiet", "settings.ini"]
        self.process = subprocess.Popen(command, user=self.owner, cwd=self.folder)
        try:
            wait_for("PgBouncer", self.is_up)
        except BaseException:
            self.remove()
            raise

    def is_up(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def remove(self) -> None:
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)
