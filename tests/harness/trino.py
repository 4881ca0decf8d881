"""Trino, the engine of Athena, on the emulator's Glue and S3, or on SeaweedFS."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import trino

from harness.emulator import Emulator
from harness.machine import TOOLS, free_port, wait_for
from harness.seaweedfs import SeaweedFS

HOME = TOOLS / "trino"


class Trino:
    def __init__(self, folder: Path, lake: Emulator | SeaweedFS) -> None:
        self.port = free_port()
        (server,) = (path.parents[1] for path in HOME.rglob("plugin/iceberg"))
        (folder / "plugin").mkdir(parents=True)
        (folder / "plugin/iceberg").symlink_to(server / "plugin/iceberg")
        (folder / "etc/catalog").mkdir(parents=True)
        login = {"region": "us-east-1", "aws-access-key": os.environ["AWS_ACCESS_KEY_ID"]}
        login["aws-secret-key"] = os.environ["AWS_SECRET_ACCESS_KEY"]
        catalog = {"connector.name": "iceberg", "hive.s3.endpoint": lake.url}
        if isinstance(lake, SeaweedFS):
            catalog |= {"iceberg.catalog.type": "rest", "iceberg.rest-catalog.uri": lake.catalog_url}
        else:
            catalog |= {"iceberg.catalog.type": "glue", "hive.metastore.glue.endpoint-url": lake.url}
            catalog |= {f"hive.metastore.glue.{key}": value for key, value in login.items()}
        catalog |= {f"hive.s3.{key}": value for key, value in login.items()}
        write_properties(folder / "etc/catalog/iceberg.properties", catalog | {"hive.s3.path-style-access": "true"})
        write_properties(
            folder / "etc/config.properties",
            {
                "node.environment": "test",
                "node.bind-ip": "127.0.0.1",
                "node.internal-address": "127.0.0.1",
                "http-server.http.port": self.port,
                "discovery.uri": f"http://127.0.0.1:{self.port}",
                "plugin.dir": folder / "plugin",
            },
        )
        flags = ["-Xmx2G", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true"]
        flags += ["-Dcom.amazonaws.sdk.disableEc2Metadata=true", "-Dconfig=etc/config.properties"]
        java = shutil.which("java", path=f"{HOME}/bin:{HOME}/lib/jvm/bin") or "java"
        command = [java, *flags, "-cp", f"{server}/lib/*", "io.trino.server.TrinoServer"]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)
        try:
            wait_for("Trino", self.is_up, seconds=180)
        except BaseException:
            self.stop()
            raise

    def is_up(self) -> bool:
        assert self.process.poll() is None, "Trino has ended"
        try:
            return bool(self.sql("SELECT count(*) FROM system.runtime.nodes"))
        except (trino.exceptions.Error, OSError):
            return False

    def sql(self, statement: str, schema: str | None = None) -> list[Any]:
        place = {"catalog": "iceberg", "schema": schema, "timezone": "UTC"}
        connect: Any = trino.dbapi.connect
        with connect("127.0.0.1", self.port, "test", **place) as connection:
            return [tuple(row) for row in connection.cursor().execute(statement).fetchall()]

    def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def write_properties(path: Path, properties: dict[str, Any]) -> None:
    path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
