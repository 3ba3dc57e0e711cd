"""Cells on their way into typed columns. Postgres would guess, round or cut some, so those never reach it."""

import binascii
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from io import BytesIO

from mailferry.contracts.records import FieldType, Table
from mailferry.contracts.rows import decode_rows
from mailferry.writers.layout import PIECE, cut, split_cells
from mailferry.writers.postgres.target import Column

NULL = b"\\N"
_HEX = b"\\\\x"
Convert = Callable[[bytes], bytes]

_SQL_TYPES = {"integer": "bigint", "decimal": "numeric", "date": "date", "boolean": "boolean", "binary": "bytea"}
_INTEGERS = ("int2", "int4", "int8")
_FRACTIONS = ("numeric", "float4", "float8", "money")

_NUMBER = re.compile(rb"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,4})?").fullmatch
_MAYBE_THOUSANDS = re.compile(rb"[+-]?[1-9]\d{0,2}\.\d{3}").fullmatch
_MONTH = rb"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DAY = rb"(?:\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[- ]%s[- ]\d{4}|%s \d\d?,? \d{4})" % (_MONTH, _MONTH)
_CLOCK = rb"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_OFFSET = rb"(?: ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?))"
_DECLARE = "Declare the field's type in the reader's fields"
_MOMENTS = {
    "date": (_DAY + rb"(?:[T ]00:00(?::00)?)?", "a date such as 2016-03-11, with no time"),
    "timestamp": (_DAY + rb"(?:[T ]%s)?" % _CLOCK, "a time such as 2016-03-11T09:30:00, with no UTC offset"),
    "timestamptz": (_DAY + rb"(?:[T ]%s%s?)?" % (_CLOCK, _OFFSET), "a time such as 2016-03-11T09:30:00+01:00"),
    "time": (_CLOCK, "a time of day such as 09:30:00"),
}


class Unfit(Exception):
    """Says what was expected, without the cell."""


def sql_type(name: str, tables: Iterable[Table]) -> str:
    """The type of a new column for this field."""
    having = [table for table in tables if name in table.columns]
    declared = {table.types.get(name, "text") for table in having}
    if declared == {"datetime"}:
        zoned = re.compile(_CLOCK + _OFFSET + b"$").search
        return "timestamptz" if any(zoned(cell) for table in having for cell in _cells(table, name)) else "timestamp"
    if declared == {"integer", "decimal"}:
        return "numeric"
    return _SQL_TYPES.get(declared.pop(), "text") if len(declared) == 1 else "text"


def _cells(table: Table, name: str) -> Iterable[bytes]:
    at = table.columns.index(name)
    return (cell for piece in cut(table.rows) for cell in split_cells(piece)[at :: len(table.columns)])


def needs_converting(column: Column, declared: FieldType) -> bool:
    """Declared types are spelled canonically, so most go into their like as they are."""
    if column.is_text:
        return False
    return not (
        (declared == "integer" and column.type in _INTEGERS)
        or (declared in ("integer", "decimal") and (column.type, column.modifier) == ("numeric", -1))
        or (declared, column.type) in (("date", "date"), ("boolean", "bool"))
    )


def converter(column: Column, table: Table, field: str) -> Convert:
    declared = table.types.get(field, "text")
    convert: Convert = bytes
    if column.type == "bytea":
        return partial(_binary, declared == "binary")
    if column.type in _INTEGERS + _FRACTIONS:
        convert = _Number(column, table, field)
    elif column.type in _MOMENTS:
        pattern, expected = _MOMENTS[column.type]
        convert = partial(_moment, re.compile(pattern, re.IGNORECASE), expected)

    def unless_empty(cell: bytes) -> bytes:
        cell = cell.strip()
        if cell and cell != NULL:
            return convert(cell)
        if column.required:
            raise Unfit("it is empty, but the table's column is NOT NULL. Ask for a complete file, or allow nulls")
        return NULL

    return unless_empty


def _binary(is_base64: bool, cell: bytes) -> bytes:
    if cell == NULL:
        return cell
    if not is_base64:
        return _HEX + binascii.hexlify((next(decode_rows(cell + b"\n"))[0] or "").encode())
    spelled = BytesIO()  # a piece at a time, since this may be a whole attachment
    spelled.write(_HEX)
    for start in range(0, len(cell), PIECE):
        spelled.write(binascii.hexlify(binascii.a2b_base64(cell[start : start + PIECE])))
    return spelled.getvalue()


def _moment(pattern: re.Pattern[bytes], expected: str, cell: bytes) -> bytes:
    if not pattern.fullmatch(cell):
        raise Unfit(f"expected {expected}. {_DECLARE}, with its date_format, or change the column's type")
    return cell


class _Number:
    def __init__(self, column: Column, table: Table, field: str) -> None:
        self._table, self._field = table, field
        self._whole = column.type in _INTEGERS
        self._point_is_decimal = True if table.types.get(field) == "decimal" else None
        self._scale: int | None = 0 if self._whole else 2 if column.type == "money" else None
        if column.type == "numeric" and column.modifier >= 0:
            # The low 11 bits hold the scale, with its sign: numeric_typmod_scale in Postgres's numeric.c.
            self._scale = (((column.modifier - 4) & 0x7FF) ^ 1024) - 1024

    def __call__(self, cell: bytes) -> bytes:
        if cell.isdigit() and (self._scale or 0) >= 0:
            return cell
        if not _NUMBER(cell):
            raise Unfit(f"expected a plain number such as 1234 or 1234.5. {_DECLARE}, with its decimal_mark")
        if _MAYBE_THOUSANDS(cell) and not self._shows_decimal_point():
            raise Unfit(f"the point could mark decimals or thousands. {_DECLARE}, with its decimal_mark")
        if self._scale is None:
            return cell
        number = Decimal(cell.decode())
        _, digits, exponent = number.as_tuple()
        if (excess := -int(exponent) - self._scale) > 0 and any(digits[-excess:]):
            kept = f"{self._scale} decimal places" if self._scale else "whole numbers"
            raise Unfit(f"the table's column keeps {kept}, so this would be rounded. Widen the column's type")
        return f"{number:.0f}".encode() if self._whole else cell

    def _shows_decimal_point(self) -> bool:
        """Whether another cell of this column, such as 12.5, leaves no doubt."""
        if self._point_is_decimal is None:
            cells = _cells(self._table, self._field) if self._field in self._table.columns else ()
            self._point_is_decimal = any(
                b"." in cell and _NUMBER(cell) and not _MAYBE_THOUSANDS(cell) for cell in cells
            )
        return self._point_is_decimal
