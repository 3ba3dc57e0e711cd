"""Fixed-width text. Widths count characters, and cells lose their padding."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from operator import itemgetter

from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import Grid
from mailferry.extract.formats.layout import grid_of_rows
from mailferry.extract.formats.plan import Plan
from mailferry.extract.formats.record_types import grid_of_record_types

_RULER = re.compile(r" *[-=]+(?: +[-=]+)+ *")


def read_fixed_width(data: bytes, plan: Plan) -> Grid:
    options = plan.options
    # An accent stored apart from its letter would shift every later column.
    text = unicodedata.normalize("NFC", data.decode()).replace("\0", " ").replace("\f", "")
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if options.record_types:
        return _read_record_types(lines, plan)
    cut = _cutter(options.widths or _evident_widths(lines, plan))
    grid = grid_of_rows(map(cut, lines), plan)
    for block in grid.blocks:
        for faults in (block.faults or {}).values():
            faults[0].reason = "it has text beyond the last column. Check widths"
    return grid


def _cutter(widths: Sequence[int]) -> Callable[[str], list[str]]:
    """Text beyond the last width becomes one cell too many."""
    edges = [0, *accumulate(widths)]
    pieces = itemgetter(*(slice(start, end) for start, end in pairwise(edges)), slice(edges[-1], None))

    def cut(line: str) -> list[str]:
        cells = list(map(str.strip, pieces(line)))
        if not cells[-1]:
            cells.pop()
        return cells

    return cut


def _read_record_types(lines: list[str], plan: Plan) -> Grid:
    at = plan.options.code_column - 1
    cutters = {kind.code: _cutter(kind.widths) for kind in plan.options.record_types if kind.code and kind.widths}
    longest_first = sorted((kind.code or "" for kind in plan.options.record_types), key=len, reverse=True)
    codes = [next((code for code in longest_first if line.startswith(code, at)), "") for line in lines]
    rows = (cutters[code](line) if code in cutters else [line] for code, line in zip(codes, lines, strict=True))
    return grid_of_record_types(rows, plan, codes)


def _evident_widths(lines: list[str], plan: Plan) -> list[int]:
    """From a ruler under the headings, or from gaps of two spaces that run through every line."""
    filled = [line for line in lines[plan.options.skip_rows or 0 :] if line.strip()]
    filled = filled[: len(filled) - (plan.options.footer_rows or 0)]
    longest = max(map(len, filled), default=0)
    starts: list[int] = []
    if ruler := next(filter(_RULER.fullmatch, filled[:10]), None):
        starts = [dashes.start() for dashes in re.finditer(r"\S+", ruler)]
    elif filled and plan.options.header_rows != 0:
        ink = 0
        for line in filled:
            ink |= int.from_bytes(line.encode("ascii", "replace").replace(b" ", b"\0"), "little")
        spans = [column.span() for column in re.finditer(rb"[^\0]++(?>\0[^\0]++)*+", ink.to_bytes(longest, "little"))]
        headings = [filled[0][start:end].strip() for start, end in spans]
        if all(heading and "  " not in heading for heading in headings):
            starts = [start for start, _ in spans]
    if len(starts) < 2:
        raise BadEmail("doubtful_widths", "its columns cannot be told apart by their gaps. Set widths.")
    return [end - start for start, end in pairwise([0, *starts[1:], longest])]
