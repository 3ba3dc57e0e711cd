import asyncio
from datetime import UTC, datetime

import pytest

from mailferry.config.readers import OnSuccess
from mailferry.errors import ConfigError, Outage
from mailferry.sources.allowance import BudgetSpent, Throttled
from mailferry.sources.intake import arrival_time
from tests.integration.sources.feeds import pop3_server
from tests.integration.sources.polling import column
from tests.integration.sources.scripted_pop3 import ScriptedPop3
from tests.services.oauth import token_server
from tests.services.site import order

DELETE = OnSuccess(delete=True)
OURS = {"from": "*@shop.example"}


@pytest.fixture
async def scripted():
    async with ScriptedPop3() as server:
        server.mail = [(uidl, order(number, subject=uidl)) for number, uidl in enumerate("abc")]
        yield server


@pytest.mark.parametrize("security", ["tls", "starttls"])
async def test_mail_arrives_byte_for_byte_over_verified_tls(polling, mailbox, security):
    emails = [b"Subject: dots\r\n\r\n.\r\n..\r\n.x\r\n" + b"y" * 3_000_000 + b"\r\n.\r\n", order(1)]
    mailbox.deliver_many(emails)
    port = mailbox.pop3_tls_port if security == "tls" else mailbox.pop3_port
    polling.open(pop3_server(mailbox, security=security, port=port))
    with pytest.raises(ConfigError, match="certificate"):
        await polling.poll()
    polling.open(pop3_server(mailbox, security=security, port=port, ca_file=str(mailbox.ca_file)))
    assert column(await polling.poll(), "content") == emails
    assert list(mailbox.flags().values()) == [set(), set()]


async def test_mistakes_in_the_login_are_named(polling, mailbox, scripted):
    scripted.answers["STLS"] = b"+OK\r\n+OK injected"
    for server, message in [
        (pop3_server(mailbox, password="not-the-password"), "login was refused"),
        (pop3_server(mailbox, password="x\r\nDELE 1"), "line break"),
        (pop3_server(mailbox, port=mailbox.port), "does not speak POP3"),
        (scripted.server | {"security": "starttls"}, "does not offer STARTTLS"),
    ]:
        with pytest.raises(ConfigError, match=message) as caught:
            await polling.open(server).check(lambda _: None)
        assert "not-the-password" not in str(caught.value)
    assert not scripted.heard["PASS"]


async def test_xoauth2_logs_in_and_a_refused_token_is_named(polling):
    with token_server() as tokens:
        mailbox = tokens.mailbox()
        mailbox.deliver(email := order(1))
        server = pop3_server(mailbox, security="starttls", ca_file=str(mailbox.ca_file))
        server |= tokens.options("microsoft secret")
        del server["password"]
        polling.open(server)
        assert column(await polling.poll(), "content") == [email]
        tokens.roles = []
        polling.open(server)
        with pytest.raises(ConfigError, match="consent was revoked"):
            await polling.poll()


async def test_rejected_mail_costs_one_header_until_the_filters_change(polling, scripted):
    polling.open(scripted.server, subject="b")
    await polling.poll()
    assert column(await polling.poll(), "state") == ["skipped", "open", "skipped"]
    assert (scripted.heard["TOP"], scripted.heard["RETR"]) == (3 + 1, 1)  # a poll also looks at the last old email
    polling.open(scripted.server)
    assert {row["uidl"]: row["state"] for row in await polling.poll()} == dict.fromkeys("abc", "open")
    assert (scripted.heard["TOP"], scripted.heard["RETR"]) == (3 + 2, 3)


@pytest.mark.parametrize("knows_capa", [True, False])
async def test_filters_work_without_top(polling, scripted, knows_capa):
    scripted.capabilities = ["UIDL"]
    scripted.answers = {"TOP": b"-ERR what?"} | ({} if knows_capa else {"CAPA": b"-ERR what?"})
    source = polling.open(scripted.server, subject="b")
    assert [each.rejected_by async for each in source.listing()] == ["subject", None, "subject"]
    assert [(row["state"], bool(row["content"])) for row in await polling.poll()] == [
        ("skipped", False), ("open", True), ("skipped", False)
    ]  # fmt: skip


