"""Formats: a file's bytes in, its rows out. The bare side is told the layout, which mailferry has to find."""

import csv
import email
import io
import json
import time
import zipfile
from datetime import date
from decimal import Decimal
from itertools import pairwise
from operator import itemgetter
from xml.sax.saxutils import escape

from chardetng_py import detect
from lxml import etree
from python_calamine import CalamineWorkbook

from mailferry.config.reading import Reading
from mailferry.contracts.rows import decode_rows
from mailferry.extract.emails import extract_any
from tests.benchmarks.width.cases import Case, files_of
from tests.benchmarks.workloads import COLUMNS, as_csv, as_xlsx, email_with

WIDE = [f"{name}_{copy}" for copy in "abcdefghijklmnopqrst" for name in COLUMNS]
WIDTHS = [18, 10, 9, 16, 18, 26, 8, 16, 9, 12, 10]
TYPES = dict.fromkeys(COLUMNS, "text") | {"Postcode": "integer", "OrderDate": "date", "SalesTotal": "decimal"}
PROSE = [
    "please",
    "deliver",
    "before",
    "noon,",
    '"fragile"',
    "gate",
    "B;",
    "ring",
    "twice.\r\n",
    "C:\\orders",
    "thanks",
]
WESTERN = ["Müller", "Françoise", "Søren", "Ibáñez", "Straße", "Crème", "José", "Ångström"]
WORLD = [*WESTERN, "Дмитрий", "Ελένη", "山田太郎", "김민준", "محمد", "Nguyễn", "Łukasz", "🙂"]


def with_words(rows, chance, words, count):
    return [[*row[:3], " ".join(chance.choices(words, k=count)), *row[4:]] for row in rows]


