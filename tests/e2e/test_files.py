"""Which files are loaded, in what order, and how often."""

import base64
import json
import os
import random
import time
from datetime import date
from decimal import Decimal


def test_a_file_is_known_by_what_it_is_and_not_by_its_time(inbox):
    inbox.define(t={"key": "id"})
    inbox.load({"m.csv": "id,v\n1,x\n2,x\n"})
    inbox.drop("a-slow-upload.csv", "id,v\n3,old\n")
    os.utime(inbox.folder / "a-slow-upload.csv", (0, 0))
    assert inbox.load()["rows_extracted"] == 1
    written = inbox.files("raw", "curated")
    assert inbox.load({"m.csv": "id,v\n1,x\n2,x\n"})["rows_extracted"] == 0
    assert inbox.files("raw", "curated") == written
    inbox.load({"m.csv": "id,v\n1,y\n"})
    assert inbox.rows() == [(1, "y"), (2, "x"), (3, "old")]


def test_without_a_key_a_changed_file_replaces_its_rows_or_is_appended(inbox):
    inbox.define(replaced={"match": "*"}, appended={"match": "*", "on_change": "append"})
    inbox.drop("other.csv", "id\n1\n")
    for text in ["id\n1\n2\n", "id\n1\n3\n"]:
        inbox.drop("a.csv", text)
        inbox.tables("run")
    assert inbox.rows("replaced") == [(1,), (1,), (3,)]
    assert inbox.rows("appended") == [(1,), (1,), (1,), (2,), (3,)]
    inbox.drop("a.csv", "id\n")
    inbox.tables("run")
    assert inbox.arrow("replaced")["_tm_file"].to_pylist() == ["other.csv"]


def test_an_older_record_in_a_newer_file_neither_replaces_nor_revives(inbox):
    inbox.define(t={"key": "id", "order_by": "version", "operation": "op"})
    inbox.load({"1.csv": "id,version,op\n1,10,U\n1,9,U\n2,5,U\n3,5,U\n"})
    inbox.load({"2.csv": "id,version,op\n2,7,D\n3,4,D\n4,8,D\n"})
    inbox.load({"3.csv": "id,version,op\n1,2,U\n2,6,U\n4,1,I\n"})
    assert inbox.rows() == [(1, 10, "U"), (3, 5, "U")]
    inbox.load({"4.csv": "id,version,op\n2,8,I\n"})
    assert inbox.rows() == [(1, 10, "U"), (2, 8, "I"), (3, 5, "U")]


def test_files_in_any_order_give_the_table_that_order_by_says(inbox):
    chance = random.Random(4)
    changes = [(chance.randrange(12), version, chance.choice("UUD")) for version in range(150)]
    latest = {change[0]: change for change in changes}
    chance.shuffle(changes)
    inbox.define(t={"key": "id", "order_by": "version", "operation": "op"})
    for start in range(0, 150, 10):
        rows = "".join(f"{id},{version},{op}\n" for id, version, op in changes[start : start + 10])
        inbox.load({f"{chance.random()}.csv": "id,version,op\n" + rows})
    assert inbox.rows() == sorted(change for change in latest.values() if change[2] != "D")


def test_dms_files_apply_in_the_order_of_their_names_whenever_they_come(inbox):
    inbox.define(t={"key": "id", "changes": "dms", "names": ["id", "v"]})
    inbox.load({"2025/01/20250102-080000123.csv": "U,1,newest\nD,2,\n"})
    inbox.load({"2025/01/20250101-080000123.csv": "U,1,older\nI,4,d\nD,4,d\nI,4,again\n"})
    inbox.load({"LOAD00000001.csv": "1,a\n2,b\n3,c\n"})
    assert inbox.rows() == [(1, "newest"), (3, "c"), (4, "again")]
    assert "not I, U or D" in inbox.refusal("20250103-080000123.csv", "X,1,a\n")


