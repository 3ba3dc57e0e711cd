"""One file's bytes in, one table out."""

import re
import unicodedata

from msgspec import Struct

from mailferry.config.reading import Reading
from mailferry.contracts.records import FieldType, Table
from mailferry.contracts.rows import decode_rows
from mailferry.errors import BadEmail
from mailferry.extract.fields.contract import Contract
from mailferry.extract.formats.choice import read_grid
from mailferry.extract.formats.detect import is_workbook
from mailferry.extract.formats.edges import trim_edges
from mailferry.extract.formats.grid import NATIVE, Block, Fault, Grid, NotData, column_names
from mailferry.extract.formats.plan import Plan, plan_for

__all__ = ["FileRecords", "NotData", "SetAsideRow", "is_workbook", "read_file"]

_ESCAPE_OR_ACCENTED = re.compile(r"\\.|(\w[\u0300-\u036f\u3099\u309a]+)")


class SetAsideRow(Struct):
    attachment: str
    row_number: int
    reason: str
    cells: list[str]


class FileRecords(Struct):
    table: Table
    notes: list[str]
    set_aside: list[SetAsideRow]


def read_file(
    name: str, data: bytes, reading: Reading, *, charset: str = "", sender: tuple[str, str] = ("", "")
) -> FileRecords:
    """`name` is blank for a body. Raises NotData if the content is no data format at all, else only BadEmail."""
    plan = plan_for(reading, sender)
    grid = None
    try:
        grid, encoding = read_grid(name, data, charset, plan)
        return _records(name, grid, encoding, plan)
    except BadEmail as error:
        sheet = f'sheet "{grid.sheet}": ' if grid and grid.sheet else ""
        raise type(error)(error.code, f"{_subject(name)}: {sheet}{error.reason}") from None


def _subject(name: str) -> str:
    return f'"{name}"' if name else "the body"


def _records(name: str, grid: Grid, encoding: str, plan: Plan) -> FileRecords:
    options = plan.options
    if grid.edges:
        trim_edges(grid, options)
    contract = Contract(grid, plan) if options.fields else None
    pieces = []
    set_aside: list[SetAsideRow] = []
    count = 0
    grid.blocks.reverse()
    while grid.blocks:
        source = grid.blocks.pop()  # Taken out, so that a large file is not held twice.
        block = contract.apply(source) if contract else source
        if block.faults:
            set_aside += _set_aside(name, source, block.faults, grid, options, len(set_aside))
            block = block.without(block.faults)
        pieces.append(_finished(block.rows))
        count += len(block.numbers)
    types: dict[str, FieldType] = {}
    if contract:
        columns = contract.binding.names
        types = {field: declared.type for field, declared in options.fields.items() if declared.type != "text"}
        grid.notes += contract.binding.notes
    else:
        columns = column_names(grid.headings)
    table = Table(name, columns, b"".join(pieces), count, types, "data", grid.sparse, encoding)
    return FileRecords(table, [f"{_subject(name)}: {note}" for note in grid.notes] if grid.notes else [], set_aside)


def _set_aside(
    name: str, source: Block, faults: dict[int, list[Fault]], grid: Grid, options: Reading, so_far: int
) -> list[SetAsideRow]:
    rows: list[SetAsideRow] = []
    for number, cells in zip(source.numbers, decode_rows(source.rows), strict=True):
        if number not in faults:
            continue
        fault = faults[number][0]
        place = f"{'record' if grid.sparse else 'row'} {number}"
        if fault.column is not None:
            place += f', column "{column_names(grid.headings)[fault.column][:60]}"'
        reason = f"{place}: {fault.reason}."
        if options.bad_rows == "fail":
            raise BadEmail("bad_row", f'{reason} To import the other rows, set bad_rows = "set_aside".')
        if so_far + len(rows) >= options.limits.bad_rows:
            raise BadEmail("limit_bad_rows", f"it has more bad rows than limits.bad_rows allows. At {reason}")
        if grid.sheet:
            reason = f'sheet "{grid.sheet}": {reason}'
        rows.append(SetAsideRow(name, number, reason, [(c or "").replace(NATIVE, "") for c in fault.cells or cells]))
    return rows


def _finished(rows: bytes) -> bytes:
    """Drops NULs, which no destination takes, and joins accents to their letters, as macOS does not."""
    if 0 in rows:
        rows = rows.replace(b"\0", b"")
    if 0xCC in rows or 0xCD in rows or (0xE3 in rows and (b"\xe3\x82\x99" in rows or b"\xe3\x82\x9a" in rows)):
        return _ESCAPE_OR_ACCENTED.sub(lambda found: unicodedata.normalize("NFC", found[0]), rows.decode()).encode()
    return rows
