"""Rearranges a table's rows into a destination's columns, in bounded pieces, still as COPY text."""

from collections.abc import Iterator, Sequence
from itertools import repeat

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
    return piece[:-1].replace(b"\n", b"\t").split(b"\t")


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

    def pieces(self, table: Table, eml: EmlFields, extra: str = "") -> Iterator[bytes]:
        """`extra` is more cells for the end of each row, each after a tab."""
        values = (*eml.values_for(table), None)
        ending = ("".join(["\t" + encode_cell(values[i]) for i in self._constants]) + extra + "\n").encode()
        if not self._only_appends:
            return self._rearranged(table, ending)
        if len(table.rows) + table.count * len(ending) < PIECE:
            return iter((table.rows.replace(b"\n", ending),))
        return (piece.replace(b"\n", ending) for piece in cut(table.rows, len(ending)))

    def _rearranged(self, table: Table, ending: bytes) -> Iterator[bytes]:
        for piece in cut(table.rows, len(ending)):
            cells = split_cells(piece)
            count = len(cells) // self._width
            constants = (repeat(value, count) for value in split_cells(ending)[1:])
            columns = [next(constants) if at is None else cells[at :: self._width] for at in self._cells]
            yield join_columns([*columns, *constants])
