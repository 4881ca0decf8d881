"""Stand-ins for the APIs of Glue's jobs and of Athena. The work itself is done by real PySpark and real Trino."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import trino

from harness.command import Json
from harness.functions import Functions
from harness.machine import TOOLS

JDBC_DRIVER = os.environ.get("TIDEMARK_JDBC_DRIVER", "/usr/share/java/postgresql.jar")


class GlueJobs:
    """Give `answer` to `meddling`."""

    def __init__(self) -> None:
        self.runs: list[Json] = []
        self.most_at_once = 1
        self.fails_after_starting = False

    def answer(self, operation: str, body: bytes) -> Json | None:
        if "Job" not in operation:
            return None
        request = json.loads(body)
        runs = [run for run in reversed(self.runs) if run["JobName"] == request["JobName"]]
        match operation:
            case "GetJob":
                return {"Job": {"ExecutionProperty": {"MaxConcurrentRuns": self.most_at_once}}}
            case "GetJobRuns":
                return {"JobRuns": runs}
            case "GetJobRun":
                return {"JobRun": next(run for run in runs if run["Id"] == request["RunId"])}
        if sum(run["JobRunState"] == "RUNNING" for run in runs) >= self.most_at_once:
            return {"__type": "ConcurrentRunsExceededException"}
        self.runs.append(request | {"Id": f"jr_{len(self.runs)}", "JobRunState": "RUNNING", "StartedOn": time.time()})
        return (
            {"__type": "InternalServiceException"} if self.fails_after_starting else {"JobRunId": self.runs[-1]["Id"]}
        )


def run_spark(functions: Functions, run: Json, folder: Path) -> None:
    """Runs the script that the extractor left for Glue, in a time zone that would shift a careless timestamp."""
    (folder / "script.py").write_bytes(functions.read("scratch/spark_extract.py"))
    python = TOOLS / "spark/bin/python"
    options = f"--master local[2] --conf spark.ui.enabled=false --driver-class-path {JDBC_DRIVER} pyspark-shell"
    settings = {"PYSPARK_PYTHON": str(python), "PYSPARK_SUBMIT_ARGS": options, "SPARK_LOCAL_IP": "127.0.0.1"}
    environment = os.environ | functions.emulator.environment | settings | {"TZ": "America/St_Johns"}
    arguments = [part for pair in run["Arguments"].items() for part in pair]
    done = subprocess.run(
        [python, "script.py", *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    run |= {"JobRunState": "FAILED" if done.returncode else "SUCCEEDED", "ErrorMessage": done.stderr[-3000:]}


class Athena:
    """A statement is run when it is first asked about, unless `is_slow`. Give `answer` to `meddling`."""

    def __init__(self, execute: Callable[[str, str], object]) -> None:
        self.execute = execute
        self.statements: dict[str, Json] = {}
        self.is_slow = False

    def answer(self, operation: str, body: bytes) -> Json | None:
        if operation == "StartQueryExecution":
            request = json.loads(body)
            assert 32 <= len(request["ClientRequestToken"]) <= 128
            self.statements.setdefault(request["ClientRequestToken"], request | {"State": "RUNNING"})
            return {"QueryExecutionId": request["ClientRequestToken"]}
        if operation != "GetQueryExecution":
            return None
        statement = self.statements[json.loads(body)["QueryExecutionId"]]
        if statement["State"] == "RUNNING" and not self.is_slow:
            try:
                self.execute(statement["QueryString"], statement["QueryExecutionContext"]["Database"])
                statement["State"] = "SUCCEEDED"
            except trino.exceptions.Error as error:
                statement |= {"State": "FAILED", "Error": str(error)}
        return {"QueryExecution": {"Status": {"State": statement["State"]}}}
