import csv
import io
import re
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailferry.contracts.rows import decode_rows, encode_cell, encode_columns, encode_rows
from mailferry.errors import BadEmail
from mailferry.extract.formats import delimited
from mailferry.extract.formats.regular import RegularRows
from tests.unit.extract.formats.samples import read, refusal, seeded, table

ORDERS = [["sku", "name", "qty"], ["007", "Zürich", "2"], ["008", "Bern", "3"]]
CLEAN = "sku,name,qty\n007,Zürich,2\n008,Bern,3\n"
CELLS = st.text('ab1 ,;"\\\t\r\nNé€|', max_size=4)


@pytest.mark.parametrize(
    "saved",
    [
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", "||", "~|~", "^", ", ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", "\r\r\n", "\n,,\n", "\n  \n")),
        CLEAN.replace("\n", "\r\n", 1),
        CLEAN.rstrip(),
        CLEAN + "\x1a",
        CLEAN.replace("ü", "u\u0308"),
        CLEAN.replace("Bern", "Bern\0"),
        CLEAN.replace("name", " name "),
        CLEAN.replace("2\n", "2,,\n"),
        CLEAN.replace("2\n", "2\n\nsku,name,qty\n"),
        CLEAN.replace("qty\n", "qty\n---,----,---\n"),
        "sep=;\r\n" + CLEAN.replace(",", ";"),
        f"```csv\n{CLEAN}```\n",
        "Orders, March\n" + CLEAN.replace(",", ";"),
        "Orders,,\n,,\n" + CLEAN,
        "\xa0,,\n" + CLEAN,
        "# Exported: today\n# Source: shop\n" + CLEAN,
        "Customer:,Acme\nDate:,2024-01-31\n" + CLEAN,
        "Item,,Amount\n\n" + CLEAN,
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(saved):
    assert table(saved) == ORDERS


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ('a::b\n"x::y"::2\n', {"delimiter": "::"}, [["a", "b"], ["x::y", "2"]]),
        ("a,b\n'x,y',2\n", {"quote": "'"}, [["a", "b"], ["x,y", "2"]]),
        ('a\tb\n"Big" box\t2\n', {"quote": ""}, [["a", "b"], ['"Big" box', "2"]]),
        ('a,b\n"5\\" nail",2\n', {"escape": "\\"}, [["a", "b"], ['5" nail', "2"]]),
        ('a,b\n5" nail,2\n', {}, [["a", "b"], ['5" nail', "2"]]),
        ("a,b,c\n1\n", {"ragged_right": True}, [["a", "b", "c"], ["1", "", ""]]),
        ("1,2\n3,4\n", {"header_rows": 0}, [["column_1", "column_2"], ["1", "2"], ["3", "4"]]),
        (
            "x,y\n\na,b\nkg,g\n1,2\nEND\n\n",
            {"skip_rows": 2, "header_rows": 2, "footer_rows": 1},
            [["a", "b"], ["1", "2"]],
        ),
        ("name;price, net\nx;1,5\n", {}, [["name", "price, net"], ["x", "1,5"]]),
        ("land,2023,2024\nUK,1,2\n", {}, [["land", "2023", "2024"], ["UK", "1", "2"]]),
        (",value\na,1\n", {}, [["column_1", "value"], ["a", "1"]]),
        ("item,qty\nx,1\n,4\n", {}, [["item", "qty"], ["x", "1"], ["", "4"]]),
        ("supplier,litres\nShell,5\nTotal,7\n", {}, [["supplier", "litres"], ["Shell", "5"], ["Total", "7"]]),
        ("note\na\nb;c\nd\ne\n", {}, [["note"], ["a"], ["b;c"], ["d"], ["e"]]),
        ("a,A,a_2,,eml.subject\n1,2,3,4,5\n", {}, [["a", "A_3", "a_2", "column_4", "eml.subject_2"], list("12345")]),
        ('a,b\n"x\n\u0303",\\N\n', {}, [["a", "b"], ["x\n\u0303", "\\N"]]),
        ("a,b\n", {}, [["a", "b"]]),
        ("a,b\na,b\n", {"header_rows": 1}, [["a", "b"], ["a", "b"]]),
        ("a,b\n,\t\n,\t\n", {}, [["a", "b"]]),
        ("Our list\n\nunit\xa0id\n1\n2\n", {}, [["unit id"], ["1"], ["2"]]),
        ("# Source: shop\nname\nAnn\n", {}, [["name"], ["Ann"]]),
        ("a,b\nx,n/a\ny,1\nz,2\n", {}, [["a", "b"], ["x", "n/a"], ["y", "1"], ["z", "2"]]),
        ("", {"allow_empty": True}, [[]]),
    ],
)
def test_dialects_and_layouts(content, options, expected):
    assert table(content, **options) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a,b,c\n1,2,3\n\n4,5\n", ["bad_row", "row 4", "ragged_right", "set_aside"]),
        ("a,b\n1,2,3\n4\n5,6\n", ["bad_row", "row 2", "found 3"]),
        ('a,b\n1,"open\n2,3\n', ["bad_csv", "row 2", "never closed"]),
        ('a,b\n1,"x"y\n', ["bad_csv", "quote ="]),
        ("a,b;c\n1,2;3\n", ["doubtful_delimiter", "delimiter"]),
        ("A-1,2024-01-31,5.50\nA-2,2024-02-01,6.00\n", ["doubtful_header", "header_rows"]),
        ("Name\nSmith, John\nDoe, Jane\n", ["doubtful_header", "skip_rows"]),
        ("a,b\n1,2\n\nv,w,x,y,z\n1,2,3,4,5\n", ["doubtful_header"]),
        ("item,weight\ntext,kg\nx,1\n", ["doubtful_header", "header_rows = 2"]),
        ("item,qty\nx,1\ny,2\nTotal,3\n", ["doubtful_footer", "footer_rows"]),
        ("item,qty\nx,1\ny,2\n,3\n", ["doubtful_footer", "row 4", "footer_rows = 1"]),
        ("item,qty\nx,1\ny,2\nTotal,3\nNet of tax,\n", ["doubtful_footer", "row 4", "footer_rows = 2"]),
        ("area,item,qty\nN,x,1\nN,y,2\nN Total,,3\nS,x,4\nS Total,,4\n", ["doubtful_footer", "row 6"]),
        ("Details,Values\nname,qty\nAnn,1\nBob,2\n", ["doubtful_header", "skip_rows = 1"]),
        ("id,name\n-,\n1,Ann\n", ["doubtful_header", "header_rows = 2"]),
        ("Our list\n\nname\nAnn\n", ["doubtful_header", "skip_rows"]),
        ("\n", ["empty_file", "allow_empty"]),
        (",".join(f"c{n}" for n in range(1501)), ["limit_columns", "limits.columns"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_doubtful_file_is_refused_naming_the_setting(content, words):
    message = refusal(content)
    assert [word for word in ['"orders.csv"', *words] if word not in message] == []


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("label", ["{} Total", "Total {}", "Subtotal", "Zwischensumme {}"])
def test_subtotals_go_with_the_footer_however_they_nest(label, mark):
    rows = ["Leeds;nails;1.50", "Leeds;bolts;-0.25", "Leeds*;;1.25", "York;nails;4", "York*;;4.00", "North*;;5.25"]
    rows += ["Bath;nails;2", "Bath*;;2", "Grand Total;;7.25"]
    rows = [re.sub(r"(\w+)\*", lambda name: label.format(name[1]), row).replace(".", mark) for row in rows]
    content = "\n".join(["town;item;value", *rows])
    assert "footer_rows = 1" in refusal(content)
    assert [row[0] for row in table(content, footer_rows=1)] == ["town", "Leeds", "Leeds", "York", "Bath"]


@pytest.mark.parametrize(
    "rows",
    [
        ["Shell,Leeds,5", "Total Care,,5", "Esso,York,1"],
        ["Shell,Leeds,5", "Esso,York,1", "Total,,7"],
        ["Shell,Leeds,5", "Esso,York,1", "Total,Paris,6"],
    ],
)
def test_a_firm_called_total_is_a_record(rows):
    assert len(table("\n".join(["firm,town,litres", *rows, "END"]), footer_rows=1)) == 4


def test_a_huge_quoted_cell_spans_pieces():
    cell = 'line, "one"\n' * 100_000
    assert table('a,b\n5" nail,"' + cell.replace('"', '""') + '"\nx,y\n')[1:] == [['5" nail', cell], ["x", "y"]]


def test_bad_rows_are_set_aside_with_their_numbers_up_to_a_limit():
    content = "a,b\n" + "1,2\n" * 100_000 + "3\n4,5\n6,7,8\n"
    records = read(content, bad_rows="set_aside")
    assert records.table.count == 100_001
    assert [(row.row_number, row.cells) for row in records.set_aside] == [(100_002, ["3"]), (100_004, ["6", "7", "8"])]
    assert "limit_bad_rows" in refusal(content, bad_rows="set_aside", limits={"bad_rows": 1})


@seeded(150)
@given(
    rows=st.integers(2, 4).flatmap(lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width), min_size=1)),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    piece=st.sampled_from([1, 16, 10_000]),
)
def test_csv_round_trips(rows, delimiter, quoting, piece):
    headings = list("wxyz"[: len(rows[0])])
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows([headings, *rows])
    with mock.patch.object(delimited, "PIECE_BYTES", piece):
        found = table(saved.getvalue(), header_rows=1, footer_rows=0)
    assert found == [headings, *(row for row in rows if "".join(row).strip(" \t"))]


