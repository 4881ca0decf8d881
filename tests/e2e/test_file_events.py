"""The zone processor's binary, given the events of files and streams one at a time."""

import base64
import json
from urllib.parse import quote_plus

import pytest

from harness.command import as_tuples
from harness.runtime import SAMPLE_FEEDS, SAMPLE_FILES, invoke, sample_event


class Processor:
    def __init__(self, emulator):
        self.emulator, self.variables = emulator, emulator.bare_stack()
        self.bucket = self.variables["TIDEMARK_BUCKET"]
        self.put("config/tidemark.yaml", json.dumps({"sources": SAMPLE_FEEDS}))

    def put(self, key, body):
        self.emulator.client("s3").put_object(Bucket=self.bucket, Key=key, Body=body)

    def sample(self, name):
        return sample_event(f"zone-processor/{name}", self.bucket)

    def invoke(self, event):
        reply, self.log = invoke("zone-processor", event, self.variables)
        return reply

    def result(self, event):
        (result,) = self.invoke(event)["results"]
        assert result["status"] == "ok", result
        return result

    def notify(self, *keys):
        event = self.sample("s3-file")
        record = json.dumps(event["Records"].pop())
        for key in keys:
            event["Records"].append(json.loads(record))
            event["Records"][-1]["s3"]["object"]["key"] = quote_plus(key, safe="/")
        return self.result(event)["rows_extracted"]

    def rows(self, table):
        self.result({"table": table})
        return sorted(
            as_tuples(
                self.emulator.catalog.load_table(f"{self.bucket}_curated.{table.replace('.', '_')}").scan().to_arrow()
            )
        )


@pytest.fixture
def processor(emulator):
    return Processor(emulator)


def test_each_shape_of_notification_loads_its_file_once(processor):
    processor.put("inbox/prices/0.csv", "id\n0\n")
    processor.notify("inbox/prices/0.csv")
    for id, name in enumerate(SAMPLE_FILES, 1):
        processor.put(f"inbox/prices/{name}", f"id\n{id}\n")
    for sample in ["s3-file", "sqs-file", "sns-file", "eventbridge-file"]:
        assert [processor.result(processor.sample(sample))["rows_extracted"] for _ in range(2)] == [1, 0]
    assert processor.rows("partner.prices") == [(id,) for id in range(5)]


def test_keys_are_decoded_once_and_late_events_load_what_the_object_is_now(processor):
    keys = [f"inbox/prices/{name}.csv" for name in ["a", "d=1/q1 sales", "d=1/q1+sales", "50%25", "é"]]
    for id, key in enumerate(keys):
        processor.put(key, f"id\n{id}\n")
        assert processor.notify(key) == 1
    processor.put(keys[0], "id\n0\n")
    assert processor.notify(*keys, "inbox/prices/deleted-since.csv") == 0
    for body in ["id\n10\n", "id\n20\n"]:
        processor.put(keys[0], body)
    processor.notify(keys[0], keys[0])
    assert processor.notify(keys[0]) == 0
    assert [row[0] for row in processor.rows("partner.prices")] == [1, 2, 3, 4, 20]


def test_kafka_changes_apply_once_however_they_are_delivered_again(processor):
    whole, part = processor.sample("kafka"), processor.sample("kafka")
    del part["records"]["shop.public.stock-0"][2:]
    assert [processor.result(event)["rows_extracted"] for event in [part, whole, part, whole]] == [2, 2, 0, 0]
    assert processor.rows("depot.stock") == [("a", 4)]

    part["records"]["shop.public.stock-0"][0]["timestamp"] += 60_000
    assert "new records at offsets that are loaded already" in processor.invoke(part)["errorMessage"]


def test_a_bad_record_holds_up_no_other_and_is_not_logged(processor):
    event = processor.sample("kinesis")
    event["Records"][0]["kinesis"]["data"] = base64.b64encode(b'{"page": private').decode()
    result = processor.result(event)
    assert (result["rows_extracted"], result["rows_quarantined"]) == (1, 1) and "private" not in processor.log
    assert processor.result(event)["rows_quarantined"] == 0
    assert [row[0] for row in processor.rows("web.clicks")] == ["/cart"]

    event["Records"][0]["eventSourceARN"] += "-of-another"
    assert "no source in the definition has `stream: clicks-of-another`" in processor.invoke(event)["errorMessage"]
