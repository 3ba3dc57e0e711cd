"""Header-and-line files: rows of several types become one record per line, carrying its headers' cells."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from mailferry.config.formats import RecordType
from mailferry.contracts.rows import encode_rows
from mailferry.extract.formats.grid import BLOCK_CELLS, Block, Fault, Grid, is_blank
from mailferry.extract.formats.plan import Plan


@dataclass(slots=True)
class _Row:
    number: int
    cells: list[str]
    fault: str = ""
    lines: list[_Row] = field(default_factory=list)


def grid_of_record_types(rows: Iterable[list[str]], plan: Plan, codes: Iterable[str] | None = None) -> Grid:
    """`codes` gives each row's code where that is not one of its cells."""
    options = plan.options
    levels = [kind for kind in options.record_types if kind.columns]
    found, strays = _sort_by_type(rows, codes, plan, levels)
    for depth in range(len(levels) - 1, 0, -1):
        strays += _attach(found[depth], found[depth - 1], levels[depth], levels[depth - 1])
    kept = [[i for i, name in enumerate(kind.columns) if name and name not in kind.key] for kind in levels]
    headings = tuple(kind.columns[i] for kind, indexes in zip(levels, kept, strict=True) for i in indexes)
    blank = [""] * len(headings)
    grid = Grid(headings, [], edges=False)
    records = [(row, blank) for row in strays] + list(_records(found[0], kept, [], ""))
    size = BLOCK_CELLS // (len(headings) + 1) + 1
    for start in range(0, len(records), size):
        batch = records[start : start + size]
        faults = {row.number: [Fault(row.fault, cells=row.cells)] for row, _ in batch if row.fault}
        encoded = encode_rows([(cells + blank)[: len(blank)] for _, cells in batch])
        grid.blocks.append(Block(encoded, [row.number for row, _ in batch], faults))
    return grid


def _sort_by_type(
    rows: Iterable[list[str]], codes: Iterable[str] | None, plan: Plan, levels: list[RecordType]
) -> tuple[list[list[_Row]], list[_Row]]:
    options = plan.options
    depths: dict[str | int, int | None] = {kind.code: None for kind in options.record_types if kind.code}
    depths |= {kind.code or len(kind.columns): depth for depth, kind in enumerate(levels)}
    found: list[list[_Row]] = [[] for _ in levels]
    strays = []
    known_codes = None if codes is None else list(codes)
    numbered = islice(enumerate(rows, 1), (options.skip_rows or 0) + (options.header_rows or 0), None)
    filled = [(number, cells) for number, cells in numbered if not is_blank(cells)]
    for number, cells in filled[: max(0, len(filled) - (options.footer_rows or 0))]:
        at = options.code_column
        code = "".join(cells[at - 1 : at]).strip() if known_codes is None else known_codes[number - 1]
        told_by = code if code in depths else len(cells)
        if told_by not in depths:
            strays.append(_Row(number, cells, "it is none of record_types. Add its type there"))
        elif (depth := depths[told_by]) is not None:
            width = len(levels[depth].columns)
            row = _Row(number, cells + [""] * (width - len(cells)))
            if not is_blank(cells[width:]) or (len(cells) < width and not options.ragged_right):
                row.fault = f"expected {width} cells for its record type but found {len(cells)}"
            found[depth].append(row)
    # A row of unknown type may be a misspelt header, so the lines after it cannot be given to the one before.
    for depth, kind in enumerate(levels[1:]):
        if not kind.key and strays:
            found[depth] += [_Row(stray.number, [], "unknown") for stray in strays]
            found[depth].sort(key=lambda row: row.number)
    return found, strays


def _attach(lines: list[_Row], headers: list[_Row], kind: RecordType, header_kind: RecordType) -> list[_Row]:
    """Gives each line to its header, and returns the lines that have none."""
    own, theirs = ([columns.index(name) for name in kind.key] for columns in (kind.columns, header_kind.columns))
    by_key: dict[tuple[str, ...], _Row | None] = {}
    for header in headers if kind.key else ():
        if header.cells:
            key = tuple(header.cells[index].strip() for index in theirs)
            by_key[key] = None if key in by_key else header
    orphans = []
    above = -1
    for line in lines:
        if not line.cells:
            continue
        while above + 1 < len(headers) and headers[above + 1].number < line.number:
            above += 1
        if kind.key:
            owner = by_key.get(tuple(line.cells[index].strip() for index in own))
        else:
            owner = headers[above] if above >= 0 else None
        if owner and owner.cells:
            owner.lines.append(line)
        else:
            fault = "expected exactly one header with its key" if kind.key else "expected a header above this line"
            orphans += [_Row(row.number, row.cells, fault) for row in _with_lines(line)]
    return orphans


def _with_lines(row: _Row) -> Iterator[_Row]:
    yield row
    for line in row.lines:
        yield from _with_lines(line)


def _records(
    rows: list[_Row], kept: list[list[int]], carried: list[str], fault: str
) -> Iterator[tuple[_Row, list[str]]]:
    """A header without lines is a record too. The lines of a bad header are bad."""
    for row in rows:
        if not row.cells:
            continue
        row.fault = row.fault or fault
        cells = carried + [row.cells[index] for index in kept[0]]
        if row.fault or not row.lines:
            yield row, cells
        yield from _records(row.lines, kept[1:], cells, row.fault and f"its header, row {row.number}, is bad")
