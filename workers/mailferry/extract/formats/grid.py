"""What every format produces: named columns, and rows in blocks of COPY text."""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import compress, count

from msgspec import Struct, field

from mailferry.contracts.records import EML_FIELD_NAMES
from mailferry.contracts.rows import encode_columns, encode_rows
from mailferry.errors import BadEmail

NATIVE = "\0"
"""Starts a cell that the file itself stores as a number or date, so that no decimal mark or date format applies."""

BLOCK_CELLS = 60_000


class NotData(BadEmail):
    """The content is no data format at all."""


class Fault(Struct):
    """Why a row is bad. Without a column, the row has the wrong shape and `cells` holds it as it came."""

    reason: str
    column: int | None = None
    cells: list[str] | None = None


class Block(Struct):
    rows: bytes
    numbers: Sequence[int]
    """Each row's number in the file."""
    faults: dict[int, list[Fault]] | None = None
    """By row number. Judged later, since a footer or an ignored column may be as faulty as it likes."""

    def without(self, numbers: Iterable[int]) -> Block:
        dropped = frozenset(numbers)
        lines = zip(self.numbers, self.rows.splitlines(keepends=True), strict=True)
        kept = {number: line for number, line in lines if number not in dropped}
        faults = {number: found for number, found in (self.faults or {}).items() if number not in dropped}
        return Block(b"".join(kept.values()), list(kept), faults)

    def columns(self, width: int) -> list[list[str]]:
        """The cells, still escaped."""
        cells = self.rows.decode().replace("\n", "\t").split("\t")
        cells.pop()
        return [cells[index::width] for index in range(width)]


class Grid(Struct):
    headings: tuple[str, ...]
    blocks: list[Block]
    notes: list[str] = field(default_factory=list)
    sheet: str = ""
    sparse: bool = False
    edges: bool = True
    """Whether the first and last rows might be units or totals instead of records."""


def filled_block(columns: Sequence[Sequence[str]], numbers: Sequence[int], faults: dict[int, list[Fault]]) -> Block:
    """From cells held by column. Drops empty rows."""
    if not any(all(map(str.strip, column)) for column in columns):
        keep = [n in faults or not is_blank(row) for n, row in zip(numbers, zip(*columns, strict=True), strict=True)]
        columns, numbers = [list(compress(column, keep)) for column in columns], list(compress(numbers, keep))
    return Block(encode_columns(columns), numbers, faults)


def cells_of(line: bytes) -> list[str]:
    return [cell.strip() for cell in line.decode().replace(NATIVE, "").split("\t")]


def is_blank(row: Sequence[str]) -> bool:
    return not "".join(row).strip(" \t")


def block_of(rows: list[list[str]], first_number: int, headings: Sequence[str], ragged: bool) -> Block:
    """Drops empty rows and gives the others one cell for each heading."""
    width = len(headings)
    needed = max((index for index, heading in enumerate(headings, 1) if heading.strip()), default=width)
    kept, numbers, faults = [], [], {}
    for number, row in enumerate(rows, first_number):
        if not (row and row[0].strip()) and is_blank(row):
            continue
        if len(row) != width:
            if (len(row) < needed and not ragged) or not is_blank(row[width:]):
                advice = "Check its delimiters and quotes"
                if len(row) < width:
                    advice = "Set ragged_right = true if rows may end early, or footer_rows if it is a footer"
                faults[number] = [Fault(f"expected {width} cells but found {len(row)}. {advice}", cells=row)]
            row = row[:width] + [""] * (width - len(row))
        kept.append(row)
        numbers.append(number)
    return Block(encode_rows(kept), numbers, faults)


def tidy_heading(heading: str) -> str:
    return unicodedata.normalize("NFC", heading.replace(NATIVE, "").replace("\ufeff", "").replace("\xa0", " ").strip())


@lru_cache(maxsize=256)
def column_names(headings: tuple[str, ...]) -> tuple[str, ...]:
    """Distinct names, ignoring case. An EML field's name counts as taken, so no column can impersonate one."""
    tidied = [tidy_heading(heading) for heading in headings]
    own = {heading.casefold() for heading in tidied}
    taken = {name.casefold() for name in EML_FIELD_NAMES}
    names = []
    for number, heading in enumerate(tidied, 1):
        name = stem = heading or f"column_{number}"
        repeats = count(2)
        while name.casefold() in taken or (name != heading and name.casefold() in own):
            name = f"{stem}_{next(repeats)}"
        taken.add(name.casefold())
        names.append(name)
    return tuple(names)


def check_width(width: int, limit: int) -> None:
    if width > limit:
        raise BadEmail("limit_columns", f"it has {width:,} columns or more, and limits.columns is {limit:,}.")


def listed(names: Iterable[str]) -> str:
    """Names for a message, which stays short however many and long they are."""
    quoted = [f'"{name[:60]}"' for name in names]
    return ", ".join(quoted[:10]) + (f" and {len(quoted) - 10} more" if len(quoted) > 10 else "")
