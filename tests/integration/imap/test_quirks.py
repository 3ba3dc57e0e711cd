"""What real servers do, played by a scripted proxy in front of Dovecot."""

import re
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import pytest

from mailferry.contracts.parcels import decompress
from mailferry.embedded.ports import free_port
from mailferry.errors import Outage
from tests.services import make_email, wait_until
from tests.services.scripted_imap import HANG_UP
from tests.services.site import order

STRUCTURE = rb"BODYSTRUCTURE \(.*"
DOWNLOAD = r"BODY\.PEEK\[\]"


async def originals(orders):
    rows = await orders.database.fetch(
        "SELECT content FROM mailferry.emails JOIN mailferry.originals ON email_id = id WHERE reader = $1 ORDER BY uid",
        orders.name,
    )
    return [decompress(row["content"]) for row in rows]


async def test_polling_changes_nothing_and_never_takes_the_highest_uid_twice(reading, mailbox, proxy):
    mailbox.deliver(order(1))
    orders = await reading()
    assert [await orders.poll(), await orders.poll()] == [[1], []]
    assert proxy.downloaded() == [1]
    assert mailbox.flags() == {1: set()}
    assert not proxy.sent(r"^UID .*\*|^SELECT|^CLOSE|STORE|BODY\[|RFC822[ )]")  # iCloud answers RFC822 with nothing


async def test_uids_may_be_sparse_and_beyond_31_bits(reading, mailbox):
    mailbox.deliver_many(order(n) for n in range(3))
    first = mailbox.renumber(first_uid=4_000_000_000)[1]
    mailbox.expunge(first + 1)
    orders = await reading()
    assert await orders.poll() == [first, first + 2]
    assert await orders.confirm([first], mailbox)
    assert mailbox.flags()[first] == {"\\Seen"}


async def test_text_that_looks_like_protocol_arrives_unaltered(reading, mailbox):
    body = "* 1 EXISTS\n* BYE {5}\n+ go on\nAAAA1 OK done\n)"
    mailbox.deliver(email := make_email(subject="(((5 * 3", body=body, attachments={'5 * 3 (")\\.csv': b"id\n1\n"}))
    orders = await reading(attachment='5 * 3 (")\\.csv', subject="(((5 * 3")
    assert await orders.poll() == [1]
    assert await originals(orders) == [email]


async def test_unsolicited_responses_and_a_uid_after_the_literal_are_understood(reading, mailbox, proxy):
    mailbox.deliver_many(emails := [order(1), order(2)])
    noise = rb"* 1 FETCH (FLAGS (\\Flagged))\r\n* 2 FETCH (UID 2 FLAGS ())\r\n* OK [ALERT] a quota of {5}\r\n"
    proxy.rewrite(rb"^(\* \d+ FETCH \()(UID \d+) (.*)\)\r\n$", noise + rb"\1\3 \2)\r\n" + noise)
    orders = await reading(server={"read_timeout": 5})
    assert await orders.poll() == [1, 2]
    assert await originals(orders) == emails


async def test_capabilities_and_uidnext_are_asked_for_when_not_volunteered(reading, mailbox, proxy):
    proxy.rewrite(rb"\[(CAPABILITY|UIDNEXT) [^\]]*\] ", b"")
    mailbox.create("Done")
    mailbox.deliver(order(1))
    orders = await reading(on_success={"move_to": "Done"})
    assert await orders.poll() == [1]
    await orders.confirm([1], mailbox)
    assert proxy.sent("MOVE") == ['UID MOVE 1 "Done"']