def _outcome(content):
    try:
        records = read(content, bad_rows="set_aside")
    except BadEmail as error:
        return error.reason
    return records


_TOKENS = st.sampled_from(
    ["a", "1", "", " ", '""', '"a"', '"a,b"', '"a""b"', '"\n"', '"\r"', '"\t"', "\\", "é"] * 4 + list('"\r\n\t,;')
)
_LINES = st.lists(st.tuples(_TOKENS, _TOKENS, st.sampled_from(["", "", "", "", '"', "\r", "x"])), max_size=4)


@seeded(500)
@given(
    lines=_LINES,
    ending=st.sampled_from(["\n", "\r\n"]),
    quote=st.sampled_from(["", '"']),
    tail=st.just("") | st.text(", \t\r\n", max_size=5),
)
def test_both_ways_of_reading_agree_on_any_text(lines, ending, quote, tail):
    content = f"x,y{ending}" + "".join(f"{quote}{a}{quote},{quote}{b}{quote}{c}{ending}" for a, b, c in lines)
    content += tail
    with mock.patch.object(RegularRows, "convert", return_value=None):
        by_the_csv_module = _outcome(content)
    assert _outcome(content) == by_the_csv_module


@pytest.mark.parametrize("piece", [b"a,b\r\n", b'"a","b,c"\r\n', b'a,"b ""c""\n"\n', "é,\\\n".encode()])
def test_ordinary_rows_take_the_quick_way(piece):
    rows = list(csv.reader(io.StringIO(piece.decode() * 3, newline="")))
    assert RegularRows(b",", 2).convert(piece * 3) == (encode_rows(rows), 3)


@pytest.mark.parametrize("tail", ["\n", "\n\n", ",,\n,,\n", " "])
def test_empty_rows_at_the_end_do_not_cost_the_quick_way(tail):
    with mock.patch.object(delimited, "_read_any", side_effect=AssertionError):
        assert table(CLEAN + tail) == ORDERS


@seeded(60)
@given(st.lists(st.tuples(CELLS, CELLS, st.none() | CELLS), max_size=3))
def test_rows_round_trip_through_copy_text(rows):
    assert [tuple(row) for row in decode_rows(encode_rows(rows))] == rows
    expected = "".join(f"{encode_cell(a)}\t{encode_cell(b)}\n" for a, b, _ in rows).encode()
    assert encode_columns([[row[0] for row in rows], [row[1] for row in rows]]) == expected
