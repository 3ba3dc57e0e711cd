"""Records as CSV and as JSON Lines."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from io import StringIO
from pathlib import Path
from typing import IO

from mailferry.config.writers import CsvOptions
from mailferry.contracts.records import ParsedEmail, Table
from mailferry.contracts.rows import decode_rows, encode_rows
from mailferry.errors import BadEmail, ConfigError
from mailferry.writers.feed import Feed, place
from mailferry.writers.json_lines import json_lines

# In COPY text: the start of a cell that a spreadsheet would run. A sign before mere digits starts a number.
_RUNS = rb"(?=[-+=@ \\])(?=(?: |\\[trn])*(?:[=@]|[-+](?![\d., ]*(?:[eE][-+]?\d+)?%?[\t\n])))"
# Two patterns, because a search for one fixed byte is several times faster than for either of two.
_FORMULA, _FORMULA_FIRST = re.compile(b"\t" + _RUNS), re.compile(b"\n" + _RUNS)
_ESCAPED_HEADING = re.compile(r"^'(?=\s*[-+=@])")
_BACKSLASH = b"\xff"  # never part of UTF-8


class JsonLines:
    line_ending = b"\n"

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def records(self, email: ParsedEmail, _columns: Sequence[str] = ()) -> Iterator[bytes]:
        for table in self._feed.tables(email):
            yield from json_lines(table, email.eml, self._feed.fields(table))

    def save(self, email: ParsedEmail, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self.records(email))


class Csv:
    """Every field is quoted and its quotes doubled, so that no value can break a row. Headings are quoted at need."""

    def __init__(self, feed: Feed, options: CsvOptions) -> None:
        self._feed, self._options = feed, options
        self._encoding = options.encoding.removesuffix("-sig")
        self._delimiter = options.delimiter.encode()
        self.line_ending = options.line_ending.encode()

    def save(self, email: ParsedEmail, path: Path) -> None:
        columns = self._feed.all_fields(self._feed.tables(email))
        with path.open("wb") as file:
            file.write(self.header(columns))
            file.writelines(self.records(email, columns))

    def header(self, columns: Sequence[str]) -> bytes:
        return (codecs.BOM_UTF8 if self._options.encoding == "utf-8-sig" else b"") + self.heading_row(columns)

    def heading_row(self, columns: Sequence[str]) -> bytes:
        row = StringIO()
        headings = next(decode_rows(self._harmless(encode_rows([columns]))))
        csv.writer(row, delimiter=self._options.delimiter).writerow(headings)
        try:
            return row.getvalue().removesuffix("\r\n").encode(self._encoding) + self.line_ending
        except UnicodeEncodeError:
            raise self._unencodable("a heading") from None

    def read_header(self, file: IO[bytes]) -> tuple[str, ...]:
        """Empty for a file that has none yet."""
        lines = (line.removeprefix(codecs.BOM_UTF8).decode(self._encoding, "replace") for line in file)
        try:
            headings = next(filter(None, csv.reader(lines, delimiter=self._options.delimiter)), [])
        except csv.Error:
            raise ConfigError(f"{self._options.path} does not start with a row of headings. Move it away.") from None
        return tuple(_ESCAPED_HEADING.sub("", heading) for heading in headings)

    def widened(self, file: IO[bytes], new: Sequence[str]) -> Iterator[bytes]:
        """The file's rows, as they are, with more columns."""
        file.seek(0)
        ending, in_quotes = self._delimiter + self.heading_row(new), False
        for line in file:
            in_quotes ^= line.count(b'"') % 2 == 1
            if in_quotes or not (row := line.rstrip(b"\r\n")):
                yield line
            else:
                yield row + (ending if line.endswith(b"\n") else ending.removesuffix(self.line_ending))
                ending = (self._delimiter + b'""') * len(new) + self.line_ending

    def records(self, email: ParsedEmail, columns: tuple[str, ...]) -> Iterator[bytes]:
        for table in self._feed.tables(email):
            rows_before = 0
            for piece in self._feed.layout(table.columns, columns).pieces(table, email.eml):
                quoted = self._quoted(self._harmless(piece))
                if self._encoding != "utf-8":
                    quoted = self._transcoded(quoted, piece, table, columns, rows_before)
                    rows_before += piece.count(b"\n")
                yield quoted

    def _harmless(self, piece: bytes) -> bytes:
        if not self._options.escape_formulas:
            return piece
        return _FORMULA.sub(b"\t'", _FORMULA_FIRST.sub(b"\n'", b"\n" + piece))[1:]

    def _quoted(self, piece: bytes) -> bytes:
        rows = piece.replace(b'"', b'""').replace(b"\t", b'"' + self._delimiter + b'"')
        rows = rows.replace(b"\n", b'"' + self.line_ending + b'"')
        rows = b"".join([b'"', memoryview(rows)[:-1]])  # the quote that would open another row goes to the front
        if b"\\" in piece:
            for escape, byte in ((b"\\", _BACKSLASH), (b"N", b""), (b"t", b"\t"), (b"n", b"\n"), (b"r", b"\r")):
                rows = rows.replace(b"\\" + escape, byte)
            rows = rows.replace(_BACKSLASH, b"\\")
        return rows

    def _transcoded(self, quoted: bytes, piece: bytes, table: Table, columns: Sequence[str], rows_before: int) -> bytes:
        try:
            return quoted.decode().encode(self._encoding)
        except UnicodeEncodeError as error:
            before = piece.partition(error.object[error.start].encode())[0]
            column = columns[before.rpartition(b"\n")[2].count(b"\t")]
            raise self._unencodable(place(table, rows_before + before.count(b"\n") + 1, column)) from None

    def _unencodable(self, where: str) -> BadEmail:
        return BadEmail(
            "unencodable_text",
            f'{where}: it has a character that {self._encoding} lacks. Set the writer\'s encoding to "utf-8".',
        )
