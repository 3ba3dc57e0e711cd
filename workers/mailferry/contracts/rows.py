r"""How rows are spelled between parser and writers: Postgres's COPY text format, in UTF-8.

A row is one line, ended by LF. Tabs separate its cells, `\N` is null, and a cell's own backslashes, tabs and line
breaks are escaped. So rows can be counted, cut into chunks, extended and copied into Postgres without being split
into cells.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from typing import cast

Row = Sequence[str | None]

NULL = "\\N"
_NEVER_ESCAPED = bytes(set(range(256)) - set(b"\\\t\n\r"))
_ESCAPED = re.compile(r"\\(.)")
_UNESCAPED = {"\\": "\\", "t": "\t", "n": "\n", "r": "\r"}


def encode_cell(cell: str | None) -> str:
    if cell is None:
        return NULL
    return cell.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r")


def encode_rows(rows: Iterable[Row]) -> bytes:
    listed = rows if isinstance(rows, list) else list(rows)
    with suppress(TypeError):  # A null cannot be joined.
        if all(listed) and (plain := _if_plain(cast("list[list[str]]", listed), sum(map(len, listed)))):
            return plain
    return "".join(["\t".join(map(encode_cell, row)) + "\n" for row in listed]).encode()


def encode_columns(columns: Sequence[Sequence[str]]) -> bytes:
    """As encode_rows, for cells that are held by column."""
    plain = _if_plain(zip(*columns, strict=True), sum(map(len, columns)))
    return plain or join_columns([_escaped(column) for column in columns])


def join_columns(columns: Sequence[Sequence[str]]) -> bytes:
    """For cells that are escaped already."""
    return _joined(zip(*columns, strict=True)) if columns and columns[0] else b""


def _joined(rows: Iterable[Sequence[str]]) -> bytes:
    return ("\n".join(map("\t".join, rows)) + "\n").encode()


def _if_plain(rows: Iterable[Sequence[str]], cells: int) -> bytes | None:
    """Most rows need no escapes, which counting proves much faster than looking at each cell."""
    joined = _joined(rows)
    return joined if len(joined.translate(None, _NEVER_ESCAPED)) == cells else None


def _escaped(column: Sequence[str]) -> Sequence[str]:
    text = "".join(column)
    return list(map(encode_cell, column)) if any(special in text for special in "\\\t\n\r") else column


def decode_rows(encoded: bytes) -> Iterator[Row]:
    for raw in BytesIO(encoded):
        line = raw[:-1].decode()
        cells = line.split("\t")
        yield [_decode_cell(cell) for cell in cells] if "\\" in line else cells


def _decode_cell(cell: str) -> str | None:
    if "\\" not in cell:
        return cell
    return None if cell == NULL else _ESCAPED.sub(lambda match: _UNESCAPED[match[1]], cell)
