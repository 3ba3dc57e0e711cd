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
_NOT_SEPARATORS = bytes(set(range(256)) - set(b"\t\n"))
_ESCAPED = re.compile(r"\\(.)")
_UNESCAPED = {"\\": "\\", "t": "\t", "n": "\n", "r": "\r"}


def encode_cell(cell: str | None) -> str:
    if cell is None:
        return NULL
    return cell.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r")


def encode_rows(rows: Iterable[Row]) -> bytes:
    listed = rows if isinstance(rows, list) else list(rows)
    # Most rows need no escapes, which counting proves much faster than looking at each cell.
    with suppress(TypeError):  # A null cannot be joined.
        text = "\n".join(map("\t".join, cast("list[list[str]]", listed))) + "\n"
        if "\\" not in text and "\r" not in text:
            encoded = text.encode()
            if len(encoded.translate(None, _NOT_SEPARATORS)) == sum(map(len, listed)) and all(listed):
                return encoded
    return "".join(["\t".join(map(encode_cell, row)) + "\n" for row in listed]).encode()


def decode_rows(encoded: bytes) -> Iterator[Row]:
    for raw in BytesIO(encoded):
        line = raw[:-1].decode()
        cells = line.split("\t")
        yield [_decode_cell(cell) for cell in cells] if "\\" in line else cells


def _decode_cell(cell: str) -> str | None:
    if "\\" not in cell:
        return cell
    return None if cell == NULL else _ESCAPED.sub(lambda match: _UNESCAPED[match[1]], cell)
