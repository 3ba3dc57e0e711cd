"""The fixtures do what other tests rely on."""

import poplib
import socket
import ssl
from datetime import UTC, datetime

import aio_pika
import psycopg
import pytest
from imapclient import IMAPClient

from tests.services import Proxy, make_email
from tests.services.dovecot import Dovecot


def test_database_is_empty(postgres_url):
    with psycopg.connect(postgres_url) as database:
        assert database.execute("SELECT count(*) FROM pg_stat_user_tables").fetchone() == (0,)


async def test_virtual_host_carries_a_message(amqp_url):
    async with await aio_pika.connect(amqp_url) as connection:
        channel = await connection.channel()
        queue = await channel.declare_queue("orders", durable=True, arguments={"x-queue-type": "quorum"})
        await channel.default_exchange.publish(aio_pika.Message(b"one"), "orders")
        assert (await queue.get()).body == b"one"


def test_mailbox_delivers_moves_and_expunges(mailbox):
    mailbox.create("Aufträge/2026")
    arrived = datetime(2026, 1, 2, tzinfo=UTC)
    raw = make_email(attachments={"a.csv": b"a\n1\n"}, html="<p>Hello</p>")
    assert mailbox.deliver(raw, flags=["\\Seen"], arrived=arrived) == 1
    assert mailbox.deliver_many([raw] * 3) == [2, 3, 4]
    mailbox.move(2, "Aufträge/2026")
    mailbox.expunge(3)
    assert mailbox.flags() == {1: {"\\Seen"}, 4: set()}
    assert mailbox.uids("Aufträge/2026") == [1]
    with mailbox.client("INBOX") as client:
        stored = client.fetch(1, ["BODY.PEEK[]", "INTERNALDATE"])[1]
    assert (stored[b"BODY[]"], stored[b"INTERNALDATE"].astimezone(UTC)) == (raw, arrived)


@pytest.mark.parametrize("folder", ["INBOX", "Aufträge/2026"])
def test_renumbering_changes_validity_and_uids_and_keeps_flags(mailbox, folder):
    mailbox.create("Aufträge/2026")
    mailbox.deliver(make_email(), folder, flags=["\\Seen"])
    mailbox.deliver(make_email(), folder)
    before = mailbox.uidvalidity(folder)
    with mailbox.client(folder):
        assert mailbox.renumber(folder) == {1: 2, 2: 3}
    assert mailbox.uidvalidity(folder) != before
    assert mailbox.flags(folder) == {2: {"\\Seen"}, 3: set()}
    assert mailbox.deliver(make_email(), folder) == 4


def test_certificate_verifies_for_imap_and_pop3(mailbox):
    mailbox.deliver(make_email())
    context = ssl.create_default_context(cafile=mailbox.ca_file)
    with IMAPClient(mailbox.host, mailbox.tls_port, ssl_context=context) as imap:
        imap.login(mailbox.username, mailbox.password)
        assert imap.select_folder("INBOX")[b"EXISTS"] == 1
    pop3 = poplib.POP3_SSL(mailbox.host, mailbox.pop3_tls_port, context=context)
    pop3.user(mailbox.username)
    pop3.pass_(mailbox.password)
    assert pop3.stat()[0] == 1
    pop3.quit()


def test_own_dovecot_takes_configuration_and_keeps_mail_over_a_restart():
    with Dovecot("imap_capability = IMAP4rev1 IDLE") as server:
        mailbox = server.mailbox()
        mailbox.deliver(make_email())
        server.restart()
        assert mailbox.uids() == [1]
        with mailbox.client() as client:
            assert b"MOVE" not in client.capabilities()


def test_proxy_black_holes_cuts_refuses_and_recovers(mailbox):
    with Proxy(mailbox.port, round_trip=0.01) as proxy:
        proxy.black_hole()
        with socket.create_connection((proxy.host, proxy.port), timeout=0.2) as connection:
            with pytest.raises(TimeoutError):
                connection.recv(4096)
            proxy.restore()
            connection.settimeout(30)
            assert connection.recv(4096).startswith(b"* OK")
            proxy.cut()
            assert connection.recv(4096) == b""
        proxy.refuse()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((proxy.host, proxy.port))
        proxy.restore()
        with IMAPClient(proxy.host, proxy.port, ssl=False) as client:
            assert client.has_capability("IMAP4REV1")
