"""The rows of a table that are not records: a ruler, units, repeated headings and footers."""

import re
from functools import lru_cache

from mailferry.config.reading import Reading
from mailferry.contracts.rows import encode_rows
from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import Block, Grid, cells_of
from mailferry.extract.formats.layout import value_kind
from mailferry.extract.formats.totals import drop_subtotals, refuse_totals

_WITHOUT_DIGITS = re.compile(rb"[^0-9\n]*+\n")
_RULER = re.compile(rb"[\t :]*[-=]{3}[-=\t :+]*\n")
_UNIT = re.compile(r"[(\[].+[)\]]|[%€$£]|eur|usd|gbp|chf|[kmc]?[gml]|lbs?|pcs|units?|°[cf]", re.IGNORECASE)
_NO_VALUE = re.compile(r"\W+|#.*|n/?a|n\.a\.|nan|nil|none|null|tb[acd]|unknown|missing|free", re.IGNORECASE)


def trim_edges(grid: Grid, options: Reading) -> None:
    if options.header_rows is None and (line := _as_row(grid.headings)):
        _drop_repeated_headings(grid, line)
    blocks = grid.blocks = [block for block in grid.blocks if block.rows]
    if not blocks:
        return
    if options.header_rows is None and _WITHOUT_DIGITS.match(blocks[0].rows):
        if _RULER.match(blocks[0].rows):
            blocks[0] = blocks[0].without(blocks[0].numbers[:1])
        else:
            _refuse_units(blocks[0])
    if options.footer_rows is None:
        refuse_totals(grid)
        return
    left = options.footer_rows
    while left and blocks:
        last = blocks.pop()
        if len(last.numbers) > left:
            blocks.append(last.without(last.numbers[-left:]))
        left = max(0, left - len(last.numbers))
    if options.footer_rows:
        drop_subtotals(grid)


@lru_cache(maxsize=256)
def _as_row(headings: tuple[str, ...]) -> bytes | None:
    """The headings as a row would spell them, if no record could be mistaken for them."""
    names = [heading for heading in headings if heading.strip()]
    distinct = len(set(names)) == len(names) > 1 and not any(map(value_kind, names))
    return encode_rows([headings]) if distinct else None


def _drop_repeated_headings(grid: Grid, line: bytes) -> None:
    """Reports repeat them on each page, and so do exports that were joined together."""
    count = 0
    for at, block in enumerate(grid.blocks):
        if line in block.rows:
            rows = zip(block.numbers, block.rows.splitlines(keepends=True), strict=True)
            repeats = [number for number, row in rows if row == line]
            grid.blocks[at] = block.without(repeats)
            count += len(repeats)
    if count:
        grid.notes.append(f"passed over {count} row(s) that repeat the headings.")


def _refuse_units(block: Block) -> None:
    first, *below = map(cells_of, block.rows.split(b"\n", 20)[:-1])
    columns = [[cell for cell in column if cell] for column in zip(*below, strict=True)]
    over_values = {index for index, column in enumerate(columns) if column and all(map(value_kind, column))}
    filled = {index for index, cell in enumerate(first) if cell and not value_kind(cell)}
    units = any(_UNIT.fullmatch(first[index]) for index in over_values)
    only_there = len(first) > 1 and filled and filled <= over_values and not any(map(value_kind, first))
    names = len(below) > 1 and over_values and over_values <= filled
    if units or only_there or (names and not any(_NO_VALUE.fullmatch(first[index]) for index in over_values)):
        raise BadEmail(
            "doubtful_header",
            f"row {block.numbers[0]} looks like units or a second row of headings. "
            "Set header_rows = 2 to pass over it, skip_rows = 1 if it has the headings, "
            "or header_rows = 1 if it is a record.",
        )
