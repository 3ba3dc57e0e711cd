"""What must be known of a zipped workbook's sheet before calamine reads it.

calamine allocates a sheet's whole rectangle, aborting the process if it cannot, and takes a formula without a result
for an empty cell. So the sheet's own bytes are searched first, far faster than they could be parsed.
"""

import posixpath
import re
import shutil
import struct
from collections.abc import Iterator
from html import unescape
from io import BytesIO
from xml.etree.ElementTree import fromstring
from zipfile import ZIP_DEFLATED, ZipFile

from mailferry.errors import BadEmail
from mailferry.extract.formats.plan import Plan
from mailferry.extract.formats.sheets import UNCALCULATED, Unreadable, check_span

Flaws = dict[int, dict[int, Unreadable]]
"""By row and column, counted from 0."""

_PIECE_BYTES = 4_000_000
_FAR_COLUMN = re.compile(rb"""r=["']([A-Z]{2,3})\d+["'][^>]*+(?<!/)>(?!</)""")
_ROW_NUMBER = re.compile(rb"""<(?:\w+:)?(?:row|c)\b[^>]*?\br=["'][A-Z]*(\d+)""")
# These start at the rare letter f, and look behind it for the bracket. An xm:f is a validation rule.
_FORMULA = rb"f(?<=[<:]f)(?<!xm:f)(?=[\s/>])[^>]*+>(?:(?<=/>)|[^<]*+</[^>]*+>)\s*+"
_ANY_FORMULA = re.compile(_FORMULA)
_NO_RESULT = re.compile(_FORMULA + rb"(?:(</)|<(?:\w+:)?v\s*(?:/>|></))")
_ZERO_RESULT = re.compile(_FORMULA + rb"<(?:\w+:)?v>0</")
_OTHER_RESULT = re.compile(_FORMULA + rb"<(?:\w+:)?v>(?!0</)")
_NEAR_COLUMN = re.compile(rb"""r=["']([A-Z])\d+["'][^>]*+(?<!/)>(?!</)""")
_FORMULA_START = re.compile(rb"\s*<(?:\w+:)?(?=f[\s/>])")
_XLSX_TAG = re.compile(rb"""<(?:\w+:)?(row|c)\b(?:[^>]*?\br=["']([A-Z]*)(\d+))?[^>]*>""")
_ODS_TAG = re.compile(
    rb"<table:(table|table-row|table-cell|covered-table-cell)(?=[\s/>])((?>[^>\"]++|\"[^\"]*+\")*+)>"
    rb"(?:\s*<text:p(>[^<]*|/))?"
)
_ODS_REPEAT = re.compile(rb'-repeated="(\d+)"')


