"""Finding the headings among a table's first rows, the same way for every format that has rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from operator import countOf

from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import BLOCK_CELLS, NATIVE, Grid, block_of, check_width, is_blank
from mailferry.extract.formats.plan import Plan, heading_key

Cells = Sequence[str]

_SAMPLE_ROWS = 50
_VALUE = re.compile(
    r"(?P<date>\d{1,4}([-/.])\d\d?\2\d{2,4}(?:[T ][\d:.+Z-]+)?)"
    r"|(?P<number>[-+(]?[$€£]?\d[\d.,' \xa0]*(?:[eE][-+]?\d+)?[%€)]?)"
    r"|(?P<address>[^@\s]+@[^@\s]+\.\w+)"
)
_YEAR = re.compile(r"(?:19|20)\d\d")


@dataclass(slots=True)
class Layout:
    headings: tuple[str, ...]
    start: int
    """The index of the first row after the header."""
    notes: list[str]


def value_kind(cell: str) -> str | None:
    """What the cell holds, if it looks more like a value than a heading."""
    match = _VALUE.fullmatch(cell.strip().lstrip(NATIVE))
    return match.lastgroup if match else None


def take_head(rows: Iterator[list[str]], plan: Plan) -> list[list[str]]:
    """Enough rows to find the layout. The rest stay in the iterator."""
    head = list(islice(rows, (plan.options.skip_rows or 0) + (plan.options.header_rows or 0)))
    filled = 0
    for row in rows:
        head.append(row)
        filled += not is_blank(row)
        if filled == _SAMPLE_ROWS or (filled and len(head) > 100 * _SAMPLE_ROWS):
            break
    return head


def find_layout(head: Sequence[Cells], plan: Plan) -> Layout:
    options = plan.options
    filled = [index for index in range(options.skip_rows or 0, len(head)) if any(map(str.strip, head[index]))]
    if not filled:
        return Layout((), len(head), [])
    at = filled[0]
    check_width(len(head[at]), options.limits.columns)
    if options.header_rows == 0:
        width = max(len(head[index]) for index in filled) if options.ragged_right else len(head[at])
        return Layout(("",) * width, at, [])
    best = at
    if _known(head[at], plan) < len(plan.known):  # Otherwise no later row can do better.
        best = max(filled, key=lambda index: _known(head[index], plan))
    recognised = _known(head[best], plan)
    if options.skip_rows is None:
        sure = recognised > 1 or (recognised and (best == at or _is_headings(head[best])))
        at = best if sure else _heading_row(head, filled)
        check_width(len(head[at]), options.limits.columns)
    below = [head[index] for index in filled if index > at]
    if options.header_rows is None and not recognised and _is_record(head[at], below):
        raise BadEmail(
            "doubtful_header",
            f"row {at + 1} looks like a record, not like headings. "
            "Set header_rows = 0 if the file has no headings, or header_rows = 1 if these are they.",
        )
    notes = [f"passed over the {at} row(s) above the headings."] if at > filled[0] else []
    return Layout(tuple(head[at]), at + (options.header_rows or 1), notes)


def is_plain_header(row: Cells, plan: Plan) -> bool:
    """Whether find_layout takes this first row for the whole header, provided that no later row is longer."""
    options = plan.options
    return (
        not options.skip_rows
        and options.header_rows in (None, 1)
        and len(row) <= options.limits.columns
        and len(_filled(row)) == len(row)
        and _is_headings(row)
        and not _is_label(row)
        and (not plan.known or _known(row, plan) == min(len(row), len(plan.known)))
    )


def grid_of_rows(rows: Iterable[list[str]], plan: Plan, *, ragged: bool = True) -> Grid:
    rest = iter(rows)
    head = take_head(rest, plan)
    layout = find_layout(head, plan)
    grid = Grid(layout.headings, [], layout.notes)
    rest, number = chain(head[layout.start :], rest), layout.start + 1
    while batch := list(islice(rest, BLOCK_CELLS // (len(layout.headings) + 1) + 1)):
        grid.blocks.append(block_of(batch, number, layout.headings, ragged))
        number += len(batch)
    return grid


def _heading_row(head: Sequence[Cells], filled: list[int]) -> int:
    first = head[filled[0]]
    sizes = [len(head[index]) - countOf(map(str.strip, head[index]), "") for index in filled]
    widest = max(sizes)
    if widest == 1:
        return _heading_of_list(head, filled)
    looks_right = _is_headings(first) and not _is_label(first)
    # Data frames leave the corner above their index blank.
    if looks_right and sizes[0] + (not first[0].strip() and sizes[0] == len(first) - 1) >= widest:
        return filled[0]
    narrow = sizes[0] * 2 <= widest
    for place, at in enumerate(filled[1:], 1):
        row, above = head[at], [head[index] for index in filled[:place]]
        if sizes[place] * 2 <= widest or not _is_headings(row, years=True):
            continue
        if any(value_kind(cells[0]) for cells in map(_filled, above) if len(cells) > 1):
            break  # Records lie above it.
        set_apart = at - filled[place - 1] > 1 or all(map(_is_label, above))
        wider = sizes[place] > max(sizes[:place])
        if place + 1 < len(filled) and sizes[place + 1] > sizes[place] and _is_headings(head[filled[place + 1]]):
            continue  # A row of group names, with the headings under it.
        titles = wider and (max(sizes[:place]) * 2 <= sizes[place] or not looks_right)
        typed = _heads_values(row, [head[index] for index in filled[place + 1 :]])
        if (typed and (titles or (set_apart and (wider or not looks_right)))) or (titles and set_apart):
            return at
        if typed and wider:
            narrow = True
        if wider:
            break
    if narrow:
        raise _may_be_title(filled[0])
    return filled[0]


def _heading_of_list(head: Sequence[Cells], filled: list[int]) -> int:
    """With one column, only a gap or a comment mark shows a title."""
    first, *rest = dropwhile(lambda index: _is_comment(head[index]) and index != filled[-1], filled)
    if len(rest) < 2 or rest[0] == first + 1 or rest[1] > rest[0] + 1 or not _is_headings(head[rest[0]]):
        return first
    if _heads_values(head[rest[0]], [head[index] for index in rest[1:]]):
        return rest[0]
    if " " in _filled(head[first])[0]:
        raise _may_be_title(first)
    return first


def _may_be_title(index: int) -> BadEmail:
    advice = "Set skip_rows to the number of rows above the headings, which may be 0."
    return BadEmail("doubtful_header", f"row {index + 1} may be a title or the headings. {advice}")


def _is_comment(row: Cells) -> bool:
    return _filled(row)[0].startswith("# ") and ": " in _filled(row)[0]


def _filled(row: Cells) -> list[str]:
    return [cell.lstrip(NATIVE) for cell in map(str.strip, row) if cell]


def _known(row: Cells, plan: Plan) -> int:
    return len(plan.known.intersection(map(heading_key, row))) if plan.known else 0


def _is_headings(row: Cells, years: bool = False) -> bool:
    cells = _filled(row)
    if years and sum(1 for cell in cells if _YEAR.fullmatch(cell)) > 1:
        cells = [cell for cell in cells if not _YEAR.fullmatch(cell)]
    return not any(map(value_kind, cells))


def _is_label(row: Cells) -> bool:
    """A comment, or a line such as `Exported: today`."""
    first = _filled(row)[0]
    return first.startswith(("# ", "//")) or first.endswith(":") or ": " in first


def _heads_values(row: Cells, below: list[Cells]) -> bool:
    """Whether some column has a word in this row and only values under it."""
    for index, heading in enumerate(row):
        column = _filled([cells[index] for cells in below if index < len(cells)])
        if heading.strip() and column and all(map(value_kind, column)):
            return True
    return False


def _is_record(row: Cells, below: list[Cells]) -> bool:
    """Whether the row has values where the next has the same kind. Years, weeks and sizes make fair headings."""
    values = {index: cell.strip().lstrip(NATIVE) for index, cell in enumerate(row) if value_kind(cell)}
    if not values or _heads_values([cell if i not in values else "" for i, cell in enumerate(row)], below):
        return False
    if all(cell.isdecimal() and len(cell) < 5 for cell in values.values()):
        series = [int(cell) for cell in values.values()]
        rising = len(series) > 2 and series == sorted(set(series)) and 0 not in values
        if rising or all(map(_YEAR.fullmatch, values.values())):
            return False
    following = below[0] if below else row
    return any(value_kind(following[index]) == value_kind(row[index]) for index in values if index < len(following))
