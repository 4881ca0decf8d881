"""SeaweedFS's Iceberg catalog, behind a proxy that adds what it lacks: atomic commits, logins, and S3 Tables' rules."""

import hashlib
import json
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

import boto3
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import Table

from harness.command import Command, Json
from harness.runtime import Handler, Reply, relay, serving
from harness.seaweedfs import SeaweedFS

ARN = "arn:aws:s3tables:us-east-1:111122223333:bucket/warehouse"
NAME = re.compile(r"[a-z0-9]([a-z0-9_]*[a-z0-9])?")
CLIENT = {"client_id": "loader", "client_secret": "a secret & more"}
METADATA_LIMIT = 5_000_000


def make_table_bucket(server: SeaweedFS) -> None:
    boto3.client("s3tables", endpoint_url=server.url).create_table_bucket(name="warehouse")


def answer(status: int, content: Json) -> Reply:
    return status, {"content-type": "application/json"}, json.dumps(content).encode()


def refusal(status: int, message: str) -> Reply:
    return answer(status, {"error": {"message": message, "type": "Refusal", "code": status}})


@dataclass
class Catalog:
    """One namespace of the server, as a plain REST catalog or as S3 Tables. Its settings may change at any time."""

    server: SeaweedFS
    is_s3_tables: bool
    namespace: str = field(default_factory=lambda: f"n{uuid.uuid4().hex[:8]}")
    url: str = ""
    # The bearer tokens that are valid. With none, no token is asked for.
    tokens: set[str] | None = None
    # The name that requests must be signed for.
    signing_name: str | None = None
    # For how many seconds the keys that it vends are valid, and when each of those expires.
    vends_for: float | None = None
    vended: dict[str, float] = field(default_factory=dict)
    # As Glue and Polaris do: whether it needs to be told a new table's location, and whether it refuses to purge.
    needs_location: bool = False
    refuses_purge: bool = False
    # Is shown each commit, and what would pass it on. It returns the reply.
    on_commit: Callable[[Json, Callable[[], Reply]], Reply] = lambda _, send: send()
    broken_rules: list[str] = field(default_factory=list)
    # SeaweedFS's own commits are not atomic.
    committing: threading.Lock = field(default_factory=threading.Lock)

    @property
    def entry(self) -> Json:
        place = {"s3_tables": ARN} if self.is_s3_tables else {"rest": f"{self.url}/iceberg", "warehouse": "lake"}
        return place | {"namespace": self.namespace}

    @property
    def environment(self) -> dict[str, str]:
        return {"AWS_ENDPOINT_URL_S3": self.url, "AWS_ENDPOINT_URL_S3TABLES": self.url}

    @property
    def reader_properties(self) -> dict[str, str]:
        return {"s3.endpoint": self.server.url, "s3.region": "us-east-1"}

    def serve(self, command: Command) -> None:
        command.top_level = command.top_level | {"catalog": self.entry}
        command.environment = command.environment | self.environment
        command.reader_properties = self.reader_properties

    def client(self) -> RestCatalog:
        """PyIceberg's, which goes round the proxy."""
        return RestCatalog("rest", uri=self.server.catalog_url, **self.reader_properties)

    def table(self, name: str = "shop_t") -> Table:
        table: Table = self.client().load_table((self.namespace, name))
        return table

    def update(self, name: str, *updates: Json) -> None:
        """Commits as a service does, with no requirement."""
        body = json.dumps({"requirements": [], "updates": updates}).encode()
        assert self.pass_on("POST", f"namespaces/{self.namespace}/tables/{name}", body)[0] == 200

    def expire_snapshots(self, name: str = "shop_t") -> None:
        metadata = self.table(name).metadata
        earlier = [it.snapshot_id for it in metadata.snapshots if it.snapshot_id != metadata.current_snapshot_id]
        self.update(name, {"action": "remove-snapshots", "snapshot-ids": earlier})

    def pass_on(self, method: str, path: str, body: bytes = b"") -> Reply:
        with self.committing:
            return relay(self.server.catalog_url, method, f"/v1/{path}", body, {"content-type": "application/json"})

    def break_rule(self, rule: str, status: int = 400) -> Reply:
        self.broken_rules.append(rule)
        return refusal(status, rule)

    def handle(self, request: Handler, body: bytes) -> Reply:
        if not request.path.startswith("/iceberg/v1/"):
            return self.handle_s3(request, body)
        path = request.path.removeprefix("/iceberg/v1/")
        if path == "oauth/tokens":
            return self.grant(body)
        if self.tokens is not None and (login := request.headers.get("Authorization", ""))[7:] not in self.tokens:
            return refusal(401, f"{login} has expired")
        if self.signing_name and not is_signed(request, body, self.signing_name):
            return refusal(403, "The signature does not match")
        warehouse = ARN if self.is_s3_tables else "lake"
        if path.startswith("config"):
            if parse_qs(urlsplit(path).query) != {"warehouse": [warehouse]}:
                return refusal(404, "The specified bucket does not exist")
            return answer(200, {"defaults": {"prefix": "overridden"}, "overrides": {"prefix": quote(warehouse, "")}})
        prefix, _, path = path.partition("/")
        if prefix != quote(warehouse, ""):
            return self.break_rule(f"the prefix is {prefix}")
        content = json.loads(body or "{}")
        if self.is_s3_tables and (rule := self.rule_against(request.command, path, content)):
            return self.break_rule(rule)
        if self.needs_location and path == f"namespaces/{self.namespace}":
            self.pass_on("POST", "namespaces", json.dumps({"namespace": [self.namespace]}).encode())
            return answer(200, {"properties": {"location": f"s3://lake/{self.namespace}/"}})
        if self.needs_location and "schema" in content and "location" not in content:
            return refusal(400, "Location information cannot be null")
        if self.refuses_purge and "purgeRequested=true" in path:
            return refusal(403, "Unable to purge")
        if "updates" in content:
            return self.on_commit(content, lambda: self.pass_on("POST", path, body))
        if "schema" in content and self.pass_on("GET", f"{path}/{content['name']}")[0] == 200:
            return refusal(409, "The table exists")
        reply = self.pass_on(request.command, path, body)
        if self.is_s3_tables and len(reply[2]) > METADATA_LIMIT:
            return self.break_rule("the metadata is too large")
        wants_keys = request.headers.get("X-Iceberg-Access-Delegation") == "vended-credentials"
        return self.with_keys(reply) if wants_keys and reply[0] == 200 and "/tables/" in path else reply

    def rule_against(self, method: str, path: str, content: Json) -> str | None:
        names = [content["name"]] if "name" in content else content.get("namespace", [])
        if not all(NAME.fullmatch(name) for name in names):
            return f"{names} is no name"
        if "schema" in content and (content.get("stage-create") is not False or "location" in content):
            return "a creation is staged, or has a location"
        if method == "DELETE" and not path.endswith("?purgeRequested=true"):
            return "a drop has no purge"
        updates = content.get("updates", [])
        if "history.expire" in json.dumps(content) or any(update.get("type") == "tag" for update in updates):
            return "expiry would stop"
        return None

    def grant(self, body: bytes) -> Reply:
        expected = CLIENT | {"grant_type": "client_credentials", "scope": "catalog"}
        if self.tokens is None or {name: values[0] for name, values in parse_qs(body.decode()).items()} != expected:
            return answer(401, {"error": "invalid_client"})
        self.tokens.add(token := uuid.uuid4().hex)
        return answer(200, {"access_token": token, "token_type": "bearer", "expires_in": 3600})

    def with_keys(self, reply: Reply) -> Reply:
        if self.vends_for is None:
            return reply
        loaded, key, expiry = json.loads(reply[2]), f"vended{len(self.vended)}", time.time() + self.vends_for
        self.vended[key] = expiry
        keys = {"s3.access-key-id": key, "s3.secret-access-key": "none", "s3.session-token": "token"}
        keys["s3.session-token-expires-at-ms"] = str(int(expiry * 1000))
        wrong = keys | {"s3.access-key-id": "wrong"}
        prefixes = [("s3://", wrong), (loaded["metadata"]["location"], keys), ("s3://another/" + "x" * 99, wrong)]
        credentials = [{"prefix": prefix, "config": config} for prefix, config in prefixes]
        return answer(200, loaded | {"config": wrong | {"s3.endpoint": self.url}, "storage-credentials": credentials})

    def handle_s3(self, request: Handler, body: bytes) -> Reply:
        if request.path.startswith("/warehouse"):
            if "list-type" in request.path or (self.is_s3_tables and request.command == "DELETE"):
                return self.break_rule(f"{request.command} {request.path}", 403)
            key = request.headers["Authorization"].split("Credential=")[1].split("/")[0]
            if self.vends_for is not None and self.vended.get(key, 0) < time.time():
                return self.break_rule(f"the key {key} is not valid", 403)
        # The server knows none of the keys that are vended.
        headers = {
            name: request.headers[name] for name in ["range", "if-none-match", "if-match"] if name in request.headers
        }
        signed = AWSRequest(request.command, self.server.url + request.path, headers, body)
        S3SigV4Auth(own_keys(), "s3", "us-east-1").add_auth(signed)
        return relay(self.server.url, request.command, request.path, body, dict(signed.headers))


