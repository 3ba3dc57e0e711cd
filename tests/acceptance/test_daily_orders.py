"""The main job: a shop emails a CSV of the day's orders, and each order becomes a row, once."""

import csv

from tests.services import make_email
from tests.services.queues import Queues
from tests.services.site import broken_order, order

ORDERS = (
    b"OrderId,OrderType,Currency,CustomerName,Company,Email,City,Country,Postcode,OrderDate,SalesTotal\r\n"
    b"W-1001,Web,USD,Customer One,Soap Inc,one@soap.example,Fairbanks,USA,09160,2016-03-11,282.00\r\n"
    b"W-1002,Web,GBP,Customer Two,F3,two@f3.example,London,United Kingdom,E3 4RR,2016-03-11,1532.60\r\n"
    b"W-1003,Web,GBP,Customer Three,Studio,three@studio.example,London,United Kingdom,W15 7UU,2016-03-12,1935.00\r\n"
)
SEEN = {"\\Seen"}


def test_the_first_run_establishes_the_position_and_the_second_imports_only_the_new_email(site, mailbox):
    def deliver(subject):
        sender = "Web Orders <orders@shop.example>"
        return mailbox.deliver(make_email(sender=sender, subject=subject, attachments={"orders.csv": ORDERS}), "Orders")

    mailbox.create("Orders")
    mailbox.create("Processed")
    site.configure(
        **{"from": "*@shop.example*"},
        folder="orders",
        subject="Orders*",
        start=None,
        on_success={"mark_read": True, "move_to": "Processed"},
        writers=[{"type": "postgres", "table": "orders"}, {"type": "csv", "path": "orders-out.csv"}],
    )
    first = deliver("Orders - 13 September 2026")

    said = site.drain().stderr
    assert "1 existing email" in said
    assert "position reset orders --to zero" in said
    assert site.status()["position"] == first
    assert site.sql("SELECT * FROM orders") == []
    assert not (site.folder / "orders-out.csv").exists()
    assert mailbox.flags("Orders") == {first: set()}

    second = deliver("Orders - 13 September 2026, second batch")
    site.drain()

    eml = {
        "EML.Uidl": str(second),
        "EML.ReadState": f"orders:{mailbox.uidvalidity('Orders')}:{second}",
        "EML.FromAddress": '"Web Orders" <orders@shop.example>',
        "EML.ToAddresses": "intake@example.com",
        "EML.CCAdresses": "",
        "EML.Subject": "Orders - 13 September 2026, second batch",
        "EML.Attachment": "orders.csv",
    }
    expected = [row | eml for row in csv.DictReader(ORDERS.decode().splitlines())]
    rows = site.sql('SELECT * FROM orders ORDER BY "OrderId"')
    assert [list(row.items()) for row in rows] == [list(row.items()) for row in expected]
    quoted = [",".join('"' + cell.replace('"', '""') + '"' for cell in row.values()) for row in expected]
    assert (site.folder / "orders-out.csv").read_text("utf-8-sig").splitlines() == [",".join(expected[0]), *quoted]
    assert mailbox.flags("Orders") == {first: set()}
    assert list(mailbox.flags("Processed").values()) == [SEEN]
    assert {"position": second, "open": 0, "acknowledged": 1, "failed": 0}.items() <= site.status().items()


def test_a_bad_email_fails_alone_and_holds_the_position_until_it_is_dealt_with(site, mailbox, amqp_url):
    queues = Queues(amqp_url)
    queues.listen("outcomes", "mailferry.events")
    site.sql("CREATE TABLE orders (id integer CONSTRAINT sane CHECK (id < 900), item text)")
    site.configure()
    mailbox.deliver(order(1), flags=SEEN)  # a person opened it first
    mailbox.deliver_many([order(2, 999), broken_order(), order(3)])

    site.drain(expect=1)

    assert site.ids() == [1, 3]
    assert mailbox.flags() == {1: SEEN, 2: set(), 3: set(), 4: SEEN}
    assert {"position": 1, "open": 0, "acknowledged": 2, "failed": 2}.items() <= site.status().items()
    refused, broken = sorted(site.dead_letters(), key=lambda letter: letter["uid"])
    assert (refused["uid"], refused["stage"], broken["uid"], broken["stage"]) == (2, "writer", 3, "parser")
    assert "sane" in refused["reason"]
    assert "orders.csv" in broken["reason"]
    outcomes = {(email["uidl"], event["type"]) for event in queues.take("outcomes") for email in event["emails"]}
    assert outcomes == {
        ("1", "email.acknowledged"),
        ("2", "email.failed"),
        ("3", "email.failed"),
        ("4", "email.acknowledged"),
    }

    site.sql("ALTER TABLE orders DROP CONSTRAINT sane")
    site.cli("dead-letters", "replay", refused["id"])
    site.cli("dead-letters", "discard", broken["id"])
    site.drain()

    assert site.ids() == [1, 2, 3, 999]
    assert mailbox.flags() == {1: SEEN, 2: SEEN, 3: set(), 4: SEEN}
    assert {"position": 4, "open": 0, "failed": 0}.items() <= site.status().items()


def test_a_file_sent_twice_is_imported_once_if_the_reader_asks(site, mailbox):
    site.configure(skip_resent_within="1d")
    mailbox.deliver_many([order(1), order(1, subject="Orders again"), order(2)])
    site.drain()
    assert site.ids() == [1, 2]
    assert site.states() == ["acknowledged", "skipped", "acknowledged"]
    assert site.position() == 3
