"""CSV. Regular stretches are converted whole; the csv module reads the rest."""

import csv
import re
from collections.abc import Iterator
from functools import lru_cache
from io import StringIO

from mailferry.errors import BadEmail
from mailferry.extract.formats.dialect import DELIMITERS, SAMPLE_BYTES, Dialect, Fit, find_dialect
from mailferry.extract.formats.grid import Block, Grid, NotData, block_of
from mailferry.extract.formats.layout import find_layout, is_plain_header, take_head, value_kind
from mailferry.extract.formats.plan import Plan, heading_key
from mailferry.extract.formats.record_types import grid_of_record_types
from mailferry.extract.formats.regular import RegularRows, regular_rows

PIECE_BYTES = 256_000
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)")
_SEP_LINE = re.compile(rb'"?sep=([^\r\n])"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)


def read_csv(data: bytes, plan: Plan, *, expected: bool) -> Grid:
    """`data` is UTF-8. Unless a table is `expected`, text that does not look like one is not data."""
    if data[-1] != 0x0A:
        data += b"\r\n" if b"\r\n" in data[:SAMPLE_BYTES] else b"\n"
    start = data.find(b"\n", 0, SAMPLE_BYTES) + 1
    if start and (plain := _plain_header(data[:start], plan, expected)):
        # With regular rows under a plain header, there is no other dialect or layout to find.
        dialect, headings, regular = plain
        end = _piece_end(data, start, PIECE_BYTES)
        piece = data[start:end]
        first = regular.convert(piece) or (end == len(data) and regular.convert(_without_empty_end(piece, dialect)))
        if first and (expected or first[1]):
            blocks = [Block(first[0], range(2, first[1] + 2))]
            if end < len(data):
                blocks += _blocks(data, end, first[1] + 2, dialect, headings, plan)
            return Grid(headings, blocks)
    return _read_any(data, plan, expected)


def _without_empty_end(piece: bytes, dialect: Dialect) -> bytes:
    """Many programs end a file with a blank line, and Excel with rows of empty cells."""
    filled = len(piece.rstrip(b" \r\n" + dialect.delimiter.encode()))
    return piece[: piece.find(b"\n", filled) + 1]


@lru_cache(maxsize=256)
def _plain_header(line: bytes, plan: Plan, expected: bool) -> tuple[Dialect, tuple[str, ...], RegularRows] | None:
    text = line.decode()
    if plan.options.record_types or _SEP_LINE.match(line) or sum(mark in text for mark in DELIMITERS) != 1:
        return None
    dialect = find_dialect(text, plan.options).dialect
    try:
        (headings,) = dialect.rows(StringIO(text, newline=""))
    except csv.Error, ValueError:
        return None
    regular = regular_rows(dialect, len(headings)) if expected or _could_head_a_table(headings) else None
    return (dialect, tuple(headings), regular) if regular and is_plain_header(headings, plan) else None


def _read_any(data: bytes, plan: Plan, expected: bool) -> Grid:
    stated = _SEP_LINE.match(data)
    ends = [stated.end() if stated else 0]  # Where each row read so far ends.
    sample = data[ends[0] : ends[0] + SAMPLE_BYTES].decode(errors="ignore")
    fit = find_dialect(sample, plan.options, stated[1].decode() if stated else None)
    if not expected and not stated and not _is_table(fit, plan):
        raise NotData("not_data", 'it is text, but not a table. Set format = "csv" or "fixed_width" if it is one.')
    rows = _rows_with_ends(data, fit.dialect, ends)
    if plan.options.record_types:
        return grid_of_record_types(rows, plan)
    layout = find_layout(take_head(rows, plan), plan)
    start = ends[min(layout.start, len(ends) - 1)]
    blocks = _blocks(data, start, layout.start + 1, fit.dialect, layout.headings, plan)
    return Grid(layout.headings, list(blocks), layout.notes)


def _is_table(fit: Fit, plan: Plan) -> bool:
    if any(plan.known.intersection(map(heading_key, row)) for row in fit.rows[:1] + fit.run[:1]):
        return True
    if not fit.run or not _could_head_a_table(fit.run[0]):
        return False
    if len(fit.run) == 1:  # A table with a ragged row is still a table.
        return len(fit.rows) > 1 and all(len(row) > 2 for row in fit.rows) and not fit.dialect.spaced
    values = any(value_kind(cell) for row in fit.run for cell in row)
    if fit.dialect.spaced:  # As the commas of prose are.
        return values and len(fit.run) * 2 > len(fit.rows)
    return values or len(fit.run) * 2 > len(fit.rows)


def _could_head_a_table(row: list[str]) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    return len(cells) > 1 and not any(len(cell) > 80 or (cell[-1] in ".!?" and cell.count(" ") > 2) for cell in cells)


def _rows_with_ends(data: bytes, dialect: Dialect, ends: list[int]) -> Iterator[list[str]]:
    position = ends[0]

    def lines() -> Iterator[str]:
        nonlocal position
        for line in _LINE.finditer(data, position):
            position = line.end()
            yield line[0].decode()

    try:
        for row in dialect.rows(lines()):
            ends.append(position)
            yield row
    except csv.Error as error:
        raise _bad_quotes(error, len(ends)) from None


def _blocks(
    data: bytes, start: int, number: int, dialect: Dialect, headings: tuple[str, ...], plan: Plan
) -> Iterator[Block]:
    options = plan.options
    regular = regular_rows(dialect, len(headings))
    size, faults = PIECE_BYTES, 0
    # With more faults than these the file is refused, so reading on would only take time.
    while start < len(data) and faults <= options.limits.bad_rows + (options.footer_rows or 0):
        end = _piece_end(data, start, size)
        piece = data[start:end]
        if regular and piece[-1] == 0x0A and (converted := regular.convert(piece)):
            yield Block(converted[0], range(number, number + converted[1]))
            number += converted[1]
        else:
            rows: list[list[str]] = []
            try:
                rows.extend(dialect.rows(StringIO(piece.decode(), newline="")))
            except csv.Error as error:
                if end == len(data) or not _is_unclosed(error):
                    raise _bad_quotes(error, number + len(rows)) from None
                size = 2 * len(piece)  # The piece ended inside a quoted cell.
                continue
            block = block_of(rows, number, headings, options.ragged_right)
            yield block
            number += len(rows)
            faults += len(block.faults or ())
        start, size = end, PIECE_BYTES


def _piece_end(data: bytes, start: int, size: int) -> int:
    """A line end about `size` bytes on, if possible one that is outside quotes."""
    line = _LINE.match(data, start + size) if start + size < len(data) else None
    if not line:
        return len(data)
    end = line.end()
    if data.find(b'"', start, end) >= 0 and data.count(b'"', start, end) % 2:
        for line in _LINE.finditer(data, end, end + size):
            if line[0].count(b'"') % 2 and line.end() < end + size:
                return line.end()
    return end


def _is_unclosed(error: csv.Error) -> bool:
    return "unexpected end" in str(error)


def _bad_quotes(error: csv.Error, number: int) -> BadEmail:
    fault = "a quote is never closed" if _is_unclosed(error) else "a quoted cell goes on after its closing quote"
    return BadEmail(
        "bad_csv",
        f"row {number}: {fault}. The file may be cut short. "
        "Set quote = \"\" if its cells are never quoted, or escape = '\\' if a backslash protects quotes.",
    )
