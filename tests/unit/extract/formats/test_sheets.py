import re
from datetime import date, datetime, time, timedelta
from html import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailferry.extract.files import is_workbook
from tests.unit.extract.formats.samples import edited, ods, read, refusal, seeded, table, xlsx, zipped

ROWS = [["sku", "qty"], ["a", 1], ["b", 2]]
EXPECTED = [["sku", "qty"], ["a", "1"], ["b", "2"]]


def _text(value):
    return f'<table:table-cell office:value-type="string"><text:p>{escape(value)}</text:p></table:table-cell>'


def _row(*cells, attributes=""):
    return f"<table:table-row {attributes}>{''.join(cells)}</table:table-row>"


def test_values_take_their_shortest_form():
    spelled = {
        12.0: "12", -0.5: "-0.5", 0.00001: "0.00001", 1e16: "10000000000000000", True: "true", "007": "007",
        date(2024, 1, 31): "2024-01-31", datetime.fromisoformat("2024-02-01T00:00"): "2024-02-01",
        datetime.fromisoformat("2024-01-31T09:30"): "2024-01-31T09:30:00", time(9, 30): "09:30:00",
        timedelta(hours=26, minutes=5): "26:05:00",
    }  # fmt: skip
    assert table(xlsx([["v"], *([value] for value in spelled)]))[1:] == [[text] for text in spelled.values()]
    headings = [f"c{number}" for number in range(len(spelled))]
    assert table(xlsx([headings, list(spelled)]))[1] == list(spelled.values())


def test_titles_and_margins_are_passed_over_and_rows_keep_their_numbers():
    rows = [[], ["Orders"], [], *([None, None, *row] for row in ROWS)]
    assert table(xlsx(rows)) == EXPECTED
    assert table(xlsx([[], [], *([None, *row] for row in ROWS)]), skip_rows=2) == EXPECTED
    assert 'sheet "Sheet": row 7, column "qty"' in refusal(xlsx([*rows, [None, None, "c", "#N/A"]]))


def test_an_empty_first_column_does_not_shift_fields_mapped_by_position():
    book = xlsx([[None, "x"], [None, "y"]])
    assert table(book, header_rows=0, fields={"a": "text", "b": "text"}) == [["a", "b"], ["", "x"], ["", "y"]]


def test_the_first_visible_filled_sheet_is_read_unless_one_is_named():
    def add_sheets(book):
        book.create_sheet("Blank", 0)
        hidden = book.create_sheet("Old", 0)
        hidden.append(["old"])
        hidden.sheet_state = "hidden"
        book.active = 2

    book = xlsx(ROWS, add_sheets)
    assert table(book) == table(book, sheet=3) == EXPECTED
    assert '"Old", "Blank"' in read(book).notes[0]
    assert table(book, sheet="old") == [["old"]]
    assert 'It has: "Old", "Blank", "Sheet"' in refusal(book, sheet="New")


def test_a_notes_sheet_is_not_taken_for_the_data():
    assert "Set sheet" in refusal(xlsx(ROWS, lambda book: book.create_sheet("Read me", 0).append(["Prices are net"])))


def test_an_error_cell_is_a_bad_row_unless_accepted_or_unused():
    book = xlsx([*ROWS, ["c", "#DIV/0!"]])
    assert "error_cells" in refusal(book)
    assert table(book, error_cells="text")[3] == ["c", "#DIV/0!"]
    assert table(book, error_cells="empty")[3] == ["c", ""]
    assert table(book, fields={"sku": "text"}, new_columns="ignore")[3] == ["c"]
    assert table(book, footer_rows=1) == EXPECTED


@pytest.mark.parametrize("result", [b"<v></v>", b"<v/>", b"", b"<v>0</v>"])
@pytest.mark.parametrize("last_row", [["c", "=1+2"], ["=1+2"], ["c", 3, "=1+2"]])
def test_a_formula_without_a_result_never_passes_as_empty_or_zero(last_row, result):
    book = edited(xlsx([*ROWS, last_row]), lambda xml: re.sub(rb"</f><v ?(/>|></v>)", b"</f> " + result, xml))
    assert re.search("row 4.*formula saved without its result", refusal(book))


def test_calculated_formulas_are_read_even_if_zero_or_empty_text():
    def calculate(xml):
        results = iter([(b"", b"3"), (b"", b"0"), (b' t="str"', b"")])
        return re.sub(rb"><f>1</f><v ?(/>|></v>)", lambda _: b"%b><f>1</f><v>%b</v>" % next(results), xml)

    book = edited(xlsx([["sku", "qty"], ["a", "=1"], ["b", "=1"], ["c", "=1"]]), calculate)
    assert table(book)[1:] == [["a", "3"], ["b", "0"], ["c", ""]]


@pytest.mark.parametrize("cell", ["XFD1048576", "XFD2", "Z1048576", "ZZ900000"])
def test_a_far_cell_is_refused_before_the_sheet_is_allocated(cell):
    book = xlsx(ROWS, lambda book: book.active.__setitem__(cell, "x"))
    assert "past limits." in refusal(edited(book, lambda xml: re.sub(rb"<dimension[^>]*>", b"", xml)))


def test_a_far_cell_that_is_only_formatted_is_harmless():
    assert table(xlsx(ROWS, lambda book: setattr(book.active["XFD1048576"], "number_format", "0.00"))) == EXPECTED


