from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from mailferry.config.reading import Reading
from mailferry.extract.files import read_file
from tests.unit.extract.formats.samples import read, refusal, seeded, table, xlsx

FIELDS = {"id": {"heading": "Order No", "aliases": ["Ref"], "required": True}, "qty": "integer"}


def _file(cells):
    return "k|v\n" + "".join(f"1|{cell}\n" for cell in cells)


def converted(kind, *cells, **options):
    return [row[1] for row in table(_file(cells), fields={"k": "text", "v": kind}, **options)[1:]]


@pytest.mark.parametrize(
    ("kind", "spellings", "canonical"),
    [
        ("integer", ["-12", " -012 ", "-12.0", "(12)", "12-", "\u221212", "-１２", "-1.2E1"], "-12"),
        ("integer", ["1,234,567", "1.234.567", "1\xa0234\xa0567", "1'234'567", "12,34,567", "+1234567"], "1234567"),
        (
            "decimal",
            ["1532.60", "1,532.60", "1.532,60", "1532,60", "1 532,60 €", "$1,532.60", "1.53260E+03"],
            "1532.60",
        ),
        ("decimal", ["0.125", "0,125", ".125"], "0.125"),
        ("date", ["2024-01-31", "31/01/2024", "1/31/2024", "31.01.2024", "2024/1/31", "20240131"], "2024-01-31"),
        ("date", ["31 Jan 2024", "31-JAN-2024", "January 31st, 2024", "2024-01-31 00:00:00"], "2024-01-31"),
        ("datetime", ["2024-01-31 13:05:00", "1/31/2024 1:05 PM", "2024-01-31T14:05+01:00"], "2024-01-31T13:05:00"),
        ("boolean", ["TRUE", "Yes", "1"], "true"),
        ("boolean", ["False", "n", "0"], "false"),
        ("text", [" 007 "], "007"),
        ("decimal", ["", " "], None),
    ],
)
def test_values_get_their_canonical_spelling(kind, spellings, canonical):
    assert [converted(kind, cell)[0] for cell in spellings] == [canonical] * len(spellings)


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("integer", ["1.5", "9223372036854775808", "1_000", "12²", "1 2", "--1", "(1"]),
        ("decimal", ["NaN", "Infinity", "n/a", "about 5", "1,23,4", "12%", ".", "1e9999"]),
        ("date", ["2024-02-30", "45322", "31/01/24", "2024-01-31T09:30:00", "13/13/2024", "0000-01-01"]),
        ("datetime", ["2024-01-31T24:30:00", "1/31/2024 13:05 PM"]),
        ("boolean", ["2", "maybe"]),
    ],
)
def test_a_value_of_another_type_is_a_bad_row_whose_message_keeps_it_private(kind, cells):
    records = read(_file(cells), fields={"k": "text", "v": kind}, bad_rows="set_aside")
    assert [row.cells[1] for row in records.set_aside] == cells
    assert records.table.count == 0
    assert records.set_aside[0].reason.startswith('row 2, column "v": the field "v" expected ')
    assert cells[0] not in records.set_aside[0].reason.removeprefix("row 2")


@pytest.mark.parametrize(
    ("kind", "cells", "setting"),
    [
        ("decimal", ["1.234"], "decimal_mark"),
        ("integer", ["5", "1,000"], "decimal_mark"),
        ("decimal", ["1.5", "2,5", "1.234"], "decimal_mark"),
        ("decimal", ["1.234", *["1.5"] * 60_000, *["2,5"] * 60_000], "decimal_mark"),
        ("date", ["01/02/2024"], "date_format"),
        ("date", ["13/01/2024", "01/13/2024", "01/02/2024"], "date_format"),
    ],
)
def test_an_ambiguous_value_fails_the_file_naming_the_setting(kind, cells, setting):
    message = refusal(_file(cells), fields={"k": "text", "v": kind}, bad_rows="set_aside")
    assert message.startswith("ambiguous_value")
    assert setting in message


def test_a_setting_or_the_rest_of_the_column_settles_the_doubt():
    assert converted("decimal", "1.234", decimal_mark=",") == ["1234"]
    assert converted("decimal", "1.234", "2.5") == ["1.234", "2.5"]
    assert converted("decimal", "1.234", "2,5") == ["1234", "2.5"]
    assert converted("date", "01/02/2024", "13/02/2024") == ["2024-02-01", "2024-02-13"]
    assert converted("date", "01/02/24", "2024-03-04", date_format="MM/DD/YY") == ["2024-01-02", "2024-03-04"]
    assert converted("datetime", "01/02/2024 09:30", date_format="%d/%m/%Y") == ["2024-02-01T09:30:00"]
    assert converted("datetime", "010224 0930", date_format="DDMMYY hhmm") == ["2024-02-01T09:30:00"]
    assert "bad_row" in refusal(_file(["1/31/2024"]), fields={"k": "text", "v": "date"}, date_format="DD/MM/YYYY")


