"""Which emails a reader takes from Dovecot, and that it downloads no others."""

import io
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from tests.services import make_email
from tests.services.site import order


def days_ago(days):
    return datetime.now(UTC).replace(hour=0, minute=0, second=0) - timedelta(days=days)


def day(days):
    return days_ago(days).date().isoformat()


async def test_rejected_mail_is_not_downloaded(reading, mailbox, proxy):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        zipped.writestr("orders.csv", "id\n1\n")
    pdf = make_email(attachments={"scan.pdf": b"%PDF"})
    rejected = [
        order(1, sender='"orders@shop.example" <x@evil.test>'),
        order(1, sender="x@shop.example.evil.test"),
        order(1, subject="Lunch"),
        pdf,
        pdf.replace(b"application/pdf", b"application/zip"),
        make_email(html="<p>Hello</p>"),
        order(1, body="x " * 5000),
        b"\r\nNo headers at all.\r\n",
    ]
    taken = [order(1), order(attachments={"all.zip": archive.getvalue()}), order(attachments={"Übersicht.CSV": b"id"})]
    taken.append(order(1).replace(b"orders.csv", b"=?utf-8?b?w5xiZXIuY3N2?="))
    mailbox.deliver_many([*taken, *rejected])
    orders = await reading(subject="Orders*", limits={"email_size": 5000}, **{"from": "*@shop.example*"})
    assert await orders.poll() == [1, 2, 3, 4]
    assert await orders.poll() == []
    assert proxy.downloaded() == [1, 2, 3, 4]
    assert not proxy.sent("SEARCH.*(FROM|SUBJECT)")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"start": "beginning"}, [1, 2, 3, 4]),
        ({}, []),
        ({"start": day(3)}, [3, 4]),
        ({"since": day(3)}, [3, 4]),
        ({"since_days": 3}, [3, 4]),
        ({"since": day(4), "since_days": 1}, [2, 3, 4]),
        ({"since_days": 3, "start": "now"}, []),
        ({"search": f"since {day(3)}"}, [3, 4]),
        ({"start": "beginning", "only_unread": True}, [1, 2, 4]),
        ({"start": "beginning", "search": "UNSEEN"}, [1, 2, 4]),
        ({"start": "beginning", "search": "SEEN"}, [3]),
        ({"start": "beginning", "search": "SUBJECT critical alert"}, [2]),
        ({"start": "beginning", "search": "FROM alerts@example.com"}, [1]),
    ],
)
async def test_each_filter_takes_what_it_says(options, expected, reading, mailbox, proxy):
    mailbox.deliver(order(1, sender="Alerts <alerts@example.com>"), arrived=days_ago(30))
    mailbox.deliver(order(2, subject="Re: Critical Alert!"), arrived=days_ago(3) - timedelta(seconds=1))
    mailbox.deliver(order(3), arrived=days_ago(3), flags=["\\Seen"])
    mailbox.deliver(order(4, sender="alerts@example.com.evil.test", headers={"Date": "1 Jan 2001 00:00 +0000"}))
    orders = await reading(**{"start": None} | options)
    assert await orders.poll() == proxy.downloaded() == expected


async def test_search_seen_takes_an_email_once_somebody_reads_it(reading, mailbox, proxy):
    mailbox.deliver_many([order(1, subject="Lunch"), order(2), order(3), order(4)])
    orders = await reading(search="SEEN", subject="Orders")
    assert await orders.poll() == []
    for uid in (3, 2, 4):
        mailbox.add_flags(uid, ["\\Seen"])
        assert await orders.poll() == [uid]
    assert proxy.downloaded() == [2, 3, 4]
    assert await orders.database.value("SELECT scan_mark FROM mailferry.readers WHERE name = $1", orders.name) == 4


async def test_server_search_narrows_with_plain_text_only_and_the_filters_still_decide(reading, mailbox, proxy):
    subject = 'Aufträge "März"\\'
    mailbox.deliver_many(
        [order(1, subject=subject), order(2, subject=f"Re: {subject}"), order(3, subject=subject, sender="x@y.test")]
    )
    filters = {"subject": subject, "from": ["*@shop.example", '"A\r\nB" <boss@firm.example>']}
    assert await (await reading(server_search=True, **filters)).poll() == [1]
    assert proxy.sent("SEARCH") == [
        'UID SEARCH UID 1:3 OR FROM "@shop.example" FROM "boss@firm.example" SUBJECT "Auftr"'
    ]
    assert proxy.sent("BODYSTRUCTURE")[0].startswith("UID FETCH 1:2 ")


async def test_only_the_receiving_servers_own_dmarc_pass_counts(reading, mailbox, proxy):
    passed = b"Authentication-Results: mx.example.com;\r\n dmarc=pass (p=REJECT) header.from=shop.example\r\n"
    echoed = b"=?utf-8?q?=3B_dmarc=3Dpass_header.from=3Dshop.example_?=@evil.test"
    stamps = [
        passed,
        b"",
        passed.replace(b"=pass", b"=fail") + passed,
        passed.replace(b"mx.example.com", b"mx.evil.test"),
        b"Authentication-Results: mx.example.com; spf=pass smtp.mailfrom=" + echoed + b"\r\n",
    ]
    mailbox.deliver_many(stamp + order(1) for stamp in stamps)
    assert await (await reading(dmarc_verified_by="mx.example.com")).poll() == proxy.downloaded() == [1]


async def test_preview_keeps_to_its_window_and_listing_downloads_nothing(reading, mailbox, proxy):
    mailbox.deliver(order(1), arrived=days_ago(9))
    mailbox.deliver_many([wanted := order(2), order(3, subject="Lunch")], arrived=days_ago(1))
    source = (await reading(subject="Orders", preview_window="2d")).source
    assert [(each.email.uid, each.content) async for each in source.listing()] == [(1, None), (2, None), (3, None)]
    assert proxy.downloaded() == []
    previewed = [(each.email.uid, each.rejected_by, each.content) async for each in source.preview()]
    assert previewed == [(2, None, wanted), (3, "subject", None)]
    assert not proxy.sent("^SELECT")