def own_keys() -> Credentials:
    return Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])


def is_signed(request: Handler, body: bytes, service: str) -> bool:
    """Whether botocore comes to the same signature."""
    given = re.search(r"SignedHeaders=(\S+), Signature=(\w+)", request.headers.get("Authorization", ""))
    if not given or request.headers.get("X-Amz-Content-SHA256") != hashlib.sha256(body).hexdigest():
        return False
    headers = {name: request.headers[name] for name in given[1].split(";")}
    same = AWSRequest(request.command, f"http://{headers['host']}{request.path}", headers, body)
    same.context["timestamp"] = headers["x-amz-date"]
    signer: Any = SigV4Auth(own_keys(), service, "us-east-1")
    return bool(signer.signature(signer.string_to_sign(same, signer.canonical_request(same)), same) == given[2])


@contextmanager
def catalog_on(server: SeaweedFS, kind: str) -> Iterator[Catalog]:
    """`kind` is `rest` or `s3_tables`. Fails at its end if a rule was broken."""
    catalog = Catalog(server, kind == "s3_tables", signing_name="s3tables" if kind == "s3_tables" else None)

    class Proxy(Handler):
        def forward(self) -> None:
            status, headers, body = catalog.handle(self, self.body())
            # With a status of 0, the reply is lost.
            if status:
                self.reply(status, headers, body)

        do_GET = do_PUT = do_POST = do_DELETE = forward

    with serving(Proxy) as address:
        catalog.url = f"http://{address}"
        yield catalog
    assert catalog.broken_rules == []
