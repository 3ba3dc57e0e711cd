"""Choosing a sheet and turning its cells into a grid, whatever kind of file holds it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice, tee
from typing import Any

from mailferry.contracts.rows import join_columns
from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import BLOCK_CELLS, NATIVE, Block, Fault, Grid, filled_block, is_blank, listed
from mailferry.extract.formats.layout import find_layout, take_head
from mailferry.extract.formats.plan import Plan, heading_key

_NOTES_SHEET = re.compile(r"(?i)notes?|read ?me|instructions?|cover|info(?:rmation)?|about")


@dataclass(slots=True, frozen=True)
class Unreadable:
    """An error cell, or a formula that was saved without its result."""

    value: str


UNCALCULATED = Unreadable("#FORMULA")
_UNCALCULATED = "a formula saved without its result. Have the workbook recalculated and saved"


@dataclass(slots=True)
class Sheet:
    name: str
    visible: bool
    rows: Callable[[], Iterator[list[Any]]] = field(repr=False)
    """Rows of equal length, from row 1."""


def read_sheet(sheets: Sequence[Sheet], plan: Plan) -> Grid:
    wanted = plan.options.sheet
    candidates = [sheet for sheet in sheets if sheet.visible] if wanted is None else [_named(sheets, wanted)]
    for sheet in candidates:
        try:
            grid = _grid(sheet, plan, may_be_notes=sheet is not candidates[-1])
        except BadEmail as error:
            raise BadEmail(error.code, f'sheet "{sheet.name}": {error.reason}') from None
        if grid.headings:
            others = [other.name for other in sheets if other is not sheet]
            if others and wanted is None:
                grid.notes.append(f'read the sheet "{sheet.name}" and passed over {listed(others)}.')
            return grid
    return Grid((), [])


def _named(sheets: Sequence[Sheet], wanted: str | int) -> Sheet:
    for number, sheet in enumerate(sheets, 1):
        if wanted == number or (isinstance(wanted, str) and wanted.strip().casefold() == sheet.name.strip().casefold()):
            return sheet
    raise BadEmail("no_such_sheet", f'it has no sheet "{wanted}". It has: {listed(sheet.name for sheet in sheets)}.')


def _grid(sheet: Sheet, plan: Plan, may_be_notes: bool) -> Grid:
    rows = sheet.rows()
    to_spell, kept = tee(rows)
    head = take_head((list(map(spell, row)) for row in to_spell), plan)
    rest: Iterator[list[Any]] = chain(list(islice(kept, len(head))), rows)
    if may_be_notes and _is_notes(sheet.name, head, plan):
        raise BadEmail("doubtful_sheet", "it looks like notes, and other sheets follow. Set sheet to the one to read.")
    layout = find_layout(head, plan)
    if UNCALCULATED.value in layout.headings:
        raise BadEmail("bad_workbook", f"a heading is {_UNCALCULATED}.")
    grid = Grid(layout.headings, [], layout.notes, sheet.name)
    used = [bool(heading.strip()) for heading in layout.headings]
    rest, number = islice(rest, layout.start, None), layout.start + 1
    while used and (batch := list(islice(rest, BLOCK_CELLS // len(used) + 1))):
        grid.blocks.append(_block(batch, number, used, plan))
        number += len(batch)
    if plan.counts_columns:  # A column keeps its number even when it is empty.
        used = [True] * len(used)
    if any(used) and not all(used):
        _drop_margins(grid, used)
    return grid


def _is_notes(name: str, head: list[list[str]], plan: Plan) -> bool:
    rows = [[cell for cell in row if cell.strip()] for row in head if not is_blank(row)]
    if not rows or len(rows) > 30 or max(map(len, rows)) > 1 or heading_key("".join(rows[0])) in plan.known:
        return False
    return bool(_NOTES_SHEET.fullmatch(name.strip())) or all("".join(row).count(" ") > 2 for row in rows[-1:])


def _block(batch: list[list[Any]], first_number: int, used: list[bool], plan: Plan) -> Block:
    """Works by column: most hold one type, which is then spelled without a Python call for each cell."""
    numbers: Sequence[int] = range(first_number, first_number + len(batch))
    mark = NATIVE if plan.options.fields else ""
    faults: dict[int, list[Fault]] = {}
    columns: list[Sequence[str]] = []
    for index, cells in enumerate(zip(*batch, strict=True)):
        types = set(map(type, cells))
        if types == {str}:
            columns.append(cells)
        elif types == {float}:
            columns.append(_spell_floats(cells, mark))
        elif types == {date}:
            spelled = {day: mark + day.isoformat() for day in set(cells)}
            columns.append(list(map(spelled.__getitem__, cells)))
        else:
            column = [cell if type(cell) is str else mark + spell(cell) for cell in cells]
            if not types <= _SPELLERS.keys() | {str}:
                _judge_unreadable(cells, column, index, numbers, faults, plan)
            columns.append(column)
        used[index] = used[index] or any(columns[-1]) or bool(faults and _has_fault(faults, index))
    return filled_block(columns, numbers, faults)


def _has_fault(faults: dict[int, list[Fault]], column: int) -> bool:
    return any(fault.column == column for found in faults.values() for fault in found)


def _judge_unreadable(
    cells: Sequence[Any],
    column: list[str],
    index: int,
    numbers: Sequence[int],
    faults: dict[int, list[Fault]],
    plan: Plan,
) -> None:
    for place, cell in enumerate(cells):
        if type(cell) is str or type(cell) in _SPELLERS:
            continue
        column[place] = "" if plan.options.error_cells == "empty" else cell.value
        if cell is UNCALCULATED:
            reason = f"expected a value but found {_UNCALCULATED}"
        elif plan.options.error_cells == "fail":
            reason = 'expected a value but found a spreadsheet error. Set error_cells = "text" or "empty" to accept it'
        else:
            continue
        faults.setdefault(numbers[place], []).append(Fault(reason, index))


def _drop_margins(grid: Grid, used: list[bool]) -> None:
    """Drops the empty columns left and right of the table."""
    inside = [index for index, is_used in enumerate(used) if is_used]
    table = slice(inside[0], inside[-1] + 1)
    if table != slice(0, len(used)):
        grid.headings = grid.headings[table]
        for block in grid.blocks:
            block.rows = join_columns(block.columns(len(used))[table])
            for fault in chain.from_iterable((block.faults or {}).values()):
                fault.column = (fault.column or 0) - table.start


def spell(cell: Any) -> str:
    if type(cell) is str:
        return cell
    speller = _SPELLERS.get(type(cell))
    return speller(cell) if speller else cell.value


def _spell_float(number: float) -> str:
    text = repr(number + 0.0).removesuffix(".0")  # Adding zero turns -0 into 0.
    return format(Decimal(text), "f") if "e" in text and 1e-7 <= abs(number) < 1e21 else text


def _spell_floats(numbers: Sequence[float], mark: str) -> list[str]:
    text = mark + f"\t{mark}".join(map(repr, numbers)) + "\t"
    if "e" in text or "-0.0\t" in text:
        return [mark + _spell_float(number) for number in numbers]
    return text.replace(".0\t", "\t")[:-1].split("\t")


def _spell_moment(moment: datetime | time) -> str:
    text = moment.isoformat()
    return text.rstrip("0") if moment.microsecond else text.removesuffix("T00:00:00")


def _spell_duration(duration: timedelta) -> str:
    hours, rest = divmod(abs(duration), timedelta(hours=1))
    clock = _spell_moment((datetime.min + rest).time())  # noqa: DTZ901
    return f"{'-' * (duration < timedelta())}{hours:02}{clock[2:]}"


_SPELLERS: dict[type, Callable[[Any], str]] = {
    float: _spell_float,
    int: str,
    bool: lambda truth: "true" if truth else "false",
    date: date.isoformat,
    datetime: _spell_moment,
    time: _spell_moment,
    timedelta: _spell_duration,
}


def check_span(rows: int, columns: int, plan: Plan) -> None:
    """Sheets are read into a full rectangle, which one stray cell can make enormous."""
    limits = plan.options.limits
    if columns > limits.columns or rows * columns > limits.cells:
        limit = "columns" if columns > limits.columns else "cells"
        raise BadEmail(
            f"limit_{limit}",
            f"its cells reach row {rows:,} and column {columns:,}, past limits.{limit} ({getattr(limits, limit):,}). "
            "Have any stray cell far from the table removed, or raise the limit.",
        )
