"""The four binaries on a bare stack, for the table `shop.orders`."""

import json
from typing import Any

from pyiceberg.table import Table

from harness.command import Json
from harness.emulator import Emulator
from harness.project import Project
from harness.runtime import invoke, sample_event
from harness.servers import PASSWORD

TASK = {"table": "shop.orders"}


class Functions:
    def __init__(self, emulator: Emulator, project: Project) -> None:
        self.emulator, self.project, self.sql = emulator, project, project.database.sql
        self.variables = emulator.bare_stack()
        self.name = self.variables["TIDEMARK_BUCKET"]
        self.glue = emulator.client("glue")
        self.lines: list[Json] = []
        secret = json.dumps({"username": "reader", "password": PASSWORD})
        emulator.client("secretsmanager").create_secret(Name=self.name, SecretString=secret)
        project.source = {"url": project.database.url(password=None), "secret": self.name}

    def apply(self, jobs: Json | None = None, **tables: Json) -> None:
        definition = {"sources": {"shop": {**self.project.source, "tables": tables}}, "jobs": jobs or {}}
        self.put("config/tidemark.yaml", json.dumps(definition))

    def put(self, key: str, body: str) -> None:
        self.emulator.client("s3").put_object(Bucket=self.name, Key=key, Body=body)

    def objects(self) -> dict[str, bytes]:
        listing = self.emulator.client("s3").list_objects_v2(Bucket=self.name)["Contents"]
        return {item["Key"]: self.read(item["Key"]) for item in listing}

    def invoke(self, binary: str, event: Json = TASK, endpoint: str | None = None, **options: Any) -> Json:
        variables = self.variables | ({"AWS_ENDPOINT_URL": endpoint} if endpoint else {})
        reply, self.log = invoke(binary, event, variables, **options)
        self.lines += map(json.loads, self.log.splitlines())
        return reply

    def result(self, binary: str, event: Json = TASK, **options: Any) -> Any:
        reply = self.invoke(binary, event, **options)
        assert reply.get("batchItemFailures") == [], reply
        return reply["results"][0]

    def sample(self, path: str) -> Json:
        return self.invoke(path.split("/")[0], sample_event(path, self.name))

    def load(self, sql: str = "") -> None:
        if sql:
            self.sql(sql)
        assert [self.result(binary)["status"] for binary in ["extractor", "zone-processor"]] == ["ok", "ok"]

    def drain(self, tasks: list[Json]) -> None:
        """Gives the extractor these tasks, and all that follow from them."""
        while tasks := tasks + self.queued("EXTRACT"):
            assert self.result("extractor", tasks.pop(0))["status"] in {"ok", "partial", "busy"}, self.log

    def assert_equal(self) -> None:
        self.project.assert_holds(self.curated().scan().to_arrow(), "orders")

    def curated(self) -> Table:
        return self.emulator.catalog.load_table(f"{self.name}_curated.shop_orders")

    def read(self, place: str) -> bytes:
        """Takes a key or a URL."""
        key = place.removeprefix(f"s3://{self.name}/")
        return bytes(self.emulator.client("s3").get_object(Bucket=self.name, Key=key)["Body"].read())

    def ids(self) -> list[int]:
        return sorted(self.curated().scan().to_arrow()["id"].to_pylist())

    def table(self, zone: str) -> Any:
        return self.glue.get_table(DatabaseName=f"{self.name}_{zone}", Name="shop_orders")["Table"]

    def queued(self, job: str) -> list[Json]:
        sqs, url = self.emulator.client("sqs"), self.variables[f"TIDEMARK_{job}_QUEUE"]
        messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, VisibilityTimeout=600).get("Messages", [])
        return [json.loads(message["Body"]) for message in messages]

    def item(self, key: str) -> Any:
        place = {"pk": {"S": "shop.orders"}, "sk": {"S": key}}
        return self.emulator.client("dynamodb").get_item(TableName=self.name, Key=place)["Item"]

    def record(self, key: str) -> Any:
        return json.loads(self.item(key)["body"]["S"])

    def edit_record(self, key: str, **fields: object) -> None:
        dynamodb, item = self.emulator.client("dynamodb"), self.item(key)
        item["body"]["S"] = json.dumps(json.loads(item["body"]["S"]) | fields)
        dynamodb.put_item(TableName=self.name, Item=item)
