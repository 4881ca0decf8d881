"""The real `sam build`, and `sam local invoke` of every sample event in a container."""

import json
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import containers
from harness.emulator import FUNCTIONS, Emulator
from harness.machine import REPOSITORY, call
from harness.postgres import PASSWORD, Cluster, Database
from harness.runtime import SAMPLE_FEEDS, SAMPLE_FILES, sample_event

pytestmark = pytest.mark.full

# In an order in which each has something to do, with what its reply must hold.
SAMPLES = {
    "scheduler/schedule": {"queued": ["shop.orders"]},
    "scheduler/run-now": {"queued": ["shop.orders"]},
    "catalog/s3-definition": {"status": "ok", "tables": 4},
    "extractor/sqs": {"status": "ok", "rows_extracted": 3},
    "extractor/direct": {"status": "ok", "rows_extracted": 0},
    "extractor/glue-job": {"status": "failed"},
    "zone-processor/s3-test": {"results": []},
    "zone-processor/s3-manifest": {"status": "ok", "batches_waiting": 0},
    "zone-processor/sqs": {"status": "ok", "batches_waiting": 0},
    "catalog/sqs": {"status": "ok"},
    "zone-processor/s3-file": {"status": "ok", "files_loaded": len(SAMPLE_FILES)},
    "zone-processor/sqs-file": {"status": "ok", "files_loaded": 0},
    "zone-processor/sns-file": {"status": "ok", "files_loaded": 0},
    "zone-processor/eventbridge-file": {"status": "ok", "files_loaded": 0},
    "zone-processor/kinesis": {"status": "ok", "rows_extracted": 2},
    "zone-processor/kafka": {"status": "ok", "rows_extracted": 4},
}


def test_sam_builds_the_functions_and_invokes_each_with_its_sample_events(tmp_path):
    events = REPOSITORY / "events"
    assert {str(path.relative_to(events).with_suffix("")) for path in events.glob("*/*.json")} == set(SAMPLES)
    built = tmp_path / "build"
    call("sam", "build", "--build-dir", built, cwd=REPOSITORY)

    with ExitStack() as cleanup:
        # Short, because a socket's path has a limit.
        folder = Path(tempfile.mkdtemp(prefix="tidemark-docker-"))
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        engine = cleanup.enter_context(containers.engine(folder))
        engine.import_image(tmp_path, built.glob("*/bootstrap"))
        emulator = Emulator(tmp_path, host=engine.gateway())
        cleanup.callback(emulator.stop)
        cluster = Cluster(host=engine.gateway())
        cleanup.callback(cluster.remove)

        database, variables = Database(cluster), emulator.bare_stack()
        database.sql("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1), (2), (3)")
        secret = json.dumps({"username": "reader", "password": PASSWORD})
        emulator.client("secretsmanager").create_secret(Name="tidemark/shop", SecretString=secret)
        url = database.url(password=None, host=engine.gateway()) + "?sslmode=disable"
        source = {
            "url": url,
            "secret": "tidemark/shop",
            "schedule": "rate(1 day)",
            "tables": {"orders": {"cursor": "id"}},
        }
        bucket, definition = variables["TIDEMARK_BUCKET"], json.dumps({"sources": {"shop": source, **SAMPLE_FEEDS}})
        emulator.client("s3").put_object(Bucket=bucket, Key="config/tidemark.yaml", Body=definition)
        for name in SAMPLE_FILES:
            emulator.client("s3").put_object(Bucket=bucket, Key=f"inbox/prices/{name}", Body="id\n1\n")

        # SAM passes on only the variables that the template declares.
        template, endpoint = built / "template.yaml", {"AWS_EC2_METADATA_DISABLED": "true", **emulator.environment}
        declared = "".join(f"        {name}: '{value}'\n" for name, value in endpoint.items())
        assert template.read_text().count("      Variables:\n") == 1
        template.write_text(template.read_text().replace("      Variables:\n", f"      Variables:\n{declared}"))
        (tmp_path / "variables.json").write_text(json.dumps({"Parameters": variables}))
        emulator.environment |= engine.environment

        for sample, expected in SAMPLES.items():
            (function,) = (name for name, binary in FUNCTIONS.items() if sample.startswith(binary))
            (tmp_path / "event.json").write_text(json.dumps(sample_event(sample, bucket)))
            options = ["--env-vars", "variables.json", "--invoke-image", containers.IMAGE, "--skip-pull-image"]
            output = emulator.sam(
                "local", "invoke", function, "-t", template, "-e", "event.json", *options, folder=tmp_path
            )
            reply = json.loads(output.splitlines()[-1])
            assert expected.items() <= (reply.get("results") or [reply])[0].items(), (sample, reply)

        table = emulator.catalog.load_table(f"{bucket}_curated.shop_orders")
        assert sorted(table.scan().to_arrow()["id"].to_pylist()) == [1, 2, 3]