async def test_a_server_without_uidl_is_refused(polling, scripted):
    scripted.capabilities, scripted.answers = ["TOP"], {"UIDL": b"-ERR what?"}
    polling.open(scripted.server)
    with pytest.raises(ConfigError, match="new mail cannot be told from old"):
        await polling.poll()


async def test_emails_sharing_a_uidl_are_each_imported_once_and_never_deleted(polling, scripted):
    first, second, third = order(1), order(2), order(3)
    scripted.mail = [("same", first)]
    source = polling.open(scripted.server, **OURS)
    await polling.poll()
    scripted.mail += [("same", second), ("same", second)]
    rows = await polling.poll()
    assert column(rows, "content") == [first, second]
    downloads = scripted.heard["RETR"]
    await polling.poll()
    assert scripted.heard["RETR"] == downloads
    with pytest.raises(ConfigError, match="Nothing was deleted"):
        await source.apply(DELETE, None, ["same"])
    await polling.open(scripted.server, acknowledges=True, **OURS).apply(DELETE, None, column(rows, "uidl"))
    assert len(scripted.mail) == 3
    scripted.mail = [("same", second), ("same", third)]
    assert column(await polling.poll(), "content") == [first, second, third]


@pytest.mark.parametrize("has_top", [True, False])
async def test_a_new_email_under_a_deleted_ones_uidl_is_imported_and_not_deleted_in_its_place(
    polling, scripted, has_top
):
    scripted.capabilities = ["UIDL", "TOP"] if has_top else ["UIDL"]
    polling.open(scripted.server, **OURS)
    acknowledger = polling.open(scripted.server, acknowledges=True, **OURS)
    await polling.poll()
    for round_ in (1, 2):
        stored = column(await polling.rows(), "uidl")[-2:]
        await acknowledger.apply(DELETE, None, stored)
        assert len(scripted.mail) == 1
        newcomers = [order(number, body="x" * 50 * round_) for number in (8, 9)]
        scripted.mail += zip("bc", newcomers, strict=True)
        await acknowledger.apply(DELETE, None, stored)  # as after a crash between QUIT and the ledger's commit
        assert len(scripted.mail) == 3
        assert column(await polling.poll(), "content")[1 + 2 * round_ :] == newcomers
        downloads = scripted.heard["RETR"]
        await polling.poll()
        assert scripted.heard["RETR"] == downloads
    polling.open(scripted.server, **OURS)
    assert len(await polling.poll()) == 7


async def test_a_withheld_email_under_a_reused_uidl_is_not_forgotten(polling, scripted):
    polling.open(scripted.server)
    await polling.poll()
    scripted.mail = [("a", withheld := order(8)), ("d", order(9))]
    scripted.answers["RETR 1"] = b"-ERR cannot open it"
    await polling.poll()
    scripted.answers.clear()
    assert column(await polling.poll(), "content")[4:] == [withheld]


async def test_an_old_email_is_recognised_despite_a_wrong_clock_and_added_headers(polling, scripted):
    scripted.mail[2] = "c", b"Received: by pop; 1 Jan 2999 00:00 +0000\r\n" + order(2)
    polling.open(scripted.server)
    await polling.poll()
    scripted.mail = [(uidl, b"Status: RO\r\n" + content) for uidl, content in scripted.mail]
    assert (len(await polling.poll()), scripted.heard["RETR"]) == (3, 3)
    await polling.source.apply(DELETE, None, ["c"])
    assert len(scripted.mail) == 2


