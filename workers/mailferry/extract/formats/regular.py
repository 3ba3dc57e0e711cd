"""Turning regular CSV into COPY text without making cells.

Each function proves that the piece is regular and converts it, or returns None and leaves it to the csv module.
Regular means that every row has the same number of cells and the same line end, no row is empty, and quotes
surround whole cells.
"""

import re
from functools import lru_cache

from mailferry.extract.formats.dialect import Dialect

_EMPTY_ROW = re.compile(rb"\n(?>[\t ]|\\t)*+\n")
_NOT_SEPARATORS = bytes(set(range(256)) - set(b"\t\n\r"))
_QUOTE, _BACKSLASH, _TAB, _CR = b'"\\\t\r'


class RegularRows:
    def __init__(self, delimiter: bytes, width: int) -> None:
        self._delimiter = delimiter
        self._width = width
        self._to_tabs = bytes.maketrans(delimiter, b"\t")
        self._not_structure = bytes(set(range(256)) - set(delimiter + b"\t\r\n"))
        self._shape = {False: delimiter * (width - 1) + b"\n", True: delimiter * (width - 1) + b"\r\n"}
        mark = re.escape(delimiter)
        self._starts_empty = re.compile(rb"[ %b]*+[\r\n]" % mark).match
        # With CRLF, the search for an empty row also finds a CR that is not before its LF.
        self._flaw = {
            False: re.compile(rb"\n[ %b]*+\n" % mark).search,
            True: re.compile(rb"\r(?!\n(?![ %b]*+\r))" % mark).search,
        }
        self._stray_quote = re.compile(rb'"(?:(?<=[^%b\n"]")|[^%b\r\n"])' % (mark, mark)).search

    def convert(self, piece: bytes) -> tuple[bytes, int] | None:
        """The rows and their number. The piece starts at a row's start and ends with a line end."""
        if _BACKSLASH in piece:
            piece = piece.replace(b"\\", b"\\\\")
        if _QUOTE not in piece:
            return self._unquoted(piece)
        converted = self._all_quoted(piece) or self._some_quoted(piece)
        return None if not converted or _EMPTY_ROW.search(b"\n" + converted[0]) else converted

    def _unquoted(self, piece: bytes) -> tuple[bytes, int] | None:
        structure = piece.translate(None, self._not_structure)
        crlf = _CR in structure
        shape = self._shape[crlf]
        count = len(structure) // len(shape)
        if structure != shape * count or self._starts_empty(piece) or self._flaw[crlf](piece):
            return None
        return (piece.translate(self._to_tabs, b"\r") if crlf else piece.translate(self._to_tabs)), count

    def _all_quoted(self, piece: bytes) -> tuple[bytes, int] | None:
        ending = b'"\r\n' if piece.endswith(b"\r\n") else b'"\n'
        between = b'"%b"' % self._delimiter
        if piece[0] != _QUOTE or not piece.endswith(ending) or _TAB in piece or len(piece) <= len(ending):
            return None
        if piece.count(between, 0, piece.find(b"\n")) != self._width - 1:
            return None
        lines = piece[1 : -len(ending)].replace(between, b"\t")
        rows = lines.replace(ending + b'"', b"\n") + b"\n"
        count = (len(lines) + 1 - len(rows)) // len(ending) + 1
        if _QUOTE in rows or rows.translate(None, _NOT_SEPARATORS) != (b"\t" * (self._width - 1) + b"\n") * count:
            return None
        return rows, count

    def _some_quoted(self, piece: bytes) -> tuple[bytes, int] | None:
        parts = piece.split(b'"')
        # One quote stands for each quoted stretch. Two in a row had a doubled quote between them.
        outside = b'"'.join(parts[::2])
        if len(parts) % 2 == 0 or self._stray_quote(outside) or not (converted := self._unquoted(outside)):
            return None
        parts[::2] = converted[0].split(b'"')
        if b'""' in outside:
            parts[2::2] = [part or b'"' for part in parts[2::2]]
        inside = b'"'.join(parts[1::2])
        escaped = inside.replace(b"\t", b"\\t").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
        if len(escaped) > len(inside):
            parts[1::2] = escaped.split(b'"')
        return b"".join(parts), converted[1]


@lru_cache(maxsize=256)
def regular_rows(dialect: Dialect, width: int) -> RegularRows | None:
    delimiter = dialect.delimiter.encode()
    if len(delimiter) > 1 or delimiter in b"\\ " or dialect != Dialect(dialect.delimiter):
        return None
    return RegularRows(delimiter, width)
