"""Lakes that a release left behind. tests/released/make packs them, and test_upgrade.py carries on with them.

The packed lakes were loaded from `TABLES`, `FIRST` and `SECOND`, so those must stay as they are."""

import fcntl
import io
import json
import os
import shutil
import tarfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.command import Json
from harness.emulator import Emulator
from harness.machine import REPOSITORY, wait_for
from harness.postgres import Database
from harness.project import Project
from harness.runtime import invoke, sample_event
from harness.servers import PASSWORD

PACKED = REPOSITORY / "tests/released/v1"
# Iceberg's metadata holds absolute paths, so a lake can be read only where it was written.
LOCAL_LAKE = Path("/tmp/tidemark-released-lake")

ROWS = 30
TABLES: Json = {
    "orders": {"cursor": ["updated_at", "id"]},
    "countries": {"strategy": "hash"},
    "events": {"cursor": "id", "write": "append"},
    "customers": {"cursor": "updated_at", "write": "history"},
}


@dataclass
class Change:
    sql: str
    files: dict[str, range]


FIRST = Change(
    f"""CREATE TABLE orders (id bigint PRIMARY KEY, total numeric(10,2), updated_at timestamptz NOT NULL);
        CREATE TABLE countries (code text PRIMARY KEY, name text);
        CREATE TABLE events (id int PRIMARY KEY, kind text);
        CREATE TABLE customers (id int PRIMARY KEY, city text, updated_at timestamptz NOT NULL);
        INSERT INTO orders SELECT n, n * 1.25, timestamptz '2020-01-01Z' + n * interval '1 hour'
            FROM generate_series(1, {ROWS}) n;
        INSERT INTO countries SELECT 'c' || id, 'old' FROM orders;
        INSERT INTO events SELECT id, 'click' FROM orders;
        INSERT INTO customers SELECT id, 'Oslo', updated_at FROM orders""",
    {"a.csv": range(10), "b.csv": range(10, 20), "c.csv": range(20, ROWS)},
)
SECOND = Change(
    """UPDATE orders SET total = 0, updated_at = '2020-02-01Z' WHERE id IN (1, 2);
       UPDATE countries SET name = 'new' WHERE code = 'c1'; DELETE FROM countries WHERE code = 'c2';
       INSERT INTO events VALUES (31, 'view');
       UPDATE customers SET city = 'Porto', updated_at = '2020-02-01Z' WHERE id = 1""",
    {"d.csv": range(30, 32)},
)


class Lake(Project, ABC):
    """The tables of `TABLES` in the source `shop`, and `partner.prices`, which is fed by files."""

    venue: str

    def __init__(self, folder: Path, database: Database) -> None:
        super().__init__(folder, database)
        self.files_dropped: dict[str, range] = {}

    def definition(self) -> Json:
        # However old the packed lake is, upkeep must leave what a rollback needs.
        kept = {"retain": {"runs": "forever", "snapshots": "forever"}}
        small = {"batch_rows": ROWS // 3}
        shop = {**self.source, "tables": {name: entry | small for name, entry in TABLES.items()}}
        partner = {"files": "./inbox", "tables": {"prices": small}}
        return {"sources": {"shop": shop | kept, "partner": partner | kept}}

    def change(self, change: Change) -> None:
        self.database.sql(change.sql)
        self.files_dropped |= change.files
        for name, ids in change.files.items():
            self.drop(name, "id\n" + "".join(f"{id}\n" for id in ids))

    def history(self) -> dict[str, list[Json]]:
        """Each table's runs, oldest first."""
        tables = self.tables("runs", "--limit", 1000)
        return {it["name"].split(".")[1]: sorted(it["runs"], key=lambda run: run["run"]) for it in tables}

    def pack(self, scenario: str) -> None:
        with tarfile.open(PACKED / f"{self.venue}-{scenario}.tar.xz", "w:xz") as archive:
            for name, content in sorted(self.contents().items()):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))

    def unpack(self, scenario: str) -> None:
        with tarfile.open(PACKED / f"{self.venue}-{scenario}.tar.xz") as archive:
            self.restore({member.name: file.read() for member in archive if (file := archive.extractfile(member))})

    @abstractmethod
    def drop(self, name: str, content: str) -> None: ...

    @abstractmethod
    def load(self) -> Counter[str]:
        """Brings the tables up to date, and returns how many rows that extracted from each."""

    @abstractmethod
    def order(self, *arguments: object) -> None:
        """Gives a command that reads no source. It must succeed."""

    @abstractmethod
    def load_a_part(self) -> None:
        """Leaves each table with one batch applied, one committed, and more to read."""

    @abstractmethod
    def contents(self) -> dict[str, bytes]: ...

    @abstractmethod
    def restore(self, contents: dict[str, bytes]) -> None: ...


