"""Each way of choosing mail, as a reader of one shared folder, through the command line."""

from datetime import UTC, datetime, timedelta

from tests.services.site import imap_server, order, reader

VERIFIED = {"Authentication-Results": "mx.example.com; dmarc=pass header.from=shop.example"}


def test_each_reader_imports_what_its_settings_choose(site, mailbox):
    old = datetime.now(UTC) - timedelta(days=10)
    mailbox.deliver(order(1, subject="Old"), arrived=old)
    mailbox.deliver(order(2, subject="Critical Alert"), flags=["\\Seen"])
    mailbox.deliver(order(3, sender="alerts@else.example"))
    mailbox.deliver(order(4, headers=VERIFIED))
    cases = {
        "from_now": ({"start": None}, []),
        "unread": ({"only_unread": True}, [1, 3, 4]),
        "days": ({"start": None, "since_days": 5}, [2, 3, 4]),
        "date_wins": ({"start": None, "since": old.date(), "since_days": 5}, [1, 2, 3, 4]),
        "sender": ({"search": "FROM alerts@else.example"}, [3]),
        "subject": ({"search": "SUBJECT critical al"}, [2]),
        "pushed": ({"server_search": True, "from": "*@shop.example", "subject": "Orders*"}, [4]),
        "verified": ({"dmarc_verified_by": "mx.example.com"}, [4]),
    }
    site.configure(
        readers={
            name: reader(writers=[{"type": "postgres", "table": name}], **options)
            for name, (options, _) in cases.items()
        }
    )
    site.drain()
    assert {name: site.ids(name) for name in cases} == {name: ids for name, (_, ids) in cases.items()}


def test_a_setting_that_cannot_work_stops_the_run(site, mailbox):
    pop3 = imap_server(mailbox, protocol="pop3", port=mailbox.pop3_port)
    for server, options, said in [
        (None, {"search": "LARGER 5"}, "expected one of UNSEEN"),
        (pop3, {"on_success": {"move_to": "Done"}}, "on_success.move_to: needs IMAP"),
    ]:
        site.configure(server=server, **options)
        assert said in site.drain(expect=2).stderr
