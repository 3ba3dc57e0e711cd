from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from mailferry.config.readers import Reader
from mailferry.selection.emails import Selection, filters_digest


def rejection(*results, name="Web Orders", address="orders@shop.example", **options):
    selection = Selection(Reader(server="shop", **options))
    return selection.rejection(name, address, "Orders", datetime.now(UTC), authentication_results=results)


@pytest.mark.parametrize(
    ("search", "taken"),
    [
        ("FROM orders@shop.example", True),
        ('from "ORDERS@"', True),
        ("FROM @shop.example", True),
        ("FROM web orders", True),
        ("FROM shop", True),
        ("FROM ders@shop.example", False),
        ("FROM orders@shop.exam", False),
        ("SUBJECT rder", True),
        ("SUBJECT O*", False),
    ],
)
def test_search_takes_text_anywhere_but_an_address_whole(search, taken):
    assert rejection(search=search) == (None if taken else "search")


def test_search_for_an_address_ignores_the_name():
    assert rejection(search="FROM orders@shop.example", name="orders@shop.example", address="x@evil.test") == "search"


@pytest.mark.parametrize("search", ["ALL", "FROM", "SINCE 1-Jan-2026", "SINCE 2026-02-30", "UNSEEN FROM a", "TO a"])
def test_any_other_search_is_an_error(search):
    with pytest.raises(ValidationError):
        Reader(server="shop", search=search)


PASS = "dmarc=pass header.from=shop.example"


@pytest.mark.parametrize(
    ("headers", "taken"),
    [
        ([f'MX.example.com 1; spf=pass (a; (b) \\) ") smtp.mailfrom=x; {PASS}'], True),
        (["filter.example.com; none", f"mx.example.com;{PASS}"], True),
        ([], False),
        ([f"mx.example.com.evil.test; {PASS}"], False),
        (["mx.example.com; none", f"mx.example.com; {PASS}"], False),
        (["mx.example.com; dmarc=pass header.from=evil.test"], False),
        (["mx.example.com; dmarc=bestguesspass header.from=shop.example"], False),
        ([f"mx.example.com; spf=pass ((a); {PASS} )"], False),
        ([f'mx.example.com; spf=pass smtp.mailfrom="; {PASS} "@evil.test'], False),
        ([f"mx.example.com; spf=pass (a); {PASS} (b; dmarc=fail header.from=shop.example"], False),
        ([f"mx.example.com; {PASS} {'x' * 20_000}; dmarc=fail header.from=shop.example"], False),
    ],
)
def test_a_dmarc_pass_cannot_be_written_by_the_sender(headers, taken):
    assert rejection(*headers, dmarc_verified_by="mx.example.com") == (None if taken else "dmarc_verified_by")


def test_only_a_change_in_what_is_wanted_makes_mail_be_reconsidered():
    def digest(**options):
        return filters_digest(Reader(server="shop", **options))

    assert digest(poll_interval=1, window_open=False, writers=[{"type": "stdout"}]) == digest()
    changes = [
        {},
        {"from": "a"},
        {"subject": "a"},
        {"since_days": 1},
        {"writers": [{"type": "stdout", "takes": "email"}]},
    ]
    assert len({digest(**change) for change in changes}) == len(changes)