def test_debezium_envelopes_apply_with_their_logical_types(inbox):
    fields = [
        {"field": "price", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
        {"field": "day", "name": "io.debezium.time.Date"},
    ]
    schema = {"fields": [{"field": image, "fields": fields} for image in ["before", "after"]]}

    def change(op, lsn, before=None, after=None):
        price = base64.b64encode((-1250).to_bytes(2, signed=True)).decode()
        after = after and {"id": after, "price": price, "day": 20_089}
        payload = {"op": op, "source": {"lsn": lsn}, "before": before and {"id": before}, "after": after}
        return json.dumps({"schema": schema, "payload": payload}) + "\n"

    entry = {"key": "id", "changes": "debezium", "order_by": "source.lsn", "types": {"price": "decimal(6,2)"}}
    inbox.define(t=entry)
    inbox.load({"b.jsonl": change("r", 1, after=1) + change("u", 5, 1, 7) + change("d", 6, before=2)})
    inbox.load({"a.jsonl": change("c", 2, after=2) + change("c", 3, after=3)})
    assert inbox.rows() == [(id, Decimal("-12.50"), date(2025, 1, 1), lsn) for id, lsn in [(3, 3), (7, 5)]]
    assert "truncated, which is not applied" in inbox.refusal("c.jsonl", change("t", 9))


def test_a_bad_file_stops_no_other_and_can_be_mended_retried_or_removed(inbox):
    report = inbox.load({"a.csv": "id,v\n1,a\n", "b.csv": "id,v\n2\n", "c.csv": "id,v\n3\n", "d.csv": "id,v\n4,d\n"}, 1)
    assert (report["files_loaded"], report["files_quarantined"], inbox.rows()) == (2, 2, [(1, "a"), (4, "d")])
    assert inbox.load()["files_quarantined"] == 0
    assert inbox.one("status")["status"] == "quarantined"
    assert inbox.one("quarantine", "retry", "t", "b.csv", code=1)["files_quarantined"] == 1
    assert "a.csv is not in quarantine" in inbox.text("quarantine", "retry", "t", "a.csv", code=2)[1]

    (inbox.folder / "c.csv").unlink()
    inbox.load({"b.csv": "id,v\n2,b\n"})
    assert (inbox.rows(), inbox.quarantine()) == ([(1, "a"), (2, "b"), (4, "d")], [])
    assert inbox.one("status")["status"] == "ok"


def test_bookmark_commands_and_backfill_double_no_row(inbox):
    for day in range(1, 5):
        inbox.drop(f"2025-01-0{day}.csv", f"day\n{day}\n")
    inbox.text("bookmark", "set", "t", "2025-01-02.csv")
    assert inbox.load()["files_loaded"] == 2
    first = inbox.one("runs")["runs"][0]["run"]
    assert inbox.one("backfill", "t", "--from", "2025-01-02", "--to", "2025-01-03")["files_loaded"] == 2
    assert inbox.rows() == [(2,), (3,), (4,)]
    inbox.text("bookmark", "rewind", "t", first)
    assert inbox.load()["files_loaded"] == 2
    inbox.text("bookmark", "reset", "t")
    assert inbox.load()["files_loaded"] == 4
    assert inbox.rows() == [(1,), (2,), (3,), (4,)]

    inbox.state_sql("DELETE FROM records WHERE key = 'state'")
    assert "bookmark rebuild" in inbox.failure()
    inbox.text("bookmark", "rebuild", "t")
    assert inbox.load()["files_loaded"] == 0
    (inbox.folder / "2025-01-01.csv").unlink()
    inbox.text("bookmark", "reset", "t", "--reload")
    inbox.load()
    assert inbox.rows() == [(2,), (3,), (4,)]


def test_a_large_file_takes_several_runs_which_may_be_killed(inbox):
    inbox.define(t={"batch_rows": 10_000})
    inbox.drop("large.csv", "id,pad\n" + "".join(f"{id},{'x' * 100}\n" for id in range(60_000)))
    assert inbox.one("run", "--max-batches", 2)["status"] == "partial"
    assert inbox.rows() == []
    for seconds in [0.1, 0.2, 0.3, 0.4]:
        process = inbox.start("run")
        time.sleep(seconds)
        process.kill()
        process.communicate()
    inbox.load()
    assert sorted(inbox.arrow()["id"].to_pylist()) == list(range(60_000))


def test_many_small_files_make_one_snapshot(inbox):
    assert inbox.load({f"{id % 7}/{id}.csv": f"id\n{id}\n" for id in range(2_500)})["files_loaded"] == 2_500
    assert inbox.rows() == [(id,) for id in range(2_500)]
    assert len(inbox.iceberg().snapshots()) == 1


def test_check_tries_the_files_and_a_misplaced_key_is_named(inbox):
    inbox.drop("a.csv", "id,zip\n1,007\n")
    assert "id bigint, zip string" in inbox.one("check")["advice"][0]
    inbox.define(t={"key": "idd"})
    assert "no column `idd`, which `key` or `order_by` names. Did you mean `id`?" in inbox.failure("check")
    inbox.define(t={"cursor": "id"})
    assert "`cursor` is only for a database" in inbox.text("run", code=2)[1]
