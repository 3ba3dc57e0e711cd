"""The rows of a table that are not records: a ruler, units, repeated headings, totals and footers."""

import re
from decimal import Decimal
from functools import lru_cache

from mailferry.config.reading import Reading
from mailferry.contracts.rows import encode_rows
from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import NATIVE, Block, Grid
from mailferry.extract.formats.layout import value_kind

_WITHOUT_DIGITS = re.compile(rb"[^0-9\n]*+\n")
_RULER = re.compile(rb"[\t :]*[-=]{3}[-=\t :+]*\n")
_UNIT = re.compile(r"[(\[].+[)\]]|[%€$£]|eur|usd|gbp|chf|[kmc]?[gml]|lbs?|pcs|units?|°[cf]", re.IGNORECASE)
_NO_VALUE = re.compile(r"\W+|#.*|n/?a|n\.a\.|nan|nil|none|null|tb[acd]|unknown|missing|free", re.IGNORECASE)
_TOTAL = re.compile(
    rb"[\t ]*+(?:grand |sub ?)?(?:totals?|totale?s?|totaal|sum|summ[ae]|somme|gesamt(?:summe)?|razem) ?:? *\t",
    re.IGNORECASE,
)
_SPARSE = re.compile(rb"\t|[^\t]*+\t++\n")  # as an unlabelled total or a footnote is
_TAIL = 8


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
        rows = blocks[-1].rows
        last_row = rows.rfind(b"\n", 0, -1) + 1
        if _TOTAL.match(rows, last_row) or _SPARSE.match(rows, last_row):
            _refuse_totals(grid)
        return
    left = options.footer_rows
    while left and blocks:
        last = blocks.pop()
        if len(last.numbers) > left:
            blocks.append(last.without(last.numbers[-left:]))
        left = max(0, left - len(last.numbers))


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


def _cells(line: bytes) -> list[str]:
    return [cell.strip() for cell in line.decode().replace(NATIVE, "").split("\t")]


def _refuse_units(block: Block) -> None:
    first, *below = map(_cells, block.rows.split(b"\n", 20)[:-1])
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


def _refuse_totals(grid: Grid) -> None:
    """A total has only numbers, and at most footnotes below it. Without a label, it must also add up."""
    rows = list(
        map(_cells, b"".join(block.rows for block in grid.blocks[-2:]).rsplit(b"\n", _TAIL + 1)[-_TAIL - 1 : -1])
    )
    footer = 1
    while rows and len(filled := list(filter(None, rows[-1]))) == 1 and not value_kind(filled[0]):
        rows.pop()
        footer += 1
    if len(rows) < 2:
        return
    before, last = rows[-2:]
    labelled = bool(_TOTAL.match("\t".join(last).encode()))
    amounts = [index for index, cell in enumerate(last) if cell][labelled:]
    if not amounts or any(value_kind(last[index]) != "number" for index in amounts):
        return
    leaves_out = any(above and not cell for above, cell in zip(before, last, strict=True))
    if (labelled and leaves_out) or (
        (labelled or (leaves_out and not last[0])) and _adds_up(grid, amounts[-1], footer)
    ):
        number = [number for block in grid.blocks[-2:] for number in block.numbers[-footer:]][-footer]
        advice = f"Set footer_rows = {footer} to pass over it, or footer_rows = 0 if it is a record."
        raise BadEmail("doubtful_footer", f"row {number} looks like a row of totals. {advice}")


def _adds_up(grid: Grid, column: int, from_end: int) -> bool:
    cells = [cell for block in grid.blocks for cell in block.columns(len(grid.headings))[column]]
    del cells[len(cells) - from_end + 1 :]
    for mark in ".,":
        spelled = (re.sub(rf"[^-0-9{mark}]", "", cell).replace(mark, ".") for cell in cells)
        *parts, total = [Decimal(cell if re.fullmatch(r"-?\d+(\.\d+)?", cell) else 0) for cell in spelled]
        if total and abs(sum(parts) - total) < Decimal("0.01"):
            return True
    return False