class Package:
    def __init__(self, data: bytes, plan: Plan) -> None:
        self._zip = ZipFile(BytesIO(data))
        self._plan = plan
        self._names = {name.replace("\\", "/").lower(): name for name in self._zip.namelist()}
        limit = plan.options.limits.unpacked_size
        if sum(member.file_size for member in self._zip.infolist()) > limit:
            raise BadEmail("limit_unpacked_size", f"it unpacks to more than limits.unpacked_size, {limit:,} bytes.")
        # An ods is read whole when it is opened.
        self._ods = self._survey_ods() if "content.xml" in self._names else None

    def survey(self, number: int, sheet: str) -> Flaws:
        """Refuses a sheet that spans too much, and finds the cells that would pass for empty."""
        if self._ods is not None:
            return self._ods.get(sheet, {})
        main = next(name for name in self._names if name.endswith(("workbook.xml", "workbook.bin")))
        folder, base = posixpath.split(main)
        book = self._zip.read(self._names[main])
        relations = fromstring(self._zip.read(self._names[posixpath.join(folder, "_rels", f"{base}.rels")]))
        targets = {relation.get("Id"): relation.get("Target", "") for relation in relations}
        if main.endswith(".bin"):
            part = self._part(folder, targets[_xlsb_relations(book)[sheet]])
            check_span(*_xlsb_span(self._zip.read(part), self._plan), self._plan)
            return {}
        entry = fromstring(book).findall("{*}sheets/{*}sheet")[number]
        relation = next(value for key, value in entry.items() if key.endswith("}id"))
        recalculate = re.search(rb'fullCalcOnLoad="(?:1|true)"', book) is not None
        return self._survey_xlsx(self._part(folder, targets[relation]), recalculate)

    def repacked(self) -> BytesIO:
        packed = BytesIO()
        with ZipFile(packed, "w", ZIP_DEFLATED, compresslevel=1) as copy:
            for name in self._names.values():
                with self._zip.open(name) as source, copy.open(name, "w") as target:
                    shutil.copyfileobj(source, target)
        packed.seek(0)
        return packed

    def _part(self, folder: str, target: str) -> str:
        path = posixpath.normpath(posixpath.join("/", folder, target.replace("\\", "/")))[1:].lower()
        return self._names.get(path) or self._names[target.lower()]

    def _pieces(self, part: str, boundary: bytes) -> Iterator[bytes]:
        with self._zip.open(part) as stream:
            piece = stream.read(_PIECE_BYTES)
            while more := stream.read(max(_PIECE_BYTES, len(piece))):
                before, found, after = piece.rpartition(boundary)
                yield before + found
                piece = after + more
            yield piece

    def _survey_xlsx(self, part: str, recalculate: bool) -> Flaws:
        rows, columns = 0, 1
        without_result = zeros = others = False
        for piece in self._pieces(part, b"row>"):
            end = piece.rfind(b"v>")
            end = max(end, piece.rfind(b"is>", end + 1))
            last = _ROW_NUMBER.match(piece, max(0, piece.rfind(b"<", 0, max(0, piece.rfind(b" r=", 0, max(0, end))))))
            rows = max(rows, int(last[1]) if last else 0)
            columns = max([columns, *map(_column_number, set(_FAR_COLUMN.findall(piece)))])
            if formula := _ANY_FORMULA.search(piece):
                without_result |= any(
                    _lacks_result(piece, found) for found in _NO_RESULT.finditer(piece, formula.start())
                )
                zeros = zeros or bool(_ZERO_RESULT.search(piece, formula.start()))
                others = others or bool(_OTHER_RESULT.search(piece, formula.start()))
        if columns <= 26 and rows * 26 > self._plan.options.limits.cells:
            used = {letter for piece in self._pieces(part, b"row>") for letter in _NEAR_COLUMN.findall(piece)}
            columns = max([columns, *map(_column_number, used)])
        check_span(rows, columns, self._plan)
        # Libraries that cannot calculate store 0 for every result, and ask for a recalculation.
        placeholders = recalculate and zeros and not others
        return self._uncalculated(part, placeholders) if without_result or placeholders else {}

    def _uncalculated(self, part: str, placeholders: bool) -> Flaws:
        flaws: Flaws = {}
        row = column = 0
        for piece in self._pieces(part, b"row>"):
            for tag in _XLSX_TAG.finditer(piece):
                if tag[1] == b"row":
                    row, column = int(tag[3] or row + 1), 0
                    continue
                row, column = int(tag[3] or row), _column_number(tag[2]) if tag[2] else column + 1
                if not (formula := _FORMULA_START.match(piece, tag.end())):
                    continue
                found = _NO_RESULT.match(piece, formula.end())
                if (found and _lacks_result(piece, found)) or (
                    placeholders and _ZERO_RESULT.match(piece, formula.end())
                ):
                    check_span(row, column, self._plan)
                    flaws.setdefault(row - 1, {})[column - 1] = UNCALCULATED
        return flaws

    def _survey_ods(self) -> dict[str, Flaws]:
        sheets: dict[str, Flaws] = {}
        flaws: Flaws = {}
        row = column = height = widest = 0
        for piece in self._pieces(self._names["content.xml"], b"table-row>"):
            for kind, attributes, content in _ODS_TAG.findall(piece):
                repeat = _ODS_REPEAT.search(attributes) if b"-repeated" in attributes else None
                times = int(repeat[1]) if repeat else 1
                if kind == b"table":
                    name = re.search(rb'table:name="([^"]*)"', attributes)
                    flaws = sheets[unescape(name[1].decode()) if name else ""] = {}
                    row = height = widest = 0
                elif kind == b"table-row":
                    row, height, column = row + height, times, 0
                else:
                    column += times
                    if b"value-type" in attributes:
                        widest = max(widest, column)
                        check_span(row + height, widest, self._plan)
                    if flaw := _ods_flaw(attributes, content):
                        check_span(row + height, column, self._plan)
                        for at in range(row, row + height):
                            flaws.setdefault(at, {}).update(dict.fromkeys(range(column - times, column), flaw))
        return sheets


def _lacks_result(piece: bytes, formula: re.Match[bytes]) -> bool:
    """An empty value is a result if the cell says that it is text, as for `=""`."""
    opening = piece.rfind(b"<", 0, formula.start())
    return bool(formula[1]) or b't="str"' not in piece[piece.rfind(b"<", 0, opening) : opening]


def _ods_flaw(attributes: bytes, paragraph: bytes) -> Unreadable | None:
    if b":formula=" not in attributes:
        return None
    if b'value-type="error"' in attributes or paragraph.startswith((b">#", b">Err:")):
        return Unreadable(paragraph[1:].decode() or "#ERROR")
    return None if paragraph or b"value-type" in attributes else UNCALCULATED


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = number * 26 + letter - 64
    return number


def _xlsb_records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """[MS-XLSB] 2.1.4: a type and a size, seven bits to the byte, then the content."""
    for_number = re.compile(rb"[\x80-\xff]{0,3}[\0-\x7f]").match
    at = 0
    while (kind := for_number(data, at)) and (size := for_number(data, kind.end())):
        number, length = (sum((b & 127) << 7 * i for i, b in enumerate(found[0])) for found in (kind, size))
        at = size.end() + length
        yield number, data[size.end() : at]


def _xlsb_relations(book: bytes) -> dict[str, str]:
    relations = {}
    for kind, content in _xlsb_records(book):
        if kind == 156:  # BrtBundleSh
            end = 12 + 2 * int.from_bytes(content[8:12], "little")
            relations[content[end + 4 :].decode("utf-16-le")] = content[12:end].decode("utf-16-le")
    return relations


def _xlsb_span(sheet: bytes, plan: Plan) -> tuple[int, int]:
    limits = plan.options.limits
    row = rows = columns = 0
    for kind, content in _xlsb_records(sheet):
        if kind == 148 and len(content) == 16:  # BrtWsDim, which counts cells that are only formatted too.
            _, last_row, _, last_column = struct.unpack("<4I", content)
            if last_column < limits.columns and (last_row + 1) * (last_column + 1) <= limits.cells:
                return last_row + 1, last_column + 1
        elif kind == 0:  # BrtRowHdr
            row = int.from_bytes(content[:4], "little") + 1
        elif 2 <= kind <= 11:  # Cells with a value.
            rows, columns = max(rows, row), max(columns, int.from_bytes(content[:4], "little") + 1)
    return rows, columns