async def test_an_email_expunged_in_mid_poll_is_passed_over(reading, mailbox, proxy):
    mailbox.deliver_many(order(n) for n in range(3))
    proxy.before(DOWNLOAD, lambda: mailbox.expunge(2))
    orders = await reading()
    assert await orders.poll() == [1, 3]
    assert await orders.states() == {1: "open", 3: "open"}


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (rb"^\* 2 FETCH \(UID 2 BODY\[\].*", b""),
        (rb"^(\* 2 FETCH \(UID 2 BODY\[\]).*", rb"\1 NIL)\r\n"),
        (rb"^(\* 2 FETCH \(UID 2 BODY\[\]).*", rb'\1 "")\r\n'),
        (rb"^\* 2 FETCH \(UID 2 FLAGS.*", b""),
        (rb"^(\* 2 FETCH \(UID 2 FLAGS.*\]) \{.*\r\n\r\n", rb'\1 ""'),
    ],
)
async def test_an_ok_with_nothing_in_it_is_a_retry_and_never_no_match(pattern, replacement, reading, mailbox, proxy):
    mailbox.deliver_many(order(n) for n in range(3))
    withholding = proxy.rewrite(pattern, replacement)
    orders = await reading(subject="Orders", only_unread=True)
    assert [await orders.poll(), await orders.poll()] == [[1, 3], []]
    assert (await orders.states())[2] == "waiting"
    withholding.cancel()
    mailbox.add_flags(2, ["\\Seen"])  # it was unread when first seen
    assert await orders.poll() == [2]


async def test_a_waiting_email_that_proves_unwanted_or_leaves_stops_waiting(reading, mailbox, proxy):
    mailbox.deliver_many([order(1, subject="Lunch"), order(2)])
    proxy.answer("^UID FETCH", "TAG NO Some of the requested messages no longer exist.", times=1)
    orders = await reading(subject="Orders")
    await orders.poll()
    assert await orders.states() == {1: "waiting", 2: "waiting"}
    mailbox.expunge(2)
    await orders.poll()
    assert (await orders.states(), proxy.downloaded()) == ({1: "skipped", 2: "skipped"}, [])


async def test_an_email_that_makes_the_server_hang_up_blocks_no_other(reading, mailbox, proxy):
    mailbox.deliver_many(order(n) for n in range(4))
    proxy.answer(rf"^UID FETCH (1|1:\d) .*{DOWNLOAD}", HANG_UP)
    orders = await reading()
    assert await orders.poll() == [2, 3, 4]
    assert (await orders.states())[1] == "waiting"


async def test_a_server_that_hangs_up_on_every_fetch_is_an_outage(reading, mailbox, proxy):
    mailbox.deliver_many([order(1)] * 32)
    proxy.answer("^UID FETCH", HANG_UP)
    orders = await reading()
    with pytest.raises(Outage):
        await orders.poll()
    assert await orders.states() == {}
    assert proxy.connections < 10


async def test_a_uid_that_shows_late_is_still_imported(reading, mailbox, proxy):
    mailbox.deliver_many(order(n) for n in range(3))
    proxy.rewrite(rb"^\* SEARCH 1 2 3", b"* SEARCH 1 3", times=1)
    orders = await reading()
    assert [await orders.poll() for _ in range(3)] == [[1, 3], [2], []]


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (rb'\("attachment" \("filename" "orders.csv"\)\)', b'"attachment; filename=orders.csv"'),
        (STRUCTURE, b"BODYSTRUCTURE NIL)\r\n"),
        (STRUCTURE, b'BODYSTRUCTURE ("text" "plain" NIL NIL NIL "7bit" 9 1))\r\n'),
    ],
)
async def test_a_structure_that_cannot_be_trusted_means_a_download(pattern, replacement, reading, mailbox, proxy):
    mailbox.deliver(order(1))
    rule = proxy.rewrite(pattern, replacement, times=1)
    assert await (await reading()).poll() == [1]
    assert not rule.times


async def test_a_structure_that_the_server_will_not_give_means_a_download(reading, mailbox, proxy):
    mailbox.deliver_many([order(1), order(2, subject="Lunch")])
    proxy.answer("BODYSTRUCTURE", "TAG NO The requested message could not be converted.")
    orders = await reading(subject="Orders")
    assert await orders.poll() + await orders.poll() == [1]
    assert proxy.downloaded() == [1]