class LocalLake(Lake):
    venue = "local"

    def __init__(self, folder: Path, database: Database) -> None:
        super().__init__(folder, database)
        self.lake, self.inbox = LOCAL_LAKE, folder / "inbox"
        self.inbox.mkdir()
        self.config.write_text(json.dumps({"lake": str(self.lake), **self.definition()}))

    def drop(self, name: str, content: str) -> None:
        (self.inbox / name).write_text(content)

    def load(self) -> Counter[str]:
        return extracted(self.tables("run"))

    def order(self, *arguments: object) -> None:
        self.text(*arguments)

    def load_a_part(self) -> None:
        self.text("run", "--max-batches", 1)
        self.text("run", "--max-batches", 1, "--stop-after", "raw")

    def contents(self) -> dict[str, bytes]:
        return {str(path.relative_to(self.lake)): path.read_bytes() for path in self.files(".")}

    def restore(self, contents: dict[str, bytes]) -> None:
        for name, content in contents.items():
            (self.lake / name).parent.mkdir(parents=True, exist_ok=True)
            (self.lake / name).write_bytes(content)


@contextmanager
def local_lake(folder: Path, database: Database) -> Iterator[LocalLake]:
    """Waits until no other process uses `LOCAL_LAKE`. Afterwards the lake is moved into the folder."""
    with open(os.open(f"{LOCAL_LAKE}.lock", os.O_RDONLY | os.O_CREAT, 0o644)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(LOCAL_LAKE, ignore_errors=True)
        LOCAL_LAKE.mkdir()
        try:
            yield LocalLake(folder, database)
        finally:
            shutil.move(LOCAL_LAKE, folder / "lake")


class StackLake(Lake):
    """A bare stack that the command can find. It has no triggers, so events are handed to the binaries from here."""

    venue = "stack"
    RECIPIENTS = {"EXTRACT": "extractor", "PROCESS": "zone-processor", "REGISTER": "catalog"}
    OUTPUTS = [
        "Bucket",
        "StateTable",
        "DatabasePrefix",
        "SecretPrefix",
        "ExtractQueue",
        "ProcessQueue",
        "RegisterQueue",
    ]

    def __init__(self, folder: Path, database: Database, emulator: Emulator, scenario: str) -> None:
        super().__init__(folder, database)
        self.name = f"released{scenario.replace('-', '')}"
        self.variables = emulator.bare_stack(self.name)
        self.s3, self.dynamodb, self.glue, self.sqs = map(emulator.client, ["s3", "dynamodb", "glue", "sqs"])
        self.notified: set[str] = set()
        self.results: list[Json] = []

        settings = {key.removeprefix("TIDEMARK_").replace("_", ""): value for key, value in self.variables.items()}
        outputs = {name: {"Value": settings[name.upper()]} for name in self.OUTPUTS}
        template = {"Resources": {"Unused": {"Type": "AWS::SQS::Queue"}}, "Outputs": outputs}
        (folder / "template.json").write_text(json.dumps(template))
        emulator.create_stack(self.name, folder / "template.json")
        self.options, self.environment = ["--stack", self.name], emulator.environment
        self.reader_properties = emulator.reader_properties()

        secret = f"tidemark/{self.name}"
        emulator.client("secretsmanager").create_secret(Name=secret, SecretString=json.dumps({"password": PASSWORD}))
        self.source = {"url": database.url(password=None), "secret": secret}
        self.config.write_text(json.dumps(self.definition()))
        self.text("apply")

    def drop(self, name: str, content: str) -> None:
        self.s3.put_object(Bucket=self.name, Key=f"inbox/{name}", Body=content)

    def keys(self, prefix: str = "") -> set[str]:
        return {item["Key"] for item in self.s3.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", [])}

    def take(self, job: str) -> list[str]:
        url = self.variables[f"TIDEMARK_{job}_QUEUE"]
        reply = self.sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)
        for message in reply.get("Messages", []):
            self.sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        return [message["Body"] for message in reply.get("Messages", [])]

    def invoke(self, binary: str, records: list[Json]) -> bool:
        """Returns whether there was anything to do."""
        if records:
            reply, log = invoke(binary, {"Records": records}, self.variables)
            assert reply.get("batchItemFailures") == [], (reply, log)
            assert all(result["status"] != "failed" for result in reply["results"]), (reply, log)
            self.results += reply["results"]
        return bool(records)

    def deliver_tasks(self, job: str) -> bool:
        (record,) = sample_event("extractor/sqs", self.name)["Records"]
        return self.invoke(self.RECIPIENTS[job], [record | {"body": body} for body in self.take(job)])

    def deliver_manifests(self) -> bool:
        (record,) = sample_event("zone-processor/s3-manifest", self.name)["Records"]
        new = sorted(self.keys("manifests/") - self.notified)
        self.notified.update(new)
        return self.invoke("zone-processor", [record | {"s3": record["s3"] | {"object": {"key": it}}} for it in new])

    def load(self) -> Counter[str]:
        self.results.clear()
        invoke("scheduler", {"tables": []}, self.variables)
        while self.deliver_tasks("EXTRACT") or self.deliver_tasks("PROCESS") or self.deliver_manifests():
            pass
        while self.deliver_tasks("REGISTER"):
            pass
        return extracted(self.results)

    def order(self, *arguments: object) -> None:
        def is_done() -> bool:
            self.deliver_tasks("PROCESS")
            return process.poll() is not None

        process = self.start(*arguments)
        try:
            wait_for(f"{arguments}", is_done, seconds=200)
        finally:
            process.kill()
            output = process.communicate()
        assert process.returncode == 0, output

    def load_a_part(self) -> None:
        invoke("scheduler", {"tables": []}, self.variables)
        for job in self.RECIPIENTS:
            self.deliver_tasks(job)
        self.deliver_manifests()
        self.deliver_tasks("EXTRACT")
        self.deliver_tasks("PROCESS")

    def contents(self) -> dict[str, bytes]:
        tables = []
        for zone in ["source", "raw", "curated"]:
            database = {"DatabaseName": f"{self.name}_{zone}"}
            for table in self.glue.get_tables(**database)["TableList"]:
                partitions = self.glue.get_partitions(**database, TableName=table["Name"])["Partitions"]
                given = only(table, "Name", "TableType", "Parameters", "PartitionKeys", "StorageDescriptor")
                tables.append([database, given, [only(it, "Values", "StorageDescriptor") for it in partitions]])
        services = {
            "dynamodb": self.dynamodb.scan(TableName=self.name)["Items"],
            "glue": tables,
            "sqs": {
                job: [body for some in iter(partial(self.take, job), []) for body in some] for job in self.RECIPIENTS
            },
            "notified": sorted(self.notified),
        }
        keys = self.keys() - self.keys("config/") - self.keys("inbox/")
        objects = {f"s3/{key}": self.s3.get_object(Bucket=self.name, Key=key)["Body"].read() for key in keys}
        return objects | {"services.json": json.dumps(services, indent=1).encode()}

    def restore(self, contents: dict[str, bytes]) -> None:
        services = json.loads(contents.pop("services.json"))
        for name, content in contents.items():
            self.s3.put_object(Bucket=self.name, Key=name.removeprefix("s3/"), Body=content)
        for item in services["dynamodb"]:
            self.dynamodb.put_item(TableName=self.name, Item=item)
        for database, table, partitions in services["glue"]:
            self.glue.create_table(**database, TableInput=table)
            for partition in partitions:
                self.glue.create_partition(**database, TableName=table["Name"], PartitionInput=partition)
        for job, bodies in services["sqs"].items():
            for body in bodies:
                self.sqs.send_message(QueueUrl=self.variables[f"TIDEMARK_{job}_QUEUE"], MessageBody=body)
        self.notified = set(services["notified"])


def extracted(reports: list[Json]) -> Counter[str]:
    rows = Counter[str]()
    for report in reports:
        if report.get("rows_extracted"):
            rows[report["name"].split(".")[1]] += report["rows_extracted"]
    return rows


def only(document: Json, *keys: str) -> Json:
    return {key: document[key] for key in keys if key in document}
