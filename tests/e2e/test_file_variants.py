"""One table, saved as people and their programs save it. Every way must give the same rows."""

import csv
import gzip
import io
import json
from datetime import date, datetime

from harness.inbox import workbook

HEADER = ["order_id", "customer", "zip", "amount", "ordered_on", "shipped_at", "gift"]
ROWS = [
    (1, "Åse Müller", "00501", 1234.5, date(2025, 3, 4), datetime(2025, 3, 5, 14, 30), True),
    (2, 'The "Corner", Ltd; €', "10001", -0.25, date(2025, 3, 28), None, False),
    (3, "two\nlines", "94107", 99.0, date(2025, 12, 1), datetime(2025, 12, 31, 0, 5, 9), None),
]
TITLES = [["Orders, first quarter"], ["Exported on", "2025-04-01"], []]
SHOUTED = [" " + name.upper().replace("_", " ") + " " for name in HEADER]


def spelt(day="%Y-%m-%d", time="%H:%M:%S", number=str, truth=str):
    formats = {
        date: lambda value: value.strftime(day),
        datetime: lambda value: value.strftime(f"{day} {time}"),
        float: number,
        bool: truth,
    }
    return [[formats.get(type(value), lambda same: same)(value) for value in row] for row in ROWS]


def text(rows=None, header=HEADER, above=(), **dialect):
    saved = io.StringIO()
    csv.writer(saved, **{"lineterminator": "\n", **dialect}).writerows([*above, header, *(rows or spelt())])
    return saved.getvalue()


def records(header=HEADER):
    return [dict(zip(header, row, strict=True)) for row in spelt(number=float, truth=bool)]


def lines(objects, end="\n", **options):
    return "".join(json.dumps(record, **options) + end for record in objects)


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


VARIANTS = {
    "clean.csv": text(),
    "semicolons.csv": text(delimiter=";"),
    "tabs.tsv": text(delimiter="\t"),
    "pipes.txt": text(delimiter="|"),
    "excel_hint.csv": "sep=;\n" + text(delimiter=";"),
    "crlf.csv": text(lineterminator="\r\n"),
    "no_last_line_end.csv": text().rstrip("\n"),
    "quoted.csv": text(quoting=csv.QUOTE_ALL),
    "bom.csv": text().encode("utf-8-sig"),
    "utf16.txt": text(delimiter="\t").encode("utf-16"),
    "utf16be.csv": text().encode("utf-16-be"),
    "cp1252.csv": text().encode("cp1252"),
    "zipped.CSV.gz": gzip.compress(text().encode()),
    "titles.csv": text(above=TITLES),
    "padded_titles.csv": text(above=[row + [""] * (len(HEADER) - len(row)) for row in TITLES]),
    "empty_rows.csv": text([[], *spelt()[:1], [""] * len(HEADER), *spelt()[1:], [], []]),
    "trailing_delimiter.csv": text([[*row, ""] for row in spelt()], [*HEADER, ""]),
    "shouted.csv": text(header=SHOUTED),
    "reordered.csv": text([row[::-1] for row in spelt()], HEADER[::-1]),
    "german.csv": text(spelt("%d.%m.%Y", number=european), delimiter=";"),
    "american.csv": text(spelt("%-m/%-d/%Y", "%-I:%M:%S %p", "{:,.2f}".format, lambda truth: str(truth).upper())),
    "british.csv": text(spelt("%d/%m/%Y")),
    "month_names.csv": text(spelt("%b %-d, %Y")),
    "oracle.csv": text(spelt("%d-%b-%Y")),
    "clean_lines.jsonl": lines(records()),
    "unescaped.ndjson": lines(records(), ensure_ascii=False),
    "crlf_and_gaps.jsonl": lines(records(), "\r\n\r\n"),
    "bom_lines.jsonl": lines(records()).encode("utf-8-sig"),
    "utf16_lines.jsonl": lines(records(), ensure_ascii=False).encode("utf-16"),
    "cp1252_lines.jsonl": lines(records(), ensure_ascii=False).encode("cp1252"),
    "sorted_keys.jsonl": lines(records(SHOUTED), sort_keys=True),
    "nulls_left_out.jsonl": lines({k: v for k, v in record.items() if v is not None} for record in records()),
    "array.json": json.dumps(records(), indent=2),
    "clean_book.xlsx": workbook(Orders=[HEADER, *ROWS]),
    "titled_book.xlsx": workbook(Orders=[*TITLES, SHOUTED, ROWS[0], [], *ROWS[1:]]),
    "shifted_book.xlsx": workbook(Orders=[[], *([None, *row[::-1]] for row in [HEADER, *ROWS])]),
    "noted_book.xlsx": workbook(Notes=[["Amounts are in euros"]], Empty=[], Orders=[HEADER, *ROWS]),
    "typed_as_text.xlsx": workbook(Orders=[HEADER, *spelt("%d.%m.%Y", number=european)]),
}


def test_every_way_of_saving_gives_the_same_table(inbox):
    tables = {name.split(".")[0]: name for name in VARIANTS}
    for name, content in VARIANTS.items():
        inbox.drop(name, content)
    inbox.define(**{table: {"match": name} for table, name in tables.items()})
    inbox.tables("run")
    for table in tables:
        curated = inbox.arrow(table)
        assert {name for name in curated.column_names if not name.startswith("_tm_")} == set(HEADER), table
        assert repr([tuple(row.values()) for row in curated.select(HEADER).to_pylist()]) == repr(ROWS), table


def test_they_also_make_one_table_together(inbox):
    inbox.load({"clean.csv": VARIANTS["clean.csv"]})
    assert inbox.load(VARIANTS)["files_loaded"] == len(VARIANTS) - 1
    assert inbox.rows() == [row for row in ROWS for _ in VARIANTS]