@pytest.mark.parametrize("options", [{}, {"decimal_mark": ",", "date_format": "YYYY-DD-MM"}])
def test_numbers_and_dates_stored_as_such_are_never_in_doubt(options):
    book = xlsx([["n", "d", "t"], [1.234, date(2024, 1, 2), 7], ["2,5", None, "x"]])
    found = table(book, fields={"n": "decimal", "d": "date", "t": "text"}, **options)
    assert found[1:] == [["1.234", "2024-01-02", "7"], ["2.5", None, "x"]]
    assert table('[{"n": 1.234}]', fields={"n": "decimal"}, **options)[1] == ["1.234"]


@pytest.mark.parametrize("content", ["Order No,qty\nA,2\n", " QTY ;order_no;\n2;A;\n", "Shop,North\nRef,qty\nA,2\n"])
def test_headings_match_regardless_of_order_case_and_spacing(content):
    fields = FIELDS | {"shop": {"constant": 7, "type": "integer"}}
    assert table(content, fields=fields) == [["id", "qty", "shop"], ["A", "2", "7"]]
    assert read(content, fields=fields).table.types == {"qty": "integer", "shop": "integer"}


def test_new_missing_and_doubtful_columns():
    assert 'new_columns = "add"' in refusal("Ref,qty,note\nA,2,x\n", fields=FIELDS)
    assert "new_column" in refusal("Ref,qty,\nA,2,x\n", fields=FIELDS)
    assert table("Ref,qty,note\nA,2,x\n", fields=FIELDS, new_columns="add") == [["id", "qty", "note"], ["A", "2", "x"]]
    assert table("Ref,qty,note\nA,2,x\n", fields=FIELDS, new_columns="ignore") == [["id", "qty"], ["A", "2"]]
    assert 'missing_columns = "empty"' in refusal("Ref\nA\n", fields=FIELDS)
    assert table("Ref\nA\n", fields=FIELDS, missing_columns="empty")[1] == ["A", None]
    assert "missing_column" in refusal("qty\n2\n", fields=FIELDS, missing_columns="empty")
    assert "doubtful_column" in refusal("Ref,Order No,qty\nA,B,2\n", fields=FIELDS)
    assert "as it is required" in refusal("Ref,qty\n ,2\n", fields=FIELDS)


def test_json_keys_may_come_and_go_unless_the_reader_says_otherwise():
    assert table('[{"Ref": "A", "note": "x"}]', fields=FIELDS) == [["id", "qty"], ["A", None]]
    assert "new_column" in refusal('[{"Ref": "A", "note": "x"}]', fields=FIELDS, new_columns="fail")


def test_mapping_by_position():
    assert table("x,y\nA,2\n", fields=FIELDS, mapping="position")[1:] == [["A", "2"]]
    assert table("A,2\n", fields=FIELDS, header_rows=0)[1:] == [["A", "2"]]
    assert table("x,qty\nA,2\n", fields=FIELDS | {"id": {"column": 1}})[1:] == [["A", "2"]]


def test_senders_override_how_their_files_are_read():
    german = {
        "from": "*@laden.example",
        "decimal_mark": ",",
        "fields": {"net": {"heading": "Netto"}, "shop": {"constant": "DE"}},
    }
    fields = {"net": "decimal", "shop": {"constant": "UK"}}
    reading = Reading.model_validate({"decimal_mark": ".", "fields": fields, "senders": [german]})
    assert read_file("o.csv", b"Netto\n1.234\n", reading, sender=("", "a@laden.example")).table.rows == b"1234\tDE\n"
    impostor = ("a@laden.example", "a@shop.example")
    assert read_file("o.csv", b"net\n1.234\n", reading, sender=impostor).table.rows == b"1.234\tUK\n"


@pytest.mark.parametrize(
    "options",
    [
        {"fields": {"EML.Subject": "text"}},
        {"fields": {"a": "text", "A": "text"}},
        {"fields": {"a": {"heading": "x", "constant": "y"}}},
        {"senders": [{"from": "*", "fields": {"a": {"heading": "x"}}}]},
        {"date_format": "DD/MM"},
        {"encoding": "klingon"},
        {"delimiter": '"'},
        {"record_types": [{"code": "H", "columns": ["a"]}, {"code": "L", "columns": ["b"], "key": "b"}]},
    ],
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(ValidationError):
        Reading.model_validate(options)


@seeded(80)
@given(
    numbers=st.lists(st.decimals(-(10**9), 10**9, places=2) | st.integers().map(Decimal), min_size=1, max_size=4),
    marks=st.sampled_from([",.", ".,", " ,"]),
    grouping=st.sampled_from(["", ","]),
)
def test_numbers_round_trip(numbers, marks, grouping):
    cells = [format(number, f"{grouping}f").translate(str.maketrans(",.", marks)) for number in numbers]
    assert converted("decimal", *cells, decimal_mark=marks[1]) == [format(number, "f") for number in numbers]


@seeded(40)
@given(st.dates(date(1000, 1, 1)), st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%Y%m%d"]))
def test_dates_round_trip(day, spelled):
    assert converted("date", day.strftime(spelled), date_format=spelled) == [day.isoformat()]
