"""A private PostgreSQL cluster, with TLS, and a role that has only SELECT."""

import os
import shutil
import tempfile
import uuid
from pathlib import Path
from typing import Any

import psycopg

from harness.machine import call, free_port

PASSWORD = "correct-horse-battery"
# A query that calls gate() stalls for as long as someone holds advisory lock 1.
GATE = """CREATE FUNCTION gate() RETURNS bool STABLE LANGUAGE sql
          AS 'SELECT pg_advisory_xact_lock_shared(1); SELECT true'"""
# PostgreSQL refuses to run as root.
OWNER = "nobody" if os.geteuid() == 0 else None


def program(name: str) -> Path:
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    return Path(shutil.which("initdb") or installed[-1]).resolve().with_name(name)


class Cluster:
    def __init__(self, primary: "Cluster | None" = None, host: str = "127.0.0.1") -> None:
        self.host = host
        self.folder = Path(tempfile.mkdtemp(prefix="tidemark-postgres-"))
        self.data = self.folder / "data"
        self.certificate = self.folder / "authority.pem"
        self.port = free_port()
        if OWNER:
            shutil.chown(self.folder, OWNER)
        self.folder.chmod(0o755)
        if primary:
            source = ["--host", primary.folder, "--port", primary.port, "--username", "postgres"]
            self.run(program("pg_basebackup"), *source, "--pgdata", self.data, "-R", "--checkpoint", "fast")
        else:
            options = ["--auth-local=trust", "--auth-host=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"]
            self.run(program("initdb"), "--username=postgres", *options, self.data)
            with (self.data / "pg_hba.conf").open("a") as rules:
                rules.write("host all all samenet scram-sha-256\n")
        self.issue_certificate()
        self.start()
        if not primary:
            with self.connect("postgres") as admin:
                admin.execute(f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'")

    def run(self, *command: object) -> str:
        return call(*command, user=OWNER, cwd=self.folder)

    def issue_certificate(self) -> None:
        """For `localhost`, and not for 127.0.0.1."""
        request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        self.run(*request, "-subj", "/CN=authority", "-keyout", "authority.key", "-out", self.certificate)
        signed = ["-CA", self.certificate, "-CAkey", "authority.key", "-subj", "/CN=localhost"]
        extensions = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
        self.run(*request, *signed, *extensions, "-keyout", "data/server.key", "-out", "data/server.crt")

    def start(self) -> None:
        settings = (
            f"-p {self.port} -k {self.folder} -c listen_addresses={self.host} -c ssl=on -c fsync=off "
            "-c max_prepared_transactions=4 -c autovacuum=off"
        )
        self.run(program("pg_ctl"), "start", "--wait", "-D", self.data, "-l", self.folder / "log", "-o", settings)

    def stop(self, mode: str = "fast") -> None:
        self.run(program("pg_ctl"), "stop", "--wait", "-D", self.data, "-m", mode)

    def remove(self) -> None:
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def connect(self, database: str) -> psycopg.Connection[Any]:
        settings = "-c TimeZone=UTC"
        return psycopg.connect(
            host=str(self.folder), port=self.port, user="postgres", dbname=database, autocommit=True, options=settings
        )


class Database:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.name = f"test_{uuid.uuid4().hex[:12]}"
        with cluster.connect("postgres") as admin:
            admin.execute(f"CREATE DATABASE {self.name}")
        self.connections: list[psycopg.Connection[Any]] = []
        self.admin = self.connect()
        self.sql("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader")
        self.sql("ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO reader")

    def url(self, password: str | None = PASSWORD, host: str = "127.0.0.1", port: int | None = None) -> str:
        login = f"reader:{password}" if password else "reader"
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

    def close(self) -> None:
        for connection in self.connections:
            connection.close()
