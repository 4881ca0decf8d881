"""A private PostgreSQL cluster, with TLS, and a role that has only SELECT."""

import base64
import hashlib
import hmac
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import psycopg
import pyarrow

from harness.command import is_text
from harness.machine import call
from harness.servers import PASSWORD, PrivateServer

# A query that calls gate() stalls for as long as someone holds advisory lock 1.
GATE = """CREATE FUNCTION gate() RETURNS bool STABLE LANGUAGE sql
          AS 'SELECT pg_advisory_xact_lock_shared(1); SELECT true'"""
# PostgreSQL refuses to run as root.
OWNER = "nobody" if os.geteuid() == 0 else None


def program(name: str) -> Path:
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    return Path(shutil.which("initdb") or installed[-1]).resolve().with_name(name)


def cheap_verifier(password: str) -> str:
    """SCRAM's, with one round. The usual 4096 take an unoptimised binary longer than the rest of a small run."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    client, server = (hmac.digest(salted, name, "sha256") for name in [b"Client Key", b"Server Key"])
    parts = (base64.b64encode(part).decode() for part in [salt, hashlib.sha256(client).digest(), server])
    return "SCRAM-SHA-256$1:{}${}:{}".format(*parts)


class Cluster(PrivateServer):
    program = staticmethod(program)

    def __init__(self, primary: "Cluster | None" = None, host: str = "127.0.0.1") -> None:
        self.host = host
        super().__init__("postgres", OWNER)
        if primary:
            source = ["--host", primary.folder, "--port", primary.port, "--username", "postgres"]
            self.run(self.program("pg_basebackup"), *source, "--pgdata", self.data, "-R", "--checkpoint", "fast")
        else:
            options = ["--auth-local=trust", "--auth-host=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"]
            self.run(self.program("initdb"), "--username=postgres", *options, self.data)
            with (self.data / "pg_hba.conf").open("a") as rules:
                rules.write("host all all samenet scram-sha-256\n")
        self.issue_certificate()
        self.start()
        if not primary:
            with self.connect("postgres") as admin:
                admin.execute(f"CREATE ROLE reader LOGIN PASSWORD '{cheap_verifier(PASSWORD)}'")
                admin.execute(f"CREATE ROLE owner LOGIN REPLICATION PASSWORD '{cheap_verifier(PASSWORD)}'")

    def start(self) -> None:
        settings = (
            f"-p {self.port} -k {self.folder} -c listen_addresses={self.host} -c ssl=on -c fsync=off "
            "-c max_prepared_transactions=4 -c autovacuum=off -c wal_level=logical -c max_replication_slots=100"
        )
        self.run(self.program("pg_ctl"), "start", "--wait", "-D", self.data, "-l", self.folder / "log", "-o", settings)

    def stop(self, mode: str = "fast") -> None:
        self.run(self.program("pg_ctl"), "stop", "--wait", "-D", self.data, "-m", mode)

    def remove(self) -> None:
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def connect(self, database: str) -> psycopg.Connection[Any]:
        settings = "-c TimeZone=UTC"
        return psycopg.connect(
            host=str(self.folder), port=self.port, user="postgres", dbname=database, autocommit=True, options=settings
        )


class Database:
    def __init__(self, cluster: Cluster, options: str = "", name: str = "") -> None:
        self.cluster = cluster
        self.name = name or f"test_{uuid.uuid4().hex[:12]}"
        with cluster.connect("postgres") as admin:
            # With fsync off, copying the files is cheaper than logging each of their pages.
            strategy = "STRATEGY FILE_COPY" if admin.info.server_version >= 150000 else ""
            admin.execute(f"CREATE DATABASE {self.name} {strategy} {options}")
        self.connections: list[psycopg.Connection[Any]] = []
        self.user = "reader"
        self.admin = self.connect()
        self.sql("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader")
        self.sql("ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO reader")

    def url(self, password: str | None = PASSWORD, host: str = "127.0.0.1", port: int | None = None) -> str:
        login = f"{self.user}:{password}" if password else self.user
        return f"postgres://{login}@{host}:{port or self.cluster.port}/{self.name}"

    def connect(self) -> psycopg.Connection[Any]:
        self.connections.append(self.cluster.connect(self.name))
        return self.connections[-1]

    def sql(self, statements: str) -> list[Any]:
        result = self.admin.execute(statements)
        return result.fetchall() if result.description else []

    def script(self, text: str) -> None:
        where = ["-h", self.cluster.folder, "-p", self.cluster.port, "-U", "postgres", "-d", self.name]
        call(program("psql"), *where, "--no-psqlrc", "--quiet", "-v", "ON_ERROR_STOP=1", input=text)

    def allow_capture(self) -> None:
        """From now on Tidemark logs in as a role that may replicate, and that owns the tables which `sql` makes."""
        self.sql(f"ALTER DATABASE {self.name} OWNER TO owner; SET ROLE owner")
        self.user = "owner"

    def rows_as(self, relation: str, schema: pyarrow.Schema) -> list[Any]:
        """The oracle: PostgreSQL's own text where the lake has text, and its driver's values elsewhere."""
        described = self.admin.execute(f"SELECT * FROM {relation} LIMIT 0").description or []
        pairs = zip(described, schema, strict=True)
        columns = ", ".join(expression(column.name, column.type_display, field.type) for column, field in pairs)
        return self.sql(f"SELECT {columns} FROM {relation}")

    def close(self) -> None:
        for connection in self.connections:
            connection.close()


def expression(name: str, source_type: str, lake_type: pyarrow.DataType) -> str:
    quoted = '"' + name.replace('"', '""') + '"'
    if source_type.startswith("bpchar"):
        return quoted
    if source_type == "money":
        return f"{quoted}::numeric::text"
    element = getattr(lake_type, "value_type", lake_type)
    cast = "text" if is_text(element) else "float8" if pyarrow.types.is_float32(element) else ""
    return f"{quoted}::{cast}{'' if element == lake_type else '[]'}" if cast else quoted
