import json
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.extract.formats.samples import read, refusal, seeded, table

ORDERS = """{"shop": "S", "orders": [
    {"id": 1, "to": {"city": "Bern"}, "lines": [{"id": "a", "qty": 1.50}, {"id": "b", "tags": ["x", 2.0]}]},
    {"id": 2, "lines": []}]}"""
ORDERS_XML = """<?xml version="1.0" encoding="utf-16"?><orders xmlns="urn:shop" xmlns:p="urn:price" shop="S">
    <order id="1"><to><city>Bern</city></to>
        <lines><line><sku>a</sku><p:net unit="EUR">1.50</p:net></line><line><sku>b</sku></line></lines></order>
    <order id="2"><lines><line><sku>c</sku></line></lines></order></orders>"""


def test_json_gives_a_record_per_line_carrying_its_header():
    assert table(ORDERS) == [
        ["shop", "id", "to.city", "lines.id", "qty", "tags"],
        ["S", "1", "Bern", "a", "1.50", ""],
        ["S", "1", "Bern", "b", "", '["x",2.0]'],
        ["S", "2", "", "", "", ""],
    ]
    assert read(ORDERS).table.sparse


@pytest.mark.parametrize("record", ["orders.lines", "$.orders[*].lines[*]", "/orders/lines"])
def test_json_record_and_field_paths(record):
    paths = {"order": "../id", "item": "id", "shop": "$.shop", "tag": "tags[0]", "city": "../to.city"}
    fields = {name: {"path": path} for name, path in paths.items()}
    assert table(ORDERS, record=record, fields=fields)[2] == ["1", "b", "S", "x", "Bern"]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (
            '{"n": 12345678901234567890.10}\n\n{"n": 1e3, "b": true}',
            {},
            [["n", "b"], ["12345678901234567890.10", ""], ["1e3", "true"]],
        ),
        ('{"id": 1, "tags": []}', {}, [["id", "tags"], ["1", "[]"]]),
        ('[["a", "b"], [1, null]]', {}, [["a", "b"], ["1", ""]]),
        ("[1, 2]", {}, [["value"], ["1"], ["2"]]),
        ('[{"a.b": 1, "a": {"b": 2}}]', {}, [["a.b", "a.b_2"], ["1", "2"]]),
        ('{"A": {"n": 1}, "B": {"n": 2}}', {"record": "*"}, [["key", "n"], ["A", "1"], ["B", "2"]]),
        ('{"x": [{"n": 1, "l": [{"m": 2}]}], "y": [{"n": 3}]}', {"record": "x"}, [["n", "l"], ["1", '[{"m":2}]']]),
        ('{"count": 0, "orders": []}', {}, [[]]),
        ('{"shop": "S", "orders": []}', {"record": "orders"}, [[]]),
        ("[]", {"fields": {"id": "integer"}}, [["id"]]),
        ("<orders/>", {}, [[]]),
        ("<r><o>x<id>1</id>y</o></r>", {}, [["id", "o"], ["1", "x y"]]),
        ("<export><generated>1</generated><orders/></export>", {}, [[]]),
        ('{"pages": [{"n": 1}], "warnings": []}', {}, [["warnings", "n"], ["[]", "1"]]),
        ('{"at": 1, "values": [["a", "b"], [1, 2]]}', {"record": "values"}, [["a", "b"], ["1", "2"]]),
        ("<r><o><item><n>1</n></item></o></r>", {"record": "o"}, [["item.n"], ["1"]]),
        ("<skus><sku>a</sku><sku>b</sku></skus>", {}, [["sku"], ["a"], ["b"]]),
        ("<order><id>1</id><to>x</to></order>", {}, [["id", "to"], ["1", "x"]]),
        ('<r><e id="1"><id>2</id><d>a <b>b</b> c</d></e></r>', {}, [["@id", "id", "d"], ["1", "2", "a b c"]]),
        ('<!DOCTYPE r [<!ENTITY e "x">]><r><a>&e;<![CDATA[<y>]]></a></r>', {}, [["a"], ["x<y>"]]),
        ("<table><row><a>1</a></row></table>", {}, [["a"], ["1"]]),
    ],
)
def test_the_obvious_record_is_found(content, options, expected):
    assert table(content, **options) == expected


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ('{"x": [{"n": 1}], "y": [{"n": 2}]}', {}, '"x", "y". Set record'),
        ("<r><x><n>1</n></x><x><n>1</n></x><y><n>1</n></y><y><n>1</n></y></r>", {}, '"x", "y". Set record'),
        ('{"A": {"n": 1}, "B": {"n": 2}}', {}, "Set record"),
        ('{"values": [["a"], [1]]}', {}, "Set record"),
        (ORDERS, {"record": "order"}, "no_records"),
        (ORDERS_XML, {"record": "invoice"}, "no_records"),
        (ORDERS_XML, {"record": "q:line"}, "bad_path"),
        ('[{"n": 1, "n": 2}]', {}, 'two values for "n"'),
        ('{"n": 1}\n{"n": ', {}, "line 2"),
        ('[{"n": 1},]', {}, "comma follows the last item"),
        ('[{"n": "\\ud800"}]', {}, "bad_encoding"),
        ("[" * 100_000, {}, "nested too deeply"),
        ("<r>\n<a>Tom & secret</a></r>", {}, "not valid XML at line 2"),
        (json.dumps([{f"k{n}": 1} for n in range(2000)]), {}, "limits.columns"),
    ],
    ids=range(14),
)
def test_what_cannot_be_read_says_why(content, options, words):
    assert words in (message := refusal(content, **options))
    assert "secret" not in message


