"""The one JSON spelling of records."""

import re
from collections.abc import Iterator
from functools import lru_cache
from json.encoder import encode_basestring

from mailferry.contracts.records import EML_FIELD_NAMES, EmlFields, Table
from mailferry.writers.layout import cut, split_cells

_BARE_TYPES = ("integer", "decimal", "boolean")
_BARE = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false").fullmatch
_CONTROL = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]")
_NOT_CONTROL = bytes(byte for byte in range(256) if not _CONTROL.match(bytes([byte])))
# Valid in JSON, but terminals act on the C1 controls, and some readers end a line at U+0085, U+2028 and U+2029.
_UNSAFE = re.compile(rb"\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]")


def json_lines(table: Table, eml: EmlFields | None, fields: tuple[str, ...] | None = None) -> Iterator[bytes]:
    """Yields bounded pieces of whole lines, one line per record.

    `fields` are the keys, by default the table's columns and all nine EML fields.
    """
    if fields is None:
        fields = table.columns + (EML_FIELD_NAMES if eml else ())
    bare = frozenset(name for name, kind in table.types.items() if kind in _BARE_TYPES)
    pattern, order, eml_order = _pattern(table.columns, fields, bare)
    values = eml.values_for(table) if eml else ("",) * len(EML_FIELD_NAMES)
    line = (pattern % tuple([_text(values[at]).replace("%", "%%") for at in eml_order])).encode()
    width = len(table.columns)
    for piece in cut(table.rows, len(line)):
        # COPY's escapes are JSON's too, which leaves quotes, control characters and null.
        cells = split_cells(piece.replace(b'"', b'\\"'))
        count = len(cells) // width
        for name in bare.intersection(table.columns):
            at = table.columns.index(name)
            cells[at::width] = [cell if _BARE(cell) else b'"%s"' % cell for cell in cells[at::width]]
        if order is not None:
            cells = [cells[start + at] for start in range(0, len(cells), width) for at in order]
        lines = line * count % tuple(cells)
        if b"\\" in piece:
            lines = lines.replace(b'"\\N"', b"null")
        if piece.translate(None, _NOT_CONTROL):
            lines = _CONTROL.sub(_escape, lines)
        yield _UNSAFE.sub(_escape, lines) if b"\xc2" in lines or b"\xe2" in lines else lines


def _text(value: str) -> str:
    return encode_basestring(value).replace("\x7f", "\\u007f")


def _escape(match: re.Match[bytes]) -> bytes:
    return b"\\u%04x" % ord(match[0].decode())


@lru_cache(256)
def _pattern(
    columns: tuple[str, ...], fields: tuple[str, ...], bare: frozenset[str]
) -> tuple[str, list[int] | None, list[int]]:
    """A line to be filled twice, with EML values and then with cells, and the order of each."""
    cell_at = {name: index for index, name in enumerate(columns)}
    members, order, eml_order = [], [], []
    for name in fields:
        if name in cell_at:
            value = "%%s" if name in bare else '"%%s"'
            order.append(cell_at[name])
        elif name in EML_FIELD_NAMES:
            value = "%s"
            eml_order.append(EML_FIELD_NAMES.index(name))
        else:
            value = "null"
        members.append(f"{_text(name).replace('%', '%%%%')}:{value}")
    return "{" + ",".join(members) + "}\n", None if order == list(range(len(columns))) else order, eml_order
