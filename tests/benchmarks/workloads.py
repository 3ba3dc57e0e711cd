"""The mail that benchmarks import. Seeded, so a run can be repeated, and another seed gives data never tuned to."""

import base64
import csv
import io
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import xlsxwriter

COLUMNS = [
    "OrderId", "OrderType", "Currency", "CustomerName", "Company", "Email", "City", "Country", "Postcode", "OrderDate",
    "SalesTotal",
]  # fmt: skip
_PLACES = [
    ("Leeds", "United Kingdom", "GBP"),
    ("Lyon", "France", "EUR"),
    ("Reno", "USA", "USD"),
    ("Graz", "Austria", "EUR"),
]


def order_rows(chance: random.Random, email: int, count: int) -> list[list[str]]:
    rows = []
    for line in range(count):
        customer = chance.randrange(100_000)
        city, country, currency = _PLACES[customer % len(_PLACES)]
        rows.append(
            [
                f"WEB-{email}-{line}", "Web", currency, f"Customer {customer}", f"Company {customer % 977} Ltd",
                f"buyer{customer}@shop.example", city, country, f"{customer:05}",
                f"2026-{customer % 12 + 1:02}-{customer % 28 + 1:02}", f"{chance.randrange(100, 500_000) / 100:.2f}",
            ]
        )  # fmt: skip
    return rows


def as_csv(rows: list[list[str]], columns: list[str] = COLUMNS, **dialect) -> bytes:
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([columns, *rows])
    return text.getvalue().encode()


def as_xlsx(rows: list[list[str]]) -> bytes:
    """With shared strings, as Excel saves it. openpyxl's inline strings would slow the baseline several times over."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True, "strings_to_urls": False}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([COLUMNS, *([*row[:-1], float(row[-1])] for row in rows)]):
            sheet.write_row(number, 0, row)
    return content.getvalue()


def email_with(number: int, files: dict[str, bytes]) -> bytes:
    """Put together by hand, as the standard library would take longer over it than the benchmark does."""
    boundary = f"=_part_{number}"
    text = (
        f'From: "Web Orders" <orders@shop.example>\nTo: intake@example.com\nSubject: Orders {number}\n'
        f"Date: Mon, 14 Sep 2026 08:00:00 +0000\nMessage-ID: <{number}@shop.example>\nMIME-Version: 1.0\n"
        f'Content-Type: multipart/mixed; boundary="{boundary}"\n\n'
        f'--{boundary}\nContent-Type: text/plain; charset="utf-8"\n\nThe orders are attached.\n\n'
    )
    for name, content in files.items():
        kind = {"csv": "text/csv", "pdf": "application/pdf"}.get(name.rpartition(".")[2], "application/octet-stream")
        text += (
            f"--{boundary}\nContent-Type: {kind}\nContent-Transfer-Encoding: base64\n"
            f'Content-Disposition: attachment; filename="{name}"\n\n{base64.encodebytes(content).decode()}\n'
        )
    return f"{text}--{boundary}--\n".replace("\n", "\r\n").encode()


@dataclass(frozen=True)
class Workload:
    name: str
    emails: int
    rows: int
    target: float = 0
    """The least acceptable ratio to the baseline."""
    extension: str = "csv"
    spell: Callable[[list[list[str]]], bytes] = as_csv
    round_trip: float = 0
    one_in: int = 1
    """Of this many emails, one matches and the rest carry a PDF."""

    @property
    def matching(self) -> int:
        return self.emails // self.one_in

    def mail(self, seed: int) -> Iterator[bytes]:
        chance = random.Random(seed)
        for number in range(1, self.emails + 1):
            if number % self.one_in:
                yield email_with(number, {f"leaflet-{number}.pdf": b"%PDF-1.7\n" + chance.randbytes(100_000)})
            else:
                content = self.spell(order_rows(chance, number, self.rows))
                yield email_with(number, {f"orders-{number}.{self.extension}": content})


SMALL = Workload("small", 10_000, 20, target=2.5)
WORKLOADS = [
    SMALL,
    replace(SMALL, name="remote", target=5, round_trip=0.04),
    Workload("large", 20, 50_000, target=1.7),
    Workload("excel", 40, 5_000, target=6, extension="xlsx", spell=as_xlsx),
    Workload("needle", 5_000, 20, target=4, one_in=50),
]
