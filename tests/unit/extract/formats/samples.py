"""Reading sample files, and making workbooks."""

import io
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import openpyxl
import pytest
from hypothesis import settings

from mailferry.config.reading import Reading
from mailferry.contracts.rows import decode_rows
from mailferry.errors import BadEmail
from mailferry.extract.files import FileRecords, read_file


def seeded(examples: int) -> settings:
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def read(content: str | bytes, name: str = "orders.csv", **options: Any) -> FileRecords:
    return read_file(name, content.encode() if isinstance(content, str) else content, Reading.model_validate(options))


def table(content: str | bytes, name: str = "orders.csv", **options: Any) -> list[list[str | None]]:
    """The column names, then the rows."""
    found = read(content, name, **options).table
    rows = [list(row) for row in decode_rows(found.rows)]
    assert found.count == len(rows)
    return [list(found.columns), *rows]


def refusal(content: str | bytes, name: str = "orders.csv", **options: Any) -> str:
    with pytest.raises(BadEmail) as caught:
        read(content, name, **options)
    return f"{caught.value.code}: {caught.value.reason}"


def xlsx(rows: Sequence[Sequence[object]], adjust: Callable[[Any], object] = lambda book: None) -> bytes:
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    adjust(book)
    saved = io.BytesIO()
    book.save(saved)
    return saved.getvalue()


def zipped(members: dict[str, str | bytes]) -> bytes:
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return saved.getvalue()


def edited(book: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """The workbook with its first sheet's XML changed."""
    with zipfile.ZipFile(io.BytesIO(book)) as archive:
        members: dict[str, str | bytes] = {name: archive.read(name) for name in archive.namelist()}
        sheet = archive.read("xl/worksheets/sheet1.xml")
    assert change(sheet) != sheet
    return zipped(members | {"xl/worksheets/sheet1.xml": change(sheet)})


def ods(rows: str) -> bytes:
    prefixes = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    body = f'<office:spreadsheet><table:table table:name="S">{rows}</table:table></office:spreadsheet>'
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {prefixes}><office:body>{body}</office:body>"
            "</office:document-content>",
        }
    )
