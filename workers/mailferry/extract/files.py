"""One file's bytes in, one table out."""

import csv
import io
from dataclasses import dataclass

from mailferry.config.reading import Reading
from mailferry.contracts.records import Table
from mailferry.contracts.rows import encode_rows
from mailferry.errors import BadEmail
from mailferry.extract.text import decode_text


class NotData(BadEmail):
    """The content is no data format at all."""


@dataclass(slots=True)
class SetAsideRow:
    attachment: str
    row_number: int
    reason: str
    cells: list[str]


@dataclass(slots=True)
class FileRecords:
    table: Table
    notes: list[str]
    set_aside: list[SetAsideRow]


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK") and (b"xl/workbook." in data or b"opendocument.spreadsheet" in data[:200])


def read_file(
    name: str, data: bytes, reading: Reading, *, charset: str = "", sender: tuple[str, str] = ("", "")
) -> FileRecords:
    text, encoding = decode_text(data, configured=reading.encoding, declared=charset)
    if "\0" in text or text.startswith("%PDF"):
        raise NotData("not_data", f'"{name}" is not a data file.')
    columns, *rows = [row for row in csv.reader(io.StringIO(text, newline="")) if any(row)] or [[]]
    if any(len(row) != len(columns) for row in rows):
        raise BadEmail("bad_row", f'"{name}": a row does not have {len(columns)} cells.')
    return FileRecords(Table(name, tuple(columns), encode_rows(rows), len(rows), encoding=encoding), [], [])
