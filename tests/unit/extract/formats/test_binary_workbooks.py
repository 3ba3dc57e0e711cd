"""xls and xlsb, written record by record after [MS-CFB], [MS-XLS] and [MS-XLSB].

A cell is text, a float, a boolean, `Day(serial)` or `NOT_AVAILABLE`. Each workbook has a hidden sheet before its data.
"""

from struct import pack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailferry.extract.files import is_workbook
from tests.unit.extract.formats.samples import read, refusal, seeded, table, zipped

NOT_AVAILABLE = b"\x2a"
HIDDEN = [["old"], ["x"]]
DATE_FORMAT = 14


class Day(float):
    pass


def cells_of(rows):
    return [(at, column, cell) for at, row in enumerate(rows) for column, cell in enumerate(row) if cell is not None]


def xls(rows, *, from_1904=False):
    def record(kind, content=b""):
        return pack("<HH", kind, len(content)) + content

    def opening(kind):
        return record(0x809, pack("<HH12x", 0x600, kind))

    def cell(row, column, value):
        place = pack("<HHH", row, column, isinstance(value, Day))
        if isinstance(value, str):
            return record(0x204, place + pack("<HB", len(value), 1) + value.encode("utf-16-le"))
        if isinstance(value, float):
            return record(0x203, place + pack("<d", value))
        return record(0x205, place + (value + b"\1" if value is NOT_AVAILABLE else pack("<?x", value)))

    def book(first, second):
        styles = b"".join(record(0xE0, pack("<HH16x", 0, style)) for style in (0, DATE_FORMAT))
        names = record(0x85, pack("<IBxBx3s", first, 1, 3, b"Old")) + record(
            0x85, pack("<IBxBx4s", second, 0, 4, b"Data")
        )
        return opening(5) + record(0x22, pack("<H", from_1904)) + styles + names + record(0x0A)

    old, data = (opening(16) + b"".join(cell(*at) for at in cells_of(each)) + record(0x0A) for each in (HIDDEN, rows))
    start = len(book(0, 0))
    return compound_file(book(start, start + len(old)) + old + data)


def compound_file(workbook):
    """Sector 0 is the allocation table, 1 the directory, and the next 16 the one stream."""
    end, free = -2, -1

    def entry(name, kind, child, start, size):
        spelled = f"{name}\0".encode("utf-16-le")
        return pack("<64sHBB3i36xiQ", spelled, len(spelled), kind, 1, free, free, child, start, size)

    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + pack("<16x5H10x", 0x3E, 3, 0xFFFE, 9, 6)
    header += pack("<117i", 1, 1, 0, 4096, end, 0, end, 0, 0, *[free] * 108)
    allocation = pack("<128i", -3, end, *range(3, 18), end, *[free] * 110)
    directory = entry("Root Entry", 5, 1, end, 0) + entry("Workbook", 2, free, 2, 8192)
    return header + allocation + directory.ljust(512, b"\0") + workbook.ljust(8192, b"\0")


def xlsb(rows, *, from_1904=False):
    def number(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)

    def record(kind, content=b""):
        return number(kind) + number(len(content)) + content

    def text(value):
        return pack("<I", len(value)) + value.encode("utf-16-le")

    def cell(row, column, value):
        place = pack("<II", column, isinstance(value, Day))
        if isinstance(value, str):
            spelled = record(6, place + text(value))
        elif isinstance(value, float):
            spelled = record(5, place + pack("<d", value))
        else:
            spelled = record(3, place + value) if value is NOT_AVAILABLE else record(4, place + pack("?", value))
        return record(0, pack("<I13x", row)) + spelled

    def sheet(rows):
        span = record(148, pack("<4I", 0, len(rows) - 1, 0, max(map(len, rows)) - 1))
        return record(129) + span + record(145) + b"".join(cell(*at) for at in cells_of(rows)) + record(146)

    names = (
        record(156, pack("<II", name == "Old", at) + text(name) + text(name)) for at, name in enumerate(["Old", "Data"])
    )
    book = record(131) + record(153, pack("<I8x", from_1904)) + b"".join(names) + record(144) + record(132)
    styles = b"".join(record(47, pack("<HH12x", 0, style)) for style in (0, DATE_FORMAT))
    scheme = "http://schemas.openxmlformats.org"

    def relations(kind, **targets):
        kind = f"{scheme}/officeDocument/2006/relationships/{kind}"
        listed = "".join(f'<Relationship Id="{key}" Type="{kind}" Target="{to}"/>' for key, to in targets.items())
        return f'<Relationships xmlns="{scheme}/package/2006/relationships">{listed}</Relationships>'

    return zipped(
        {
            "_rels/.rels": relations("officeDocument", book="xl/workbook.bin"),
            "xl/workbook.bin": book,
            "xl/_rels/workbook.bin.rels": relations("worksheet", Old="worksheets/1.bin", Data="worksheets/2.bin"),
            "xl/styles.bin": record(617, pack("<I", 2)) + styles,
            "xl/worksheets/1.bin": sheet(HIDDEN),
            "xl/worksheets/2.bin": sheet(rows),
        }
    )


both = pytest.mark.parametrize("save", [xls, xlsb])


@both
def test_the_visible_sheet_gives_its_values_under_a_title(save):
    book = save([["Orders"], [], ["sku", "qty", "day", "paid"], ["007 é€", 12.0, Day(45322.5), True]])
    assert table(book) == [["sku", "qty", "day", "paid"], ["007 é€", "12", "2024-01-31T12:00:00", "true"]]
    assert 'passed over "Old"' in read(book).notes[1]
    assert table(book, sheet=1) == HIDDEN


@both
def test_dates_counted_from_1904(save):
    assert table(save([["day"], [Day(45322 - 1462)]], from_1904=True))[1] == ["2024-01-31"]


@both
def test_an_error_cell_is_a_bad_row(save):
    book = save([["sku", "qty"], ["a", 1.0], ["b", NOT_AVAILABLE]])
    assert 'sheet "Data": row 3, column "qty"' in refusal(book)
    assert table(book, error_cells="text")[2] == ["b", "#N/A"]


@both
def test_a_workbook_that_is_cut_short_is_refused(save):
    assert "bad_workbook" in refusal(save([["sku"], ["a"]])[:1300], "orders.xls")


def test_a_far_cell_in_xlsb_is_refused_before_the_sheet_is_allocated():
    book = xlsb([["sku"], *[[]] * 1_000_000, [*[None] * 16_000, "x"]])
    assert is_workbook(book)
    assert "past limits." in refusal(book)


@both
@seeded(25)
@given(st.lists(st.tuples(st.text("aé€\\\t\n 0", min_size=1, max_size=5), st.floats(-1e12, 1e12)), max_size=5))
def test_rows_round_trip(save, rows):
    found = table(save([["text", "number"], *rows]))[1:]
    assert [(text, float(number)) for text, number in found] == rows
