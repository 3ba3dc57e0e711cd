"""An email's records as an Excel workbook."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell

from mailferry.contracts.records import ParsedEmail
from mailferry.contracts.rows import decode_rows
from mailferry.errors import BadEmail
from mailferry.writers.feed import Feed, place

ROWS_IN_A_SHEET = 1_048_576
_LONGEST_TEXT = 32_767
# ECMA-376 part 1, 22.9.2.19: what XML cannot hold is written _xHHHH_, and so is an underscore that looks like that.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)")


def _number(cell: str) -> Any:
    """Excel keeps 15 digits, so a longer number stays text."""
    return Decimal(cell) if len(cell.lstrip("-0.").replace(".", "")) <= 15 else cell


def _date(cell: str) -> Any:
    return date.fromisoformat(cell) if cell >= "1900-03" else cell


def _datetime(cell: str) -> Any:
    """Excel has no time zones."""
    moment = datetime.fromisoformat(cell)
    return moment if moment.tzinfo is None and cell >= "1900-03" else cell


_TYPED: dict[str, Callable[[str], Any]] = {
    "integer": _number,
    "decimal": _number,
    "date": _date,
    "datetime": _datetime,
    "boolean": lambda cell: cell == "true",
}


class Xlsx:
    def __init__(self, feed: Feed, sheet: str) -> None:
        self._feed, self._sheet = feed, sheet

    def save(self, email: ParsedEmail, path: Path) -> None:
        columns = self._feed.all_fields(self._feed.tables(email))
        rows = self._rows(email, columns)
        workbook = Workbook(write_only=True)
        try:
            for number, first in zip(count(1), rows):
                sheet = workbook.create_sheet(self._sheet if number == 1 else f"{self._sheet} {number}")
                for row in chain([[_escaped(name) for name in columns], first], islice(rows, ROWS_IN_A_SHEET - 2)):
                    sheet.append([_text(sheet, v) if type(v) is str and v.startswith(("=", "#")) else v for v in row])
        finally:
            workbook.save(path)  # also after a refusal: it is what removes openpyxl's temporary files

    def _rows(self, email: ParsedEmail, columns: tuple[str, ...]) -> Iterator[Sequence[Any]]:
        for table in self._feed.tables(email):
            layout = self._feed.layout(table.columns, columns)
            typed = [
                (at, _TYPED[kind])
                for at, name in enumerate(layout.names)
                if (kind := table.types.get(name or "", "")) in _TYPED
            ]
            rows = (row for piece in layout.pieces(table, email.eml) for row in decode_rows(piece))
            for number, cells in enumerate(rows, 1):
                row: list[Any] = [_escaped(cell) if cell else None for cell in cells]
                for at, cell in enumerate(row):
                    if cell and len(cell) > _LONGEST_TEXT:
                        raise BadEmail(
                            "cell_too_long",
                            f"{place(table, number, columns[at])}: a workbook's cell holds {_LONGEST_TEXT:,} "
                            "characters at most. Add the field to the writer's exclude, or use another writer.",
                        )
                for at, convert in typed:
                    with suppress(ValueError, ArithmeticError):
                        row[at] = row[at] and convert(row[at])
                yield row


def _escaped(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _text(sheet: Any, value: str) -> Any:
    """openpyxl would take this for a formula or an error."""
    cell = WriteOnlyCell(sheet, value)
    cell.data_type = "s"
    return cell
