"""Private MySQL and MariaDB servers, with TLS, in a zone far from UTC."""

import getpass
import os
import shutil
import subprocess
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow
import pymysql

from harness.command import is_text
from harness.machine import wait_for
from harness.servers import PASSWORD, PrivateServer

FLAVOURS = ["mysql", "mariadb"]
MYSQLD = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tidemark/mysql/bin/mysqld"
SETTINGS = [
    *["--bind-address=127.0.0.1", "--default-time-zone=-07:00", "--character-set-server=utf8mb4", "--server-id=1"],
    *["--log-bin=log", "--binlog-format=ROW", "--binlog-row-metadata=FULL", "--sync-binlog=0", "--skip-name-resolve"],
    *[
        "--innodb-flush-log-at-trx-commit=0",
        "--performance-schema=OFF",
        "--ssl-cert=server.crt",
        "--ssl-key=server.key",
    ],
]


class Connection:
    def __init__(self, server: "Server", database: str | None = None) -> None:
        self.driver = pymysql.connect(
            unix_socket=str(server.folder / "socket"),
            user="root",
            database=database,
            autocommit=True,
            client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS,
            init_command="SET time_zone = '+00:00', sql_mode = ''",
            ssl_disabled=True,
        )

    def execute(self, statements: str) -> list[Any]:
        """Returns the rows of the last statement."""
        with self.driver.cursor() as cursor:
            cursor.execute(statements)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
        return list(rows)

    def close(self) -> None:
        if self.driver.open:
            self.driver.close()


class Server(PrivateServer):
    """`reader` has SELECT and PROCESS, `owner` may also replicate, and `blind` has only SELECT."""

    def __init__(self, flavour: str, has_gtids: bool = True, settings: tuple[str, ...] = ()) -> None:
        super().__init__(flavour)
        self.flavour = flavour
        # A server that starts deletes the temporary tables in its tmpdir, whoever made them.
        place = ["--no-defaults", f"--user={getpass.getuser()}", f"--datadir={self.data}", f"--tmpdir={self.folder}"]
        if flavour == "mysql":
            self.run(
                MYSQLD, *place, "--initialize-insecure", "--innodb-redo-log-capacity=8M", "--auto-generate-certs=0"
            )
            gtids = ["--gtid-mode=ON", "--enforce-gtid-consistency"] if has_gtids else ["--gtid-mode=OFF"]
            command = [str(MYSQLD), *place, "--mysqlx=OFF", *gtids]
        else:
            self.run("mariadb-install-db", *place, "--auth-root-authentication-method=normal", "--skip-test-db")
            command = [shutil.which("mariadbd") or "/usr/sbin/mariadbd", *place]
        self.issue_certificate()
        with (self.folder / "log").open("w") as log:
            addresses = [f"--port={self.port}", f"--socket={self.folder}/socket"]
            self.process = subprocess.Popen([*command, *addresses, *SETTINGS, *settings], stdout=log, stderr=log)
        self.admin = wait_for(flavour, self.try_connecting)
        for user, grants in [("blind", ""), ("reader", ", PROCESS"), ("owner", ", PROCESS")]:
            self.admin.execute(f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'; GRANT SELECT{grants} ON *.* TO {user}")
        self.admin.execute("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO owner")

    def try_connecting(self) -> Connection | None:
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return Connection(self)
        except pymysql.OperationalError:
            return None

    def remove(self) -> None:
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)


class Database:
    def __init__(self, server: Server) -> None:
        self.server, self.user = server, "reader"
        self.name = f"test_{uuid.uuid4().hex[:12]}"
        server.admin.execute(f"CREATE DATABASE {self.name}")
        self.connections: list[Connection] = []
        self.sql = self.connect().execute

    def url(self, password: str | None = PASSWORD, host: str = "127.0.0.1", port: int | None = None) -> str:
        login = f"{self.user}:{password}" if password else self.user
        return f"mysql://{login}@{host}:{port or self.server.port}/{self.name}"

    def connect(self) -> Connection:
        self.connections.append(Connection(self.server, self.name))
        return self.connections[-1]

    def allow_capture(self) -> None:
        self.user = "owner"

    def rows_as(self, relation: str, schema: pyarrow.Schema) -> list[Any]:
        """The oracle: the server's own text where the lake has text, and its driver's values elsewhere."""
        described = self.sql(f"SHOW COLUMNS FROM {relation}")
        pairs = zip(described, schema, strict=True)
        columns = ", ".join(expression(name, source_type, field.type) for (name, source_type, *_), field in pairs)
        return [tuple(map(as_in_lake, row, schema.types)) for row in self.sql(f"SELECT {columns} FROM {relation}")]

    def close(self) -> None:
        for connection in self.connections:
            connection.close()


def expression(name: str, source_type: str, lake_type: pyarrow.DataType) -> str:
    quoted = "`" + name.replace("`", "``") + "`"
    if is_text(lake_type):
        return f"CAST({quoted} AS CHAR CHARACTER SET utf8mb4)"
    if pyarrow.types.is_floating(lake_type):
        return f"CAST({quoted} AS DOUBLE)"
    return f"{quoted} + 0" if source_type.startswith("bit") else quoted


def as_in_lake(value: Any, lake_type: pyarrow.DataType) -> Any:
    if pyarrow.types.is_temporal(lake_type) and not isinstance(value, date):
        # The driver gives an impossible date as text.
        return None
    if isinstance(value, datetime) and lake_type.tz:
        return value.replace(tzinfo=UTC)
    return Decimal(value) if isinstance(value, int) and pyarrow.types.is_decimal(lake_type) else value
