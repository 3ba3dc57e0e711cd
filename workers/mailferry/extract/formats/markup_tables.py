"""Tables written as mark-up and often named `.xls`: HTML, and Excel 2003's XML."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any

from lxml import etree  # type: ignore[import-untyped, unused-ignore]

from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import Grid, NotData
from mailferry.extract.formats.layout import value_kind
from mailferry.extract.formats.plan import Plan, heading_key
from mailferry.extract.formats.sheets import UNCALCULATED, Sheet, Unreadable, check_span, read_sheet

Element = Any  # lxml ships without types.

SPREADSHEET = "{urn:schemas-microsoft-com:office:spreadsheet}"
_BREAK = "\u2028"
_BREAKS = re.compile(f" ?(?:{_BREAK} ?)+")
_SPACES = re.compile(r"[ \t\r\n\xa0]+")


def read_html(data: bytes, plan: Plan, *, expected: bool) -> Grid:
    """Reads the largest table. Unless one is `expected`, a page without a table of data is not data."""
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, no_network=True, huge_tree=True)
    root = etree.fromstring(data, parser)
    tables = [] if root is None else list(root.iter("table"))
    if tables:
        etree.strip_elements(root, "script", "style", with_tail=False)
        for element in root.iter("br", "p", "div", "li"):
            element.tail = _BREAK + (element.tail or "")
    if isinstance(plan.options.sheet, int) and plan.options.sheet <= len(tables):
        number = plan.options.sheet
    else:
        sizes = [table.xpath("count((tr | */tr)/*[not(.//table)])") for table in tables]
        number = sizes.index(max(sizes)) + 1 if sizes else 0
    rows = _html_rows(tables[number - 1], plan) if number else []
    if not expected and not (rows and _is_data(tables[number - 1], rows, plan)):
        raise NotData("not_data", "it is a web page without a table of data.")
    if not rows:
        raise BadEmail("bad_workbook", "it is a web page without a table. Ask for the file as xlsx or CSV.")
    names = [str(place) for place in range(1, len(tables) + 1)]
    if isinstance(plan.options.sheet, str):  # A page's tables have no names to choose by.
        names[number - 1] = plan.options.sheet
    return read_sheet([Sheet(name, at == number, partial(iter, rows)) for at, name in enumerate(names, 1)], plan)


def _is_data(table: Element, rows: list[list[str]], plan: Plan) -> bool:
    """Signatures and newsletters are laid out with tables too."""
    if plan.known.intersection(heading_key(cell) for row in rows[:10] for cell in row):
        return True
    if len(rows) < 2 or len(rows[0]) < 2:
        return False
    if table.xpath("count((tr | */tr)/th | thead/tr/td)") > 1:
        return True
    headed = all(cell and not value_kind(cell) for cell in rows[0])
    return headed and any(all(map(value_kind, column[1:])) for column in zip(*rows, strict=True))


def _html_rows(table: Element, plan: Plan) -> list[list[str]]:
    rows = []
    spanning: dict[int, tuple[int, str]] = {}  # By column: the last row that a cell reaches, and its text.
    for number, tr in enumerate(table.xpath("tr | *[not(self::tfoot)]/tr") + table.xpath("tfoot/tr")):
        row: list[str] = []
        for cell in (*tr.iterchildren("td", "th"), None):
            while spanning and spanning.get(len(row), (-1,))[0] >= number:
                row.append(spanning[len(row)][1])
            if cell is None:
                break
            row.append(_html_text(cell))
            if cell.keys():
                across, down = _count(cell.get("colspan")), _count(cell.get("rowspan"))
                check_span(number + 1, len(row) + across - 1, plan)
                row += [""] * (across - 1)
                if down > 1:
                    spanning |= {at: (number + down - 1, row[at]) for at in range(len(row) - across, len(row))}
        rows.append(row)
    return list(_rectangle(rows, plan))


def _html_text(cell: Element) -> str:
    text: str = "".join(cell.itertext()) if len(cell) else cell.text or ""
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