async def test_commands_stay_under_8_kb_and_1000_emails(reading, mailbox, proxy):
    mailbox.deliver_many([order(1), order(2, subject="Lunch")] * 501)
    first = mailbox.renumber(first_uid=4_000_000_000)[1]
    orders = await reading(subject="Orders")
    assert await orders.poll() == list(range(first, first + 1002, 2))
    assert await orders.confirm(range(first, first + 4000, 2), mailbox)
    assert max(map(len, proxy.commands)) < 8000
    for command in proxy.sent("^UID (FETCH|STORE)"):
        spans = [list(map(int, span.split(":"))) for span in command.split()[2].split(",")]
        assert sum(span[-1] - span[0] + 1 for span in spans) <= 1000


async def test_yahoos_message_limit_is_kept_however_sparse_the_uids(reading, mailbox, proxy):
    mailbox.deliver_many(order(n) for n in range(5))
    first = mailbox.renumber(first_uid=3_000_000)[1]
    proxy.advertise("MESSAGELIMIT=2")
    proxy.before(r"^UID SEARCH 2:3", lambda: mailbox.expunge(first))
    assert await (await reading()).poll() == list(range(first + 1, first + 5))
    assert [command.split()[2] for command in proxy.sent("^UID SEARCH")][:3] == ["4:5", "2:3", "1:1"]


async def test_authenticated_but_not_connected_is_an_outage_with_advice(reading, mailbox, proxy):
    mailbox.deliver(order(1))
    proxy.answer("^LIST", "TAG BAD User is authenticated but not connected.", times=1)
    orders = await reading()
    with pytest.raises(Outage, match="permission for that mailbox"):
        await orders.poll()
    assert await orders.poll() == [1]


@pytest.mark.parametrize("form", ["file", "email", "no structure"])
async def test_defenders_placeholder_is_waited_out(form, reading, mailbox, proxy):
    placeholder = make_email(attachments={"Safe Attachments Scan In Progress.eml": make_email(subject="Scanning")})
    if form == "email":
        placeholder = re.sub(rb"application/octet-stream\r\nContent-Transfer.*\n", b"message/rfc822\r\n", placeholder)
    if form == "no structure":
        proxy.rewrite(STRUCTURE, b"BODYSTRUCTURE NIL)\r\n")
    mailbox.deliver(placeholder)
    orders = await reading()
    assert (await orders.poll(), await orders.states()) == ([], {1: "waiting"})
    mailbox.expunge(1)
    mailbox.deliver(order(1))
    assert (await orders.poll(), await orders.states()) == ([2], {1: "skipped", 2: "open"})


@pytest.fixture
def pymap(mailbox):
    """An account on a second implementation."""
    account = replace(mailbox, port=free_port())

    def listens():
        with suppress(ConnectionRefusedError), socket.create_connection((account.host, account.port)):
            return True

    command = [sys.executable, "-m", "mailferry.operations.demo.mail_server", str(account.port), account.username]
    with subprocess.Popen(command, env={"DEMO_PASSWORD": account.password}) as server:
        try:
            wait_until(listens)
            with account.client("INBOX") as client:  # just the one, as its logins are slow
                yield account, client
        finally:
            server.terminate()


async def test_pymap_is_read_watched_and_tidied_like_dovecot(reading, watching, pymap):
    account, client = pymap
    orders = await reading(account=account, subject="Orders", on_success={"move_to": "Übrig"}, create_folders=True)
    assert await orders.poll() == []
    woken, _ = watching(orders)
    await woken.wait()
    woken.clear()
    for email in (wanted := order(1), order(2, subject="Lunch")):
        client.append("INBOX", email)
    await woken.wait()
    uidvalidity = client.select_folder("INBOX")[b"UIDVALIDITY"]
    first, second = client.search("ALL")
    assert await orders.poll() == [first]
    assert await originals(orders) == [wanted]
    for _ in range(2):
        assert await orders.source.apply(orders.reader.on_success, uidvalidity, [str(first)])
    client.select_folder("INBOX")
    assert client.search("ALL") == client.search("UNSEEN") == [second]
    client.select_folder("Übrig")
    assert len(client.search("ALL")) == len(client.search("SEEN")) == 1