def wide_csv(rows, _chance):
    return as_csv([row * (len(WIDE) // len(COLUMNS)) for row in rows], WIDE)


def quoted_csv(rows, chance):
    return as_csv(with_words(rows, chance, PROSE, 150))


def world_csv(rows, chance):
    return as_csv(with_words(rows, chance, WORLD, 3))


def legacy_csv(rows, chance):
    return as_csv(with_words(rows, chance, WESTERN, 3), delimiter=";").decode().encode("cp1252")


def local_csv(rows, _chance):
    """With dates and amounts as a German spreadsheet spells them."""
    local = [[*row[:9], ".".join(reversed(row[9].split("-"))), row[10].replace(".", ",")] for row in rows]
    return as_csv(local, delimiter=";")


def as_xml(rows, _chance):
    records = (
        "".join(f"<{name}>{escape(cell)}</{name}>" for name, cell in zip(COLUMNS, row, strict=True)) for row in rows
    )
    return ("<orders>\n" + "".join(f"<order>{record}</order>\n" for record in records) + "</orders>").encode()


def as_json(rows, _chance):
    return json.dumps({"orders": [dict(zip(COLUMNS, row, strict=True)) for row in rows]}).encode()


def nested_json(rows, _chance):
    orders = [
        {
            "id": row[0],
            "to": {"name": row[3], "city": row[6]},
            "lines": [{"sku": s, "price": row[10]} for s in row[7:10]],
        }
        for row in rows
    ]
    return json.dumps({"orders": orders}).encode()


def as_json_lines(rows, _chance):
    return "".join(json.dumps(dict(zip(COLUMNS, row, strict=True))) + "\n" for row in rows).encode()


def as_fixed_width(rows, _chance):
    return "".join("".join(map(str.ljust, row, WIDTHS, strict=False)) + "\r\n" for row in [COLUMNS, *rows]).encode()


def as_zip(rows, _chance):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("orders.csv", as_csv(rows))
    return content.getvalue()


def many_attachments(rows, _chance):
    return email_with(1, {f"orders-{at}.csv": as_csv(rows[at : at + 5]) for at in range(0, len(rows), 5)})


def read_csv(content, encoding="utf-8", delimiter=","):
    return list(csv.reader(io.StringIO(content.decode(encoding), newline=""), delimiter=delimiter))[1:]


def read_typed(content):
    return [[*row[:8], int(row[8]), date.fromisoformat(row[9]), Decimal(row[10])] for row in read_csv(content)]


def read_local(content):
    return [
        [*row[:8], int(row[8]), date(*map(int, row[9].split(".")[::-1])), Decimal(row[10].replace(",", "."))]
        for row in read_csv(content, delimiter=";")
    ]


def read_xlsx(content):
    return CalamineWorkbook.from_filelike(io.BytesIO(content)).get_sheet_by_index(0).to_python()[1:]


def read_xml(content):
    return [[cell.text for cell in order] for order in etree.fromstring(content)]


def read_json(content):
    return list(map(itemgetter(*COLUMNS), json.loads(content)["orders"]))


def read_nested_json(content):
    return [
        [order["id"], order["to"]["name"], order["to"]["city"], line["sku"], line["price"]]
        for order in json.loads(content)["orders"]
        for line in order["lines"]
    ]


def read_json_lines(content):
    return list(map(itemgetter(*COLUMNS), map(json.loads, content.decode().splitlines())))


def read_fixed_width(content):
    spans = list(pairwise(sum(WIDTHS[:at]) for at in range(len(WIDTHS) + 1)))
    return [[line[start:end].strip() for start, end in spans] for line in content.decode().splitlines()[1:]]


def read_zip(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return [row for name in archive.namelist() for row in read_csv(archive.read(name))]


def read_attachments(content):
    parts = email.message_from_bytes(content).walk()
    return [row for part in parts if part.get_filename() for row in read_csv(part.get_payload(decode=True))]


def as_text(cell) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def case(name, library, extension, spell, read, *, small=300, large=30_000, **options) -> Case:
    async def sides(bench):
        files = [spell(rows, bench.chance) for rows in bench.orders()]
        reading = Reading(**options)

        async def bare(stopwatch):
            with stopwatch:
                tables = [read(content) for content in files]
            return [list(map(as_text, row)) for rows in tables for row in rows]

        async def ours(stopwatch):
            with stopwatch:
                found = [extract_any(f"orders.{extension}", content, reading) for content in files]
            return [row for each in found for table in each.tables for row in decode_rows(table.rows)]

        return bare, ours

    return Case(name, library, files_of(small=small, large=large), sides, time.process_time)


CASES = [
    case("csv", "csv", "csv", lambda rows, _: as_csv(rows), read_csv),
    case("csv-wide", "csv", "csv", wide_csv, read_csv, small=100, large=3_000),
    case("csv-quoted", "csv", "csv", quoted_csv, read_csv, large=10_000),
    case("csv-non-ascii", "csv", "csv", world_csv, read_csv),
    case("csv-legacy", "chardetng, csv", "csv", legacy_csv, lambda content: read_csv(content, detect(content), ";")),
    case("xlsx", "python-calamine", "xlsx", lambda rows, _: as_xlsx(rows), read_xlsx, small=100, large=10_000),
    case("xml", "lxml", "xml", as_xml, read_xml),
    case("json", "json", "json", as_json, read_json),
    case("json-nested", "json", "json", nested_json, read_nested_json),
    case("json-lines", "json", "jsonl", as_json_lines, read_json_lines),
    case("fixed-width", "str", "txt", as_fixed_width, read_fixed_width, format="fixed_width", widths=WIDTHS),
    case("typed", "csv, decimal", "csv", lambda rows, _: as_csv(rows), read_typed, fields=TYPES),
    case(
        "typed-local", "csv, decimal", "csv", local_csv, read_local,
        fields=TYPES, date_format="DD.MM.YYYY", decimal_mark=",",
    ),
    case("zip", "zipfile, csv", "zip", as_zip, read_zip),
    case("attachments", "email, csv", "eml", many_attachments, read_attachments, large=10_000),
]  # fmt: skip
