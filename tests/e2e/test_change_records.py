"""Files of Debezium's and DMS's records. Those in tests/fixtures are what Debezium itself wrote."""

import base64
import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from harness.cases import Case, Cases
from harness.changes import PLACEHOLDER, captured, debezium, dms, lines

DEBEZIUM = {"key": "id", "changes": "debezium", "order_by": "source.lsn"}
DMS = {"key": "id", "changes": "dms"}
NO_SCHEMA = "have no schema"
EXACT = DEBEZIUM | {"types": {"total": "decimal(12,2)"}}
ORDERS = [
    {
        "id": 1,
        "total": Decimal("1234.00"),
        "ratio": Decimal("0.125000000"),
        "day": date(2024, 2, 29),
        "at": datetime(2024, 2, 29, 12, 34, 56, 789012),
        "at_zone": datetime(2024, 2, 29, 10, 34, 56, 789012, UTC),
        "prices": "[1.50,-2.25,null]",
        "days": '["2024-02-29","1969-12-31",null]',
    },
    {
        "id": 4,
        "total": Decimal("-0.05"),
        "ratio": Decimal("-12345678901234567890.123456789"),
        "day": date(1969, 12, 31),
        "at": datetime(1969, 12, 31, 23, 59, 59, 500000),
        "at_zone": datetime(2024, 3, 1, tzinfo=UTC),
        "prices": "[10.00]",
        "days": '["2024-03-01"]',
    },
]


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def encoded(text):
    return base64.b64encode(text.encode()).decode()


LARGE = {
    "body": "x" * 3000,
    "image": encoded("i" * 3000),
    "doc": json.dumps({"text": "d" * 3000}),
    "words": compact(["w" * 3000, "word"]),
    "blobs": compact([encoded("b" * 3000), encoded("blob")]),
    "counts": compact(list(range(1, 701))),
    "big_counts": compact(list(range(1, 351))),
    "tokens": compact([f"00000000-0000-0000-0000-{n:012}" for n in range(1, 171)]),
    "labels": compact({"label": "l" * 3000}),
}
DOCUMENTS = [{"id": 2, "title": "third", **LARGE}, {"id": 3, "title": "alone", **LARGE}]
INSERT, FIRST_UPDATE, SECOND_UPDATE, *KEY_CHANGE_AND_MORE = captured("unchanged.jsonl.gz")
DAY_BY_DAY = [{"1": lines(INSERT)}, {"2": lines(FIRST_UPDATE, SECOND_UPDATE)}, {"3": lines(*KEY_CHANGE_AND_MORE)}]
TWO_TABLES = lines(*captured("two-tables.jsonl"))
DMS_TABLES = lines(dms("orders", "insert", id=1, item="book"), dms("users", "insert", id=1, name="Ada"))
OLD_BODY, KEPT_BODY = debezium("c", 1, id=1, n=1, body="old"), debezium("u", 5, id=1, n=5, body=PLACEHOLDER)

