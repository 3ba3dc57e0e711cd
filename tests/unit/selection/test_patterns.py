import pytest

from mailferry.extract.headers import read_envelope
from mailferry.selection.patterns import matcher, sender_matcher


def admits(pattern, header):
    envelope = read_envelope(f"From: {header}\r\n\r\n".encode())
    return sender_matcher((pattern,))(envelope.name, envelope.address)


@pytest.mark.parametrize(
    ("patterns", "value", "expected"),
    [
        ((), "anything", True),
        (("", " "), "anything", True),
        (("Orders*",), "ORDERS 5\n6", True),
        (("Orders",), "Orders 5", False),
        (("Orders*",), "Re: Orders", False),
        (("a", "*.csv"), "x.CSV", True),
        (("a?[b].+",), "a?[b].+", True),
        (("a?",), "ab", False),
        (("*ab*ab",), "ab", False),
        (("*.csv*",), "x.csv.gz", True),
        (("Straße É*",), "STRASSE e\u0301", True),
        (("*a" * 30 + "*b",), "a" * 10_000, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_pattern_matches_the_whole_value_with_star_as_its_only_wildcard(patterns, value, expected):
    assert matcher(patterns)(value) is expected


SHOP = ["*@shop.example", "*@shop.example*", " *@SHOP.example** ", "*orders@shop.example*", "orders@shop.example"]
SHOP += ["*<*@shop.example>", "*<orders@shop.example>*", "*<*@shop.example*", "*@*op.example*"]


@pytest.mark.parametrize("pattern", SHOP)
def test_the_real_sender_is_admitted_however_it_is_written(pattern):
    for header in ("orders@shop.example", '"Web, Orders" <Orders@Shop.Example>', "orders@shop.example (Orders)"):
        assert admits(pattern, header), header


@pytest.mark.parametrize(
    "header",
    [
        '"orders@shop.example" <x@evil.test>',
        "orders@shop.example <x@evil.test>",
        '"Shop <orders@shop.example>" <x@evil.test>',
        "=?utf-8?q?Shop_=3Corders=40shop.example=3E?= <x@evil.test>",
        "=?utf-8?q?orders=40shop.example?=",
        "x@evil.test (orders@shop.example)",
        "<x@evil.test> <orders@shop.example>",
        "x@evil.test, orders@shop.example",
        '"orders@shop.example"@evil.test',
        '"orders@shop.example"',
        "orders@shop.example@evil.test",
        "orders@shop.example.evil.test",
        "orders@shop.example-evil.test",
        "orders@shop.examples",
        "orders@shоp.example",
        "",
    ],
)
def test_no_impostor_passes_for_the_shop(header):
    assert [pattern for pattern in SHOP if admits(pattern, header)] == []


@pytest.mark.parametrize(
    ("pattern", "header", "expected"),
    [
        ("*@strasse.example", "a@straße.example", False),
        ("*@shop.example", "a@ſhop.example", False),
        ("*@kiosk.example", "a@\u212aiosk.example", False),
        ("*@müller.example", "a@MÜLLER.example", True),
        ("*@shop.*", '"a@shop.example"@evil.test', False),
        ("*@shop.*", "a@shop.co.uk", True),
        ("*@*.shop.example*", "a@eu.shop.example", True),
        ("*@*.shop.example*", "a@eu.shop.example.evil.test", False),
        ("*shop.example*", "Shop <a@shop.example>", True),
        ("*shop.example*", "Shop <a@shop.example.evil.test>", False),
        ("*shop.example*", "a@shop.example.evil.test", False),
        ("*john.smith*", "john.smith.jr@shop.example", True),
        ('"Web Orders"*', "Web Orders <a@shop.example>", True),
        ('"Web Orders" <*@shop.example>', "Web Orders <a@shop.example>", True),
        ("Web Orders <a@shop.example>", '"Web Orders" <a@shop.example>', True),
        ("Web Orders <a@shop.example>", "Returns <a@shop.example>", False),
        ("<a@shop.example>", "a@shop.example", True),
    ],
)
def test_names_domains_and_look_alikes(pattern, header, expected):
    assert admits(pattern, header) is expected