@pytest.mark.parametrize("answer", [b"-ERR cannot open it", b""], ids=["refuses", "hangs up"])
async def test_an_email_that_is_withheld_waits_and_holds_up_no_other(polling, scripted, answer):
    scripted.capabilities.append("PIPELINING")
    scripted.answers["RETR 1"] = answer
    polling.open(scripted.server)
    assert column(await polling.poll(), "state") == ["waiting", "open", "open"]
    scripted.answers.clear()
    assert column(await polling.poll(), "content") == [content for _, content in scripted.mail]


async def test_deletion_counts_only_once_quit_succeeds(polling, scripted):
    source = polling.open(scripted.server)
    await polling.poll()
    for answer in (b"-ERR some deleted messages not removed", b""):
        scripted.answers["QUIT"] = answer
        with pytest.raises(Outage):
            await source.apply(DELETE, None, ["b"])
    scripted.answers.clear()
    scripted.mail.pop(0)  # which changes every number
    for _ in range(2):
        assert await source.apply(DELETE, None, ["b"])
        assert [uidl for uidl, _ in scripted.mail] == ["c"]


async def test_a_poller_waiting_for_room_lets_the_acknowledger_into_a_locked_maildrop(polling, scripted):
    options = {"max_open_emails": 1, "on_success": {"delete": True}}
    polling.open(scripted.server, **options)
    acknowledger = polling.open(scripted.server, acknowledges=True, **options)
    async with asyncio.timeout(30):
        poll = asyncio.create_task(polling.poll())
        while scripted.mail:
            if opened := [row["uidl"] for row in await polling.rows() if row["state"] == "open"]:
                assert len(opened) == 1
                await acknowledger.apply(DELETE, None, opened)
                await polling.settle_all()
            await asyncio.sleep(0.01)
        assert column(await poll, "subject") == ["a", "b", "c"]


async def test_an_email_over_the_limit_fails_whatever_size_is_claimed(polling, scripted):
    big = order(1, body="x" * 70 + "\n" * 600_000)
    scripted.mail = [("honest", big), ("understated", big), ("small", order(2))]
    scripted.answers["LIST"] = b"+OK\r\n1 %d\r\n2 10\r\n3 10\r\n." % len(big)
    polling.open(scripted.server, limits={"email_size": 10_000})
    rows = await polling.poll()
    assert column(rows, "code") == ["limit_email_size", "limit_email_size", None]
    assert column(rows, "subject") == ["Orders"] * 3
    assert "RETR 1" not in scripted.lines


async def test_daily_bytes_and_throttling_pause_the_account(polling, scripted):
    polling.open(scripted.server | {"daily_bytes": 2 * len(scripted.mail[0][1]) + 100})
    with pytest.raises(BudgetSpent):
        await polling.poll()
    assert column(await polling.rows(), "state") == ["open", "open"]
    scripted.answers["RETR"] = b"-ERR Request is throttled. Suggested Backoff Time: 90000 milliseconds"
    polling.open(scripted.server)
    logins = scripted.heard["PASS"]
    for _ in range(2):
        with pytest.raises(Throttled):
            await polling.poll()
    assert scripted.heard["PASS"] == logins + 1


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (
            "Date: 1 Jan 2020 00:00 Z\nReceived: by b;\n 3 Jan 2020 01:00 +0100\nReceived: by a; 2 Jan 2020 00:00 Z",
            3,
        ),
        ("Received: by b; soon\nDate: Sat, 4 Jan 2020 00:00:00 -0000", 4),
        ("Date: 31 Dec 9999 23:59 -2300", 9),
        ("Subject: none\n\nDate: 1 Jan 2020 00:00 +0000", 9),
    ],
)
def test_arrival_is_the_last_servers_stamp_before_the_senders_date(header, expected):
    otherwise = datetime(2020, 1, 9, tzinfo=UTC)
    assert arrival_time(f"{header}\n\n".encode(), otherwise) == datetime(2020, 1, expected, tzinfo=UTC)


def test_arrival_is_never_in_the_future():
    assert arrival_time(b"Date: 1 Jan 2999 00:00 +0000\r\n\r\n") <= datetime.now(UTC)