CASES = {
    "types": Case([{"a.jsonl": lines(*captured("types.jsonl"))}], ORDERS, EXACT),
    "numeric_decimals": Case([{"a.jsonl": lines(*captured("types-numeric.jsonl"))}], ORDERS, EXACT),
    "no_schema": Case(
        [{"a.jsonl": lines(*captured("types-no-schema.jsonl"))}], [{"id": 1}, {"id": 4}], DEBEZIUM, warning=NO_SCHEMA
    ),
    "unchanged_in_one_file": Case(
        [{"a.jsonl.gz": gzip.compress(lines(*captured("unchanged.jsonl.gz")).encode())}], DOCUMENTS, DEBEZIUM
    ),
    "unchanged_over_days": Case(DAY_BY_DAY, DOCUMENTS, DEBEZIUM),
    "unchanged_with_no_order": Case(DAY_BY_DAY, DOCUMENTS, {"key": "id", "changes": "debezium"}),
    "unchanged_with_history": Case(
        DAY_BY_DAY,
        [{"id": 1, "title": "first", **LARGE}, {"id": 1, "title": "third", **LARGE}, *DOCUMENTS],
        DEBEZIUM | {"write": "history"},
    ),
    "unchanged_and_transformed": Case(
        DAY_BY_DAY,
        [{"id": 2, "size": 3000}, {"id": 3, "size": 3000}],
        DEBEZIUM | {"transform": {"derive": {"size": "length(body)"}, "drop": ["body"]}},
    ),
    "unchanged_and_masked": Case(
        DAY_BY_DAY, [{"body": "x" + "*" * 2999}] * 2, DEBEZIUM | {"mask": {"body": "keep_first(1)", "image": "drop"}}
    ),
    "unchanged_in_other_modes": Case(
        [{"a.jsonl": lines(*captured("unchanged-map.jsonl"))}],
        [{"title": "second", "image": "69" * 3000, "labels": LARGE["labels"]}],
        DEBEZIUM,
    ),
    "unchanged_in_files_out_of_order": Case(
        [{"0": lines(OLD_BODY)}, {"a": lines(KEPT_BODY), "b": lines(debezium("u", 3, id=1, n=3, body="new"))}],
        [{"n": 5, "body": "new"}],
        DEBEZIUM,
    ),
    "unchanged_after_a_row_that_failed_a_check": Case(
        [{"0": lines(OLD_BODY)}, {"1": lines(debezium("u", 3, id=1, n=-1, body="new"))}, {"2": lines(KEPT_BODY)}],
        [{"n": 5, "body": "new"}],
        DEBEZIUM | {"checks": [{"condition": "n > 0", "action": "quarantine"}]},
        refusal="failed",
    ),
    "unchanged_and_unknown": Case(
        [{"a": lines(KEPT_BODY, debezium("c", 6, id=2, n=6, body="own"))}],
        [{"id": 2, "body": "own"}],
        DEBEZIUM,
        refusal="no earlier version of the row",
    ),
    "incremental_snapshot": Case(
        [{"a.jsonl": lines(*captured("incremental-snapshot.jsonl"))}],
        [{"id": 1, "item": "pen"}, {"id": 2, "item": "chair"}, {"id": 3, "item": "desk"}],
        DEBEZIUM,
        warning=NO_SCHEMA,
    ),
    "snapshot_with_no_position": Case(
        [
            {"a": lines(debezium("u", 5, id=1, v="changed"))},
            {"b": lines(debezium("r", None, id=1, v="snapshot"), debezium("r", None, id=2, v="snapshot"))},
        ],
        [{"id": 1, "v": "changed"}, {"id": 2, "v": "snapshot"}],
        DEBEZIUM,
    ),
    "misspelt_order": Case(
        [{"a": lines(debezium("r", 1, id=1))}], entry=DEBEZIUM | {"order_by": "source.lns"}, refusal="no `source.lns`"
    ),
    "orders": Case([{"a.jsonl": TWO_TABLES}], [{"id": 1, "item": "desk"}], DEBEZIUM, warning=NO_SCHEMA),
    "users": Case([{"a.jsonl": DMS_TABLES}], [(1, "Ada")], DMS, warning="shop.orders are not this table's"),
    "of_neither_name": Case(
        [{"a.jsonl": DMS_TABLES.replace('"orders"', '"sales"').replace('"users"', '"people"')}],
        entry=DMS,
        refusal="both shop.people and shop.sales",
        setting={"table": "Shop.Sales"},
        settled_rows=[(1, "book")],
    ),
    "of_a_second_table_later": Case(
        [{"a": lines(dms("sales", "insert", id=1, v="a"))}, {"b": lines(dms("refunds", "insert", id=2, v="b"))}],
        [(1, "a")],
        DMS,
        refusal="both shop.refunds and shop.sales",
        setting={"table": "shop.*"},
        settled_rows=[(1, "a"), (2, "b")],
    ),
    "truncate_of_another_table": Case(
        [{"a": TWO_TABLES + lines(*captured("truncate.jsonl"))}],
        [{"item": "desk"}],
        DEBEZIUM | {"table": "orders"},
        warning=NO_SCHEMA,
    ),
    "truncate": Case(
        [{"a": lines(*captured("truncate.jsonl"))}], entry=DEBEZIUM | {"table": "users"}, refusal="was truncated"
    ),
    "dms_record_with_its_own_column_op": Case(
        [{"a": lines(dms("t", "insert", id=1, op="D"), dms("t", "insert", id=2, op="add"))}],
        [(1, "D"), (2, "add")],
        DMS,
    ),
    "dms_changed_key": Case(
        [
            {"a": lines(dms("t", "load", id=1, v="a"), dms("t", "load", id=3, v="c"))},
            {"b": lines(dms("t", "update", {"id": 1}, id=2, v="a"), dms("t", "update", {}, id=3, v="d"))},
        ],
        [(2, "a"), (3, "d")],
        DMS,
    ),
    "dms_changed_key_in_a_file": Case(
        [
            {"LOAD00000001.csv": "Op,id,v,BI_id\nI,1,a,\nI,3,c,\n"},
            {"20250102-030405123.csv": "Op,id,v,BI_id\nU,2,a,1\nU,3,d,3\nI,1,again,\n"},
        ],
        [(1, "again"), (2, "a"), (3, "d")],
        DMS | {"columns": ["id", "v"]},
    ),
    "dms_changed_key_under_a_new_name": Case(
        [
            {"LOAD00000001.csv": "Op,id,v\nI,1,a\nI,3,c\n"},
            {"20250102-030405123.csv": "Op,no,v,BI_no\nU,2,a,1\n"},
            {"c.json": lines(dms("t", "update", {"no": 3}, no=4, v="c"))},
        ],
        [(2, "a"), (4, "c")],
        DMS | {"columns": ["id", "v"], "renamed": {"id": "no"}},
    ),
    "dms_before_image_of_a_masked_column": Case(
        [{"a.csv": "Op,id,mail,BI_mail\nU,1,new,old\n"}], [(1, "n**")], DMS | {"mask": {"mail": "keep_first(1)"}}
    ),
    "mistyped_table": Case([{"a": DMS_TABLES}], entry=DMS | {"table": "ordres"}, warning="If `table` is mistyped"),
    "unchanged_in_a_row_marked_as_deleted": Case(
        [{"a": lines(debezium("c", 1, id=1, body="old", gone=0), debezium("c", 2, id=2, body="own", gone=0))}]
        + [{"b": lines(debezium("u", 3, id=1, body=PLACEHOLDER, gone=1))}],
        [{"id": 2}],
        DEBEZIUM | {"soft_delete": "gone"},
    ),
    "unchanged_under_a_new_key_with_no_delete": Case(
        [{"a": lines(OLD_BODY)}, {"b": lines(debezium("c", 5, id=1, n=5, body=PLACEHOLDER))}],
        [{"n": 1}],
        DEBEZIUM,
        refusal="no earlier version of the row",
    ),
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return Cases(tmp_path_factory.mktemp("changes"), CASES)


@pytest.mark.parametrize("name", CASES)
def test_change_records_leave_the_table_as_its_source_is(cases, name):
    cases.check(name)


def test_unchanged_values_come_from_batches_that_wait_and_outlast_a_rebuild_and_a_second_reading(inbox):
    inbox.define(t=DEBEZIUM)
    for files in DAY_BY_DAY:
        inbox.drop(*next(iter(files.items())))
        inbox.text("run", "--stop-after", "raw")
    for command in [["run"], ["rebuild", "t"], ["backfill", "t", "--from", "3"]]:
        inbox.text(*command)
        assert inbox.arrow().sort_by("id").select(list(DOCUMENTS[0])).to_pylist() == DOCUMENTS
        assert inbox.quarantine() == []


def test_a_change_of_key_that_is_read_again_takes_nothing_from_a_later_row_with_the_old_key(inbox):
    inbox.define(t=DEBEZIUM)
    for files in [*DAY_BY_DAY, {"4": lines(INSERT.replace("x" * 3000, "reused").replace('"lsn":', '"lsn":9'))}]:
        inbox.load(files)
    inbox.text("backfill", "t", "--from", "3", "--to", "3")
    assert inbox.arrow().sort_by("id")["body"].to_pylist() == ["reused", LARGE["body"], LARGE["body"]]


def test_another_source_table_under_the_same_entry_is_announced(inbox):
    inbox.define(t=DMS | {"table": "orders"})
    inbox.load({"a": DMS_TABLES})
    inbox.define(t=DMS | {"table": "users"})
    assert "now names shop.users" in " ".join(inbox.load({"b": DMS_TABLES})["warnings"])


def test_a_row_whose_values_were_unknown_loads_once_they_have_come(inbox):
    inbox.define(t=DEBEZIUM)
    assert inbox.load({"b": lines(KEPT_BODY)}, code=1)["rows_quarantined"] == 1
    inbox.load({"a": lines(OLD_BODY)})
    inbox.text("quarantine", "retry", "t")
    assert (inbox.rows(), inbox.quarantine()) == ([(1, 5, "old", 5)], [])


def test_files_of_dms_that_vanish_are_reported_as_a_truncate_may_have_taken_them(inbox):
    inbox.define(t=DMS | {"names": ["id", "v"]})
    assert inbox.load({"LOAD00000001.csv": "1,a\n"})["warnings"] == []
    (inbox.folder / "LOAD00000001.csv").unlink()
    (warning,) = inbox.load({"20250102-030405123.csv": "I,2,b\n"})["warnings"]
    assert "LOAD00000001.csv" in warning and "truncated" in warning