def test_ods_far_cells_errors_and_formulas():
    head = _row(_text("sku"), _text("qty"))
    gap = _row("<table:table-cell/>", attributes='table:number-rows-repeated="1000000"')
    assert table(ods(head + _row(_text("a"), _text("1")) + gap)) == EXPECTED[:2]
    far = _row('<table:table-cell table:number-columns-repeated="900"/>', _text("x"))
    assert "limits.cells" in refusal(ods(head + gap + far))
    assert "formula saved" in refusal(ods(head + _row(_text("a"), '<table:table-cell table:formula="of:=1"/>')))
    error = 'table:formula="of:=1/0" office:value-type="string" office:string-value=""><text:p>#DIV/0!</text:p>'
    assert "error_cells" in refusal(ods(head + _row(_text("a"), f"<table:table-cell {error}</table:table-cell>")))


def test_damaged_and_oversized_workbooks_are_refused():
    book = xlsx(ROWS)
    assert "bad_workbook" in refusal(book[: len(book) // 2], "orders.xlsx")
    assert "bad_workbook" in refusal(edited(book, lambda xml: xml[: xml.index(b'<row r="3"')]))
    assert "limits.unpacked_size" in refusal(book, limits={"unpacked_size": 1000})


def test_workbooks_are_told_from_archives():
    assert is_workbook(xlsx(ROWS))
    assert is_workbook(ods(""))
    assert not is_workbook(zipped({"orders.xlsx": xlsx(ROWS)}))
    assert not is_workbook(zipped({"[Content_Types].xml": "", "word/document.xml": ""}))


def test_an_html_table_named_xls():
    page = """<html><meta charset="windows-1250"><table><tr><td>Shop</table><table>
        <tr><td colspan=3>Orders<tr><th>id<th>city<th>qty
        <tr><td rowspan=2>007<td> <b>Plzeň</b>&nbsp;<br>CZ<td>1<tr><td>A &amp; B<td>2</table>"""
    expected = [["id", "city", "qty"], ["007", "Plzeň\nCZ", "1"], ["007", "A & B", "2"]]
    assert table(page.encode("cp1250"), "orders.xls") == expected


@pytest.mark.parametrize(
    "rows",
    [
        "<tbody><form><tr><td>a<td>1</tr><tr><td>b<td>2</tr></form></tbody>",
        "<font><tr><td>a<td>1</tr><font><tr><td>b<td>2</tr>",
        "<tr><td><div>a<td>1<tr><td>b<td>2",
        "<td>a<td>1</tr><tr><td>b<td>2",
        "<tfoot><tr><td>b<td>2</tfoot><tr><td>" + "<div>" * 3000 + "a<td>1",
        "<tr><td>a<td>1" + "<tr><td><div><td>" * 10_001 + "<tr><td>b<td>2",
    ],
    ids=["form", "font", "unclosed div", "no tr", "deep", "many unclosed"],
)
def test_sloppy_html_loses_no_row(rows):
    assert table(f"<table><tr><th>sku<th>qty</tr>{rows}</table>", "orders.xls") == EXPECTED


def test_an_html_table_is_whole_or_refused():
    page = "<html><head><title/></head><table><tr><th>sku<th>qty<tr><td>a<td>1<tr><td>b<td>2"
    assert table(f"{page}</body>", "orders.xls") == EXPECTED
    assert "cut short" in refusal(page, "orders.xls")
    assert "cut short" in refusal(f"<table><tr><td>Shop</table>{page}", "orders.xls")


def test_html_that_would_take_minutes_is_refused():
    assert "limit_nesting" in refusal("<html>" + "<ul><li>" * 200_000, "orders.xls")


def test_a_workbook_whose_zip_headers_disagree_on_a_time_is_read():
    book = bytearray(xlsx(ROWS))
    for header in re.finditer(b"PK\x03\x04", bytes(book)):
        book[header.start() + 10] ^= 1
    assert table(bytes(book)) == EXPECTED


def test_an_xml_spreadsheet_named_xls():
    def cell(kind, value, attributes=""):
        return f'<Cell {attributes}><Data ss:Type="{kind}">{value}</Data></Cell>'

    uri = "urn:schemas-microsoft-com:office:spreadsheet"
    head = "".join(cell("String", name) for name in "abc")
    row = cell("Number", "1.50") + cell("DateTime", "2024-01-31T00:00:00.000", 'ss:Index="3"')
    book = f'<Workbook xmlns="{uri}" xmlns:ss="{uri}"><Worksheet ss:Name="S"><Table><Row>{head}</Row><Row>{row}</Row>'
    assert table(f"{book}</Table></Worksheet></Workbook>", "o.xls") == [["a", "b", "c"], ["1.5", "", "2024-01-31"]]


@seeded(25)
@given(
    st.lists(
        st.tuples(
            st.text("aé€<&\\\t\n 0", max_size=5),
            st.integers(-(10**9), 10**9).map(lambda cents: cents / 100),
            st.dates(date(1901, 1, 1), date(9999, 1, 1)),
        ),
        max_size=5,
    )
)
def test_xlsx_round_trips(rows):
    found = table(xlsx([["text", "number", "day"], *rows]))[1:]
    assert [(text, float(number), date.fromisoformat(day)) for text, number, day in found] == rows


@seeded(25)
@given(st.lists(st.lists(st.text("aé€<&\\0", min_size=1, max_size=5), min_size=2, max_size=2), max_size=5))
def test_ods_and_html_round_trip(rows):
    rows = [["x", "y"], *rows]
    page = "".join("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows)
    assert table(f"<table>{page}</table>", "o.xls", header_rows=1) == rows
    assert table(ods("".join(_row(*map(_text, row)) for row in rows)), header_rows=1) == rows
