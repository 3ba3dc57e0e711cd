"""Rows that add other rows up. Imported as records, they would count each amount twice."""

import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import Grid, cells_of
from mailferry.extract.formats.layout import value_kind

_ENDINGS = {b"tota": b"(?:le?s?|al)", b"sum": b"(?:m[ae])?", b"somme": b"", b"gesamt": b"(?:summe)?", b"razem": b""}
_WORD = b"(?:%b)" % b"|".join(stem + ending for stem, ending in _ENDINGS.items())
_TOTAL = re.compile(rb"[\t ]*+(?:grand |sub ?)?%b ?:? *\t" % _WORD, re.IGNORECASE)
_SUBTOTAL = re.compile(rb"\b(?:sub|zwischen)?%b\b" % _WORD, re.IGNORECASE)  # as in "North Total"
_SPARSE = re.compile(rb"\t|[^\t]*+\t++\n")  # as an unlabelled total or a footnote is
_TAIL = 8
_CENT = Decimal("0.01")


def refuse_totals(grid: Grid) -> None:
    tail = grid.blocks[-1].rows
    last_row = tail.rfind(b"\n", 0, -1) + 1
    footer = _total_from_end(grid) if _TOTAL.match(tail, last_row) or _SPARSE.match(tail, last_row) else 0
    if not footer and tail.find(b"\t\t", last_row) >= 0 and _SUBTOTAL.search(tail, last_row):
        footer = int(grid.blocks[-1].numbers[-1] in _subtotals(grid))
    if footer:
        number = [number for block in grid.blocks[-2:] for number in block.numbers[-footer:]][-footer]
        advice = f"Set footer_rows = {footer} to pass over it, or footer_rows = 0 if it is a record."
        raise BadEmail("doubtful_footer", f"row {number} looks like a row of totals. {advice}")


def _total_from_end(grid: Grid) -> int:
    """A total has only numbers, and at most footnotes below it. Without a label, it must also add up. 0 for none."""
    rows = list(
        map(cells_of, b"".join(block.rows for block in grid.blocks[-2:]).rsplit(b"\n", _TAIL + 1)[-_TAIL - 1 : -1])
    )
    footer = 1
    while rows and len(filled := list(filter(None, rows[-1]))) == 1 and not value_kind(filled[0]):
        rows.pop()
        footer += 1
    if len(rows) < 2:
        return 0
    before, last = rows[-2:]
    labelled = bool(_TOTAL.match("\t".join(last).encode()))
    amounts = [index for index, cell in enumerate(last) if cell][labelled:]
    if not amounts or any(value_kind(last[index]) != "number" for index in amounts):
        return 0
    leaves_out = any(above and not cell for above, cell in zip(before, last, strict=True))
    if labelled and leaves_out:
        return footer
    return footer if (labelled or (leaves_out and not last[0])) and _adds_up(grid, amounts[-1], footer) else 0


def _adds_up(grid: Grid, column: int, from_end: int) -> bool:
    cells = [cell for block in grid.blocks for cell in block.columns(len(grid.headings))[column]]
    del cells[len(cells) - from_end + 1 :]
    for mark in ".,":
        *parts, total = _amounts(cells, mark)
        if total and abs(sum(parts) - total) < _CENT:
            return True
    return False


def drop_subtotals(grid: Grid) -> None:
    """For a file that is known to have a footer."""
    if subtotals := _subtotals(grid):
        grid.blocks = [block.without(subtotals) for block in grid.blocks]
        grid.notes.append(f"passed over {len(subtotals)} row(s) of subtotals, the first being row {min(subtotals)}.")


def _subtotals(grid: Grid) -> frozenset[int]:
    """The numbers of the rows that say they are totals, leave cells out, and add up."""
    labelled: dict[int, int] = {}  # the column of each one's last amount
    above = b""
    for block in grid.blocks:
        if not any(map(block.rows.lower().__contains__, _ENDINGS)):  # many times quicker than the pattern
            above = block.rows[block.rows.rfind(b"\n", 0, -1) + 1 : -1] or above
            continue
        for number, row in zip(block.numbers, block.rows.splitlines(), strict=True):
            if _SUBTOTAL.search(row) and above and (column := _amount_beside_label(row, above)) is not None:
                labelled[number] = column
            else:
                above = row
    sums: dict[int, int] = {}
    for column, _ in Counter(labelled.values()).most_common(3):
        for mark in ".,":
            sums.update(_sums_among(grid, labelled, column, mark))
    # Once, and equal to a single record, it may be a firm called Total.
    return frozenset(sums if sum(sums.values()) > 1 else ())


def _amount_beside_label(row: bytes, above: bytes) -> int | None:
    cells = cells_of(row)
    amounts = [index for index, cell in enumerate(cells) if value_kind(cell) == "number"]
    leaves_out = any(theirs and not cell for theirs, cell in zip(cells_of(above), cells, strict=True))
    return amounts[-1] if amounts and leaves_out and len(list(filter(None, cells))) == len(amounts) + 1 else None


def _sums_among(grid: Grid, labelled: dict[int, int], column: int, mark: str) -> Iterator[tuple[int, int]]:
    """Labelled rows, and how many records they add up: those since the top or, as groups nest, any labelled row."""
    so_far, records = Decimal(0), 0
    records_before = {0: 0}  # by the sum, in cents, at which a group may start
    for block in grid.blocks:
        amounts = _amounts(block.columns(len(grid.headings))[column], mark)
        for number, amount in zip(block.numbers, amounts, strict=True):
            if number not in labelled:
                so_far, records = so_far + amount, records + 1
                continue
            if amount and (before := records_before.get(round((so_far - amount) / _CENT))) is not None:
                yield number, records - before
            records_before[round(so_far / _CENT)] = records


def _amounts(cells: list[str], mark: str) -> list[Decimal]:
    """With this decimal mark. Zero for what is no number."""
    spelled = (re.sub(rf"[^-0-9{mark}]", "", cell).replace(mark, ".") for cell in cells)
    return [Decimal(cell if re.fullmatch(r"-?\d+(\.\d+)?", cell) else 0) for cell in spelled]
