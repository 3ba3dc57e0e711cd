import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.extract.formats.samples import read, refusal, seeded, table

HEADER = {"code": "H", "columns": ["", "order", "city"]}
LINE = {"code": "L", "columns": ["", "sku", "qty"]}
JOINED = [["order", "city", "sku", "qty"], ["1", "Bern", "a", "2"], ["1", "Bern", "b", "3"], ["2", "Rome", "", ""]]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id full name\r\n007Zoe\u0308 Ann\r\n", {"widths": [3, 9]}),
        ("id   full name\n007  Zoë Ann\n", {"format": "fixed_width"}),
        ("id  full name\n--- ---------\n007 Zoë Ann\n", {"format": "fixed_width"}),
        ("007Zoë Ann\n", {"widths": [3, 9], "header_rows": 0, "fields": {"id": "text", "full name": "text"}}),
    ],
)
def test_fixed_width(content, options):
    assert table(content, "o.txt", **options) == [["id", "full name"], ["007", "Zoë Ann"]]


def test_fixed_width_neither_guesses_nor_cuts():
    assert "Set widths" in refusal("id name\n17 Anna\n", format="fixed_width")
    assert "row 2: it has text beyond the last column" in refusal("id name\n17 Annabel\n", widths=[3, 4])


@seeded(40)
@given(st.lists(st.lists(st.text("aé€,\\0", min_size=1, max_size=4), min_size=3, max_size=3), max_size=5))
def test_fixed_width_round_trips(rows):
    rows = [["x", "y", "z"], *rows]
    assert table("\n".join(f"{a:4}{b:>4}{c}" for a, b, c in rows), widths=[4, 4, 4], header_rows=1) == rows


def test_ordered_record_types():
    assert table("H,1,Bern\nL,a,2\nL,b,3\nH,2,Rome\nT,4\n", record_types=[HEADER, LINE, {"code": "T"}]) == JOINED


def test_keyed_record_types_come_in_any_order():
    line = {"code": "L", "columns": ["", "order", "sku", "qty"], "key": "order"}
    assert table("L;1;a;2\nH;1;Bern\nH;2;Rome\nL;1;b;3\n", record_types=[HEADER, line]) == JOINED
    assert "row 2: expected exactly one header" in refusal("H,1,Bern\nL,9,a,2\n", record_types=[HEADER, line])


def test_record_types_of_fixed_width_and_without_codes():
    kinds = [HEADER | {"widths": [1, 1, 4]}, LINE | {"widths": [1, 2, 1]}]
    assert table("H1Bern\nLa 2\nLb 3\nH2Rome\n", "o.dat", record_types=kinds) == JOINED
    kinds = [{"columns": ["order", "city", ""]}, {"columns": ["sku", "qty"]}]
    assert table("1,Bern,x\na,2\nb,3\n2,Rome,x\n", record_types=kinds) == JOINED


def test_three_levels_with_typed_fields():
    kinds = [{"code": "F", "columns": ["", "day"]}, HEADER, LINE]
    fields = {"day": "date", "order": "integer", "qty": "integer"}
    found = table("F,31.01.2024\nH,1,Bern\nL,a,2\n", record_types=kinds, fields=fields, new_columns="ignore")
    assert found[1:] == [["2024-01-31", "1", "2"]]


@pytest.mark.parametrize("broken", ["X,2,Rome", "H,2"])
def test_the_lines_of_a_bad_header_never_join_the_header_before(broken):
    records = read(f"H,1,Bern\nL,a,2\n{broken}\nL,b,3\n", record_types=[HEADER, LINE], bad_rows="set_aside")
    assert records.table.rows == b"1\tBern\ta\t2\n"
    assert sorted(row.row_number for row in records.set_aside) == [3, 4]
