"""Rearranges a table's rows into a destination's columns, in bounded pieces, still as COPY text."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

from mailferry.contracts.records import EML_FIELD_NAMES, EmlFields, Table
from mailferry.contracts.rows import encode_cell

PIECE = 256 * 1024
# What is added to each row can be far longer than the row, as with EML.Body.
_MOST_ADDED = 8 * 1024 * 1024
_NOTHING = len(EML_FIELD_NAMES)


def cut(rows: bytes, added_per_row: int = 0) -> Iterator[bytes]:
    """Whole rows, few enough to stay small when each has grown by so many bytes."""
    start = 0
    while start < len(rows):
        size = PIECE
        while size > 1 and rows.count(b"\n", start, start + size) * added_per_row > _MOST_ADDED:
            size //= 4
        end = rows.index(b"\n", min(start + size, len(rows)) - 1) + 1
        yield rows[start:end]
        start = end


def split_cells(piece: bytes) -> list[bytes]:
    """All cells, row after row. Column i of n is `cells[i::n]`."""
    cells = piece.replace(b"\n", b"\t").split(b"\t")
    cells.pop()
    return cells


def join_columns(columns: Sequence[Sequence[bytes] | Iterator[bytes]]) -> bytes:
    return b"\n".join(map(b"\t".join, zip(*columns, strict=False))) + b"\n"


class Layout:
    """Rows of `columns` as rows of `names`. A name that is neither a column nor an EML field is null."""

    def __init__(self, columns: tuple[str, ...], names: tuple[str | None, ...]) -> None:
        self.names = names
        self._width = len(columns)
        cell_at: dict[str | None, int] = {name: index for index, name in enumerate(columns)}
        self._cells = [cell_at.get(name) for name in names]
        self._constants = [
            EML_FIELD_NAMES.index(name) if name in EML_FIELD_NAMES else _NOTHING
            for name in names
            if name not in cell_at
        ]
        self._only_appends = self._cells == [*range(self._width), *[None] * len(self._constants)]

    def pieces(self, table: Table, eml: EmlFields, extra: str = "") -> Iterable[bytes]:
        """`extra` is more cells for the end of each row, each after a tab."""
        values = (*eml.values_for(table), None)
        ending = f"{_after_tabs([values[at] for at in self._constants])}{extra}\n".encode()
        if not self._only_appends:
            return self._rearranged(table, ending)
        if len(table.rows) + table.count * len(ending) < PIECE:
            return (table.rows.replace(b"\n", ending),)
        return (piece.replace(b"\n", ending) for piece in cut(table.rows, len(ending)))

    def _rearranged(self, table: Table, ending: bytes) -> Iterator[bytes]:
        for piece in cut(table.rows, len(ending)):
            cells = split_cells(piece)
            count = len(cells) // self._width
            constants = (repeat(value, count) for value in split_cells(ending)[1:])
            columns = [next(constants) if at is None else cells[at :: self._width] for at in self._cells]
            yield join_columns([*columns, *constants])


def _after_tabs(cells: list[Any]) -> str:
    """This runs for every email, and nearly all need no escapes."""
    if None not in cells and (text := "".join(cells)).isprintable() and "\\" not in text:
        return "\t".join(["", *cells])
    return "".join(["\t" + encode_cell(cell) for cell in cells])