@pytest.mark.parametrize("options", [{}, {"record": "line"}, {"record": "/orders/order/lines/line"}])
def test_xml_gives_a_record_per_line_carrying_its_header(options):
    assert table(ORDERS_XML, **options) == [
        ["shop", "id", "to.city", "sku", "net.unit", "net"],
        ["S", "1", "Bern", "a", "EUR", "1.50"],
        ["S", "1", "Bern", "b", "", ""],
        ["S", "2", "", "c", "", ""],
    ]


def test_xml_paths_that_leave_the_record_start_from_its_own_place():
    text = "<os><shop>S</shop><o><id>1</id><l>a</l><l>b</l></o><o><id>2</id><l>c</l></o></os>"
    paths = {"order": "../id", "up": "../../shop", "top": "/os/shop", "both": "../id | ."}
    assert table(text, record="//l", fields={name: {"path": path} for name, path in paths.items()})[1:] == [
        ["1", "S", "S", '["1","a"]'],
        ["1", "S", "S", '["1","b"]'],
        ["2", "S", "S", '["2","c"]'],
    ]


def test_xml_field_paths_with_namespaces():
    fields = {"order": {"path": "../../@id"}, "net": {"path": "p:net", "type": "decimal"}, "item": {"path": "s:sku"}}
    found = table(ORDERS_XML, record="//s:line", namespaces={"s": "urn:shop"}, fields=fields)
    assert found[1:] == [["1", "1.50", "a"], ["1", None, "b"], ["2", None, "c"]]


@pytest.mark.parametrize(
    "around", ["<orders>{}</orders>", "<export>{}</export>", "<x><at>1</at><orders>{}</orders></x>"]
)
def test_one_order_with_one_line_has_the_columns_of_many(around):
    line = "<line><sku>a</sku></line>"
    one, many = (around.format(f"<order><id>1</id>{line * n}</order>" * n) for n in (1, 2))
    assert table(one)[0] == table(many)[0]


def test_xml_entities_reach_no_file_and_cannot_multiply(tmp_path):
    (tmp_path / "private").write_text("private")
    assert "bad_xml" in refusal(
        f'<!DOCTYPE r [<!ENTITY e SYSTEM "{(tmp_path / "private").as_uri()}">]><r><a>&e;</a></r>'
    )
    entities = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    assert "bad_xml" in refusal(f"<!DOCTYPE r [{entities}]><r><a>&e10;</a></r>")


_TEXT = st.text('aé😀<&"\\\t\n 0', max_size=5).map(lambda text: f"x{text}x")
_ORDERS = st.lists(
    st.tuples(_TEXT, st.lists(st.tuples(_TEXT, st.integers()), min_size=1, max_size=3)), min_size=1, max_size=3
)


@seeded(50)
@given(_ORDERS)
def test_json_json_lines_and_xml_round_trip(orders):
    expected = [["id", "sku", "qty"], *([key, sku, str(qty)] for key, lines in orders for sku, qty in lines)]
    objects = [{"id": key, "lines": [{"sku": sku, "qty": qty} for sku, qty in lines]} for key, lines in orders]
    elements = "".join(
        f"<order id={quoteattr(key)}>"
        + "".join(f"<line><sku>{escape(sku)}</sku><qty>{qty}</qty></line>" for sku, qty in lines)
        + "</order>"
        for key, lines in orders
    )
    assert table(json.dumps(objects)) == expected
    assert table("\n".join(map(json.dumps, objects))) == expected
    assert table(f"<orders>{elements}</orders>") == expected


@pytest.mark.parametrize("content", ['{"shop": "S", "orders": []}', "<export><shop>S</shop><orders/></export>"])
def test_a_day_without_orders_is_not_taken_for_one_record(content):
    assert "Set record" in refusal(content)


@pytest.mark.parametrize("content", [r'[{"\ud800": 1}]', r'[["a", "b"], ["\ud800", "x"]]', r'[["a", "\ud800"]]'])
def test_half_a_surrogate_pair_is_refused_wherever_it_is(content):
    assert "bad_encoding" in refusal(content)
