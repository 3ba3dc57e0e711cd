"""Tables written as mark-up and often named `.xls`: HTML, and Excel 2003's XML."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import Grid, NotData
from mailferry.extract.formats.layout import value_kind
from mailferry.extract.formats.plan import Plan, heading_key
from mailferry.extract.formats.sheets import UNCALCULATED, Sheet, Unreadable, check_span, read_sheet
from mailferry.extract.html import parse_html

if TYPE_CHECKING:
    from selectolax.lexbor import LexborNode

Element = Any  # lxml ships without types.

SPREADSHEET = "{urn:schemas-microsoft-com:office:spreadsheet}"
# No cell starts after the last end of a table or of the page.
_ENDED = re.compile(rb"(?>.*</(?:table|body|html))(?!.*<t[dh][\s>])", re.IGNORECASE | re.DOTALL).match
_CELLS = ("td", "th")
_BREAK = "\u2028"
_BREAKS = re.compile(f" ?(?:{_BREAK} ?)+")
_SPACES = re.compile(r"[ \t\r\n\xa0]+")


def read_html(data: bytes, plan: Plan, *, expected: bool) -> Grid:
    """Reads the largest table. Unless one is `expected`, a page without a table of data is not data."""
    page = parse_html(data)
    page.strip_tags(["script", "style"])
    tables = page.css("table")
    for block in page.css("br, p, div, li") if tables else ():
        block.insert_before(_BREAK)
        block.insert_after(_BREAK)
    if isinstance(plan.options.sheet, int) and plan.options.sheet <= len(tables):
        number = plan.options.sheet
    else:
        number = _largest(tables)
    rows = _html_rows(tables[number - 1], plan) if number else []
    if not expected and not (rows and _is_data(tables[number - 1], rows, plan)):
        raise NotData("not_data", "it is a web page without a table of data.")
    if not rows:
        raise BadEmail("bad_workbook", "it is a web page without a table. Ask for the file as xlsx or CSV.")
    if not _ENDED(data):
        raise BadEmail("bad_workbook", "its last table never ends, so it may be cut short. Ask for it again.")
    names = [str(place) for place in range(1, len(tables) + 1)]
    if isinstance(plan.options.sheet, str):  # A page's tables have no names to choose by.
        names[number - 1] = plan.options.sheet
    return read_sheet([Sheet(name, at == number, partial(iter, rows)) for at, name in enumerate(names, 1)], plan)


def _own_rows(table: LexborNode) -> Iterator[list[LexborNode]]:
    """Each row's cells, without those of inner tables. A footer comes last wherever it is written."""
    for section in sorted(table.iter(), key=lambda section: section.tag == "tfoot"):
        for row in section.iter():
            if row.tag == "tr":
                yield [cell for cell in row.iter() if cell.tag in _CELLS]


def _largest(tables: list[LexborNode]) -> int:
    """The table's number from 1, or 0 if there is none. A cell that holds a table is page layout."""
    if len(tables) < 2:
        return len(tables)
    layout = set()
    for table in tables:
        around = table.parent
        while around is not None and around.mem_id not in layout:
            layout.add(around.mem_id)
            around = around.parent
    sizes = [sum(cell.mem_id not in layout for row in _own_rows(table) for cell in row) for table in tables]
    return sizes.index(max(sizes)) + 1


def _is_data(table: LexborNode, rows: list[list[str]], plan: Plan) -> bool:
    """Signatures and newsletters are laid out with tables too."""
    if plan.known.intersection(heading_key(cell) for row in rows[:10] for cell in row):
        return True
    if len(rows) < 2 or len(rows[0]) < 2:
        return False
    if any(section.tag == "thead" for section in table.iter()):
        return True
    if sum(cell.tag == "th" for row in _own_rows(table) for cell in row) > 1:
        return True
    headed = all(cell and not value_kind(cell) for cell in rows[0])
    return headed and any(all(map(value_kind, column[1:])) for column in zip(*rows, strict=True))


def _html_rows(table: LexborNode, plan: Plan) -> list[list[str]]:
    rows = []
    spanning: dict[int, tuple[int, str]] = {}  # By column: the last row that a cell reaches, and its text.
    for number, cells in enumerate(_own_rows(table)):
        row: list[str] = []
        for cell in (*cells, None):
            while spanning and spanning.get(len(row), (-1,))[0] >= number:
                row.append(spanning[len(row)][1])
            if cell is None:
                break
            row.append(_tidied(cell.text()))
            if attributes := cell.attributes:
                across, down = _count(attributes.get("colspan")), _count(attributes.get("rowspan"))
                check_span(number + 1, len(row) + across - 1, plan)
                row += [""] * (across - 1)
                if down > 1:
                    spanning |= {at: (number + down - 1, row[at]) for at in range(len(row) - across, len(row))}
        rows.append(row)
    return list(_rectangle(rows, plan))


def _tidied(text: str) -> str:
    if text.isprintable() and "  " not in text:
        return text.strip()
    return _BREAKS.sub("\n", _SPACES.sub(" ", text)).strip()


def _count(attribute: str | None) -> int:
    return max(1, int(attribute[:9])) if attribute and attribute.isdecimal() else 1


def _rectangle(rows: list[list[Any]], plan: Plan) -> Iterator[list[Any]]:
    width = max(map(len, rows), default=0)
    check_span(len(rows), width, plan)
    return (row + [""] * (width - len(row)) for row in rows)


def read_xml_spreadsheet(root: Element, plan: Plan) -> Grid:
    sheets = [
        Sheet(
            sheet.get(f"{SPREADSHEET}Name", ""),
            "Hidden" not in sheet.findtext("{*}WorksheetOptions/{*}Visible", ""),
            partial(_xml_rows, sheet, plan),
        )
        for sheet in root.iterchildren(f"{SPREADSHEET}Worksheet")
    ]
    return read_sheet(sheets, plan)


def _xml_rows(sheet: Element, plan: Plan) -> Iterator[list[Any]]:
    rows: list[list[Any]] = []
    for element in sheet.iter(f"{SPREADSHEET}Row"):
        number = max(len(rows) + 1, _count(element.get(f"{SPREADSHEET}Index")))
        row: list[Any] = []
        for cell in element.iterchildren(f"{SPREADSHEET}Cell"):
            before = _count(cell.get(f"{SPREADSHEET}Index")) - 1 - len(row)
            merged = cell.get(f"{SPREADSHEET}MergeAcross", "0")
            after = 0 if merged == "0" else _count(merged)
            if before > 0 or after:
                check_span(1, len(row) + max(before, 0) + after, plan)
            row += [""] * before + [_xml_value(cell)] + [""] * after
        check_span(number, len(row) or 1, plan)
        rows += [[]] * (number - 1 - len(rows)) + [row]
    return _rectangle(rows, plan)


def _xml_value(cell: Element) -> object:
    data = next(cell.iterchildren(f"{SPREADSHEET}Data"), None)
    text = "" if data is None else "".join(data.itertext()) if len(data) else data.text or ""
    kind = "" if data is None else data.get(f"{SPREADSHEET}Type")
    if not text and kind != "String" and cell.get(f"{SPREADSHEET}Formula"):
        return UNCALCULATED
    try:
        if kind == "Number":
            return int(text) if text.isdecimal() else float(text)
        if kind == "DateTime":
            return datetime.fromisoformat(text)
    except ValueError:
        return text
    return Unreadable(text) if kind == "Error" else text == "1" if kind == "Boolean" else text
