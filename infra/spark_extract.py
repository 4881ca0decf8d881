"""The Glue Spark job of `engine: glue`. It reads the queries that an order lists, and writes Parquet and a manifest.

It keeps no state: the extractor writes the order, checks the files and commits them. It needs only PySpark, PyArrow
and boto3, so it runs the same outside Glue.
"""

import argparse
import functools
import json
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import boto3
import pyarrow
import pyarrow.parquet
from botocore.exceptions import ClientError
from pyspark.sql import DataFrame, SparkSession

Json = dict[str, Any]

FORMAT_VERSION = 1
FILE_BYTES = 256 << 20
ROW_GROUP_BYTES = 64 << 20
ROOTS_FILE = "tidemark-roots.pem"
TYPES = {
    "boolean": pyarrow.bool_(),
    "int": pyarrow.int32(),
    "long": pyarrow.int64(),
    "float": pyarrow.float32(),
    "double": pyarrow.float64(),
    "date": pyarrow.date32(),
    "timestamp": pyarrow.timestamp("us"),
    "timestamptz": pyarrow.timestamp("us", "+00:00"),
    "string": pyarrow.string(),
    "binary": pyarrow.binary(),
}


def place(url: str) -> dict[str, str]:
    bucket, key = url.removeprefix("s3://").split("/", 1)
    return {"Bucket": bucket, "Key": key}


def claim(s3: Any, url: str) -> bool:
    """Glue cannot start a run exactly once, so of two runs with one order, only the first to get here reads."""
    token, where = uuid.uuid4().hex.encode(), place(f"{url}.claim")
    try:
        s3.put_object(**where, Body=token, IfNoneMatch="*")
    except ClientError as error:
        if error.response["Error"]["Code"] not in {"PreconditionFailed", "ConditionalRequestConflict"}:
            raise
    return bool(s3.get_object(**where)["Body"].read() == token)


def jdbc_options(spark: SparkSession, order: Json) -> dict[str, str]:
    source, login = order["source"], {}
    if order["secret"]:
        login = json.loads(boto3.client("secretsmanager").get_secret_value(SecretId=order["secret"])["SecretString"])
    options = {
        "url": source["url"],
        "driver": "org.postgresql.Driver",
        "user": source["user"],
        "password": login.get("password", ""),
        "sessionInitStatement": source["session"],
        "ApplicationName": "tidemark",
        "fetchsize": "10000",
        "sslmode": "disable",
    }
    if source["roots"]:
        # The driver opens this name in its working folder, which is also where Spark puts it on each executor.
        Path(ROOTS_FILE).write_text(source["roots"])
        spark.sparkContext.addFile(ROOTS_FILE)
        options |= {"sslmode": "verify-full", "sslrootcert": ROOTS_FILE}
    return options


def lake_schema(columns: list[Json]) -> pyarrow.Schema:
    def field(column: Json) -> pyarrow.Field:
        kind = column["type"]
        arrow = TYPES[kind] if isinstance(kind, str) else pyarrow.decimal128(**kind["decimal"])
        return pyarrow.field(column["name"], arrow, metadata={"PARQUET:field_id": str(column["id"])})

    return pyarrow.schema(map(field, columns))


def typed(batch: pyarrow.RecordBatch, schema: pyarrow.Schema) -> pyarrow.RecordBatch:
    """The queries give dates and times as counts from 1970, and decimals as text."""
    columns = []
    for values, field in zip(batch.columns, schema, strict=True):
        try:
            columns.append(values.cast(field.type))
        except pyarrow.ArrowInvalid:
            # PyArrow's message quotes the value, and this one goes to the log.
            raise ValueError(f"a value of `{field.name}` does not fit {field.type}") from None
    return pyarrow.RecordBatch.from_arrays(columns, schema=schema)


def row_groups(batches: Iterable[pyarrow.RecordBatch], schema: pyarrow.Schema) -> Iterator[pyarrow.Table]:
    gathered, size = [], 0
    for batch in batches:
        gathered.append(typed(batch, schema))
        size += batch.nbytes
        if size >= ROW_GROUP_BYTES:
            yield pyarrow.Table.from_batches(gathered)
            gathered, size = [], 0
    if gathered:
        yield pyarrow.Table.from_batches(gathered)


def write_files(order: Json, batches: Iterable[pyarrow.RecordBatch]) -> Iterator[pyarrow.RecordBatch]:
    """One of Spark's tasks. A task that is tried again writes under other names."""
    schema, s3 = lake_schema(order["columns"]), boto3.client("s3")
    groups = row_groups(batches, schema)
    while (group := next(groups, None)) is not None:
        url, rows = f"{order['prefix']}{uuid.uuid4().hex}.parquet", 0
        with tempfile.TemporaryFile() as file:
            with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd", store_schema=False) as writer:
                while group is not None:
                    writer.write_table(group)
                    rows += group.num_rows
                    group = next(groups, None) if file.tell() < FILE_BYTES else None
            size = file.tell()
            file.seek(0)
            s3.put_object(**place(url), Body=file)
        yield pyarrow.RecordBatch.from_pylist([{"url": url, "size": size, "rows": rows}])


def extract(spark: SparkSession, s3: Any, order: Json) -> None:
    reader = spark.read.format("jdbc").options(**jdbc_options(spark, order))
    pieces = [reader.option("query", query).load() for query in order["source"]["queries"]]
    rows = functools.reduce(DataFrame.union, pieces).coalesce(order["connections"])
    files = rows.mapInArrow(lambda batches: write_files(order, batches), "url string, size long, rows long").collect()

    kept, folder = {place(file.url)["Key"] for file in files}, place(order["prefix"])
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=folder["Bucket"], Prefix=folder["Key"]):
        for key in {item["Key"] for item in page.get("Contents", [])} - kept:
            s3.delete_object(Bucket=folder["Bucket"], Key=key)
    entries = [{"url": file.url, "meta": {"content_length": file.size, "record_count": file.rows}} for file in files]
    s3.put_object(**place(f"{order['prefix']}manifest"), Body=json.dumps({"entries": entries}))


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--tidemark_order", required=True)
    url, s3 = parser.parse_known_args()[0].tidemark_order, boto3.client("s3")
    order = json.loads(s3.get_object(**place(url))["Body"].read())
    if order["format_version"] > FORMAT_VERSION:
        raise ValueError("the order is of a newer release than this script")
    if claim(s3, url):
        extract(SparkSession.builder.getOrCreate(), s3, order)


if __name__ == "__main__":
    main()
