"""IDLE, the connection budget, throttling, time-outs and the daily bytes."""

import asyncio
import math
import threading
import time
from types import SimpleNamespace

import pytest

from mailferry.errors import ConfigError, Outage
from mailferry.sources import allowance
from mailferry.sources.allowance import BudgetSpent, Throttled
from mailferry.sources.imap import scanning
from mailferry.sources.imap.connection import ImapConnection
from mailferry.store import readers
from mailferry.store.readers import Start
from tests.services import wait_until
from tests.services.scripted_imap import HANG_UP
from tests.services.site import order

BACK_OFF = "Request is throttled. Suggested Backoff Time: 299000 milliseconds"


async def until(condition):
    await asyncio.to_thread(wait_until, condition, 30, 0.01)


async def test_idle_wakes_the_poller_for_new_mail(reading, watching, mailbox):
    woken, _ = watching(await reading())
    await asyncio.wait_for(woken.wait(), 30)  # for mail that came before IDLE began
    woken.clear()
    mailbox.deliver(order(1))
    await asyncio.wait_for(woken.wait(), 30)


async def test_idle_is_renewed_and_a_deaf_one_is_found_out(reading, watching, proxy):
    _, task = watching(await reading(server={"idle_renewal": 0.05, "read_timeout": 1}))
    await until(lambda: len(proxy.sent("^IDLE")) >= 3)
    assert proxy.connections == 1
    proxy.answer("^DONE")
    with pytest.raises(Outage, match="no answer in time during IDLE"):
        await task


@pytest.fixture
async def resting(reading, watching, mailbox, proxy):
    """A reader whose IDLE rests, as its poll of a backlog waits for room. `finish` lets the poll end."""
    mailbox.deliver_many(order(number) for number in range(1001))
    orders = await reading(max_open_emails=1000)
    woken, watch = watching(orders)
    await asyncio.wait_for(woken.wait(), 30)
    polling = asyncio.create_task(orders.poll())
    await until(lambda: proxy.sent("^DONE"))
    while len(await orders.states()) < 1000:
        await asyncio.sleep(0.05)
    woken.clear()

    async def finish():
        assert len(proxy.sent("^IDLE")) == 1
        settle = "UPDATE mailferry.emails SET state = 'acknowledged' WHERE reader = $1"
        await orders.database.execute(settle, orders.name)
        assert len(await polling) == 1001

    return SimpleNamespace(orders=orders, woken=woken, watch=watch, finish=finish)


async def test_idle_rests_through_a_backlog_and_then_reports_what_came_meanwhile(resting, mailbox):
    mailbox.deliver(order(1001))
    await resting.finish()
    await asyncio.wait_for(resting.woken.wait(), 30)
    assert await resting.orders.poll() == [1002]


@pytest.mark.parametrize(
    ("said", "instead"),
    [(rb"1001 EXISTS", b"1002 EXISTS"), (rb"UIDVALIDITY \d+", b"UIDVALIDITY 7")],
    ids=["a lower UID appeared", "renumbered"],
)
async def test_idle_reports_a_change_during_its_rest_that_brought_no_higher_uid(said, instead, resting, proxy):
    proxy.before("^EXAMINE", lambda: proxy.rewrite(said, instead))
    await resting.finish()
    await asyncio.wait_for(resting.woken.wait(), 30)


async def test_idle_reconnects_quietly_if_its_connection_was_dropped_while_it_rested(resting, proxy):
    proxy.cut()
    await asyncio.sleep(0.2)  # for the client to notice
    await resting.finish()
    await asyncio.wait_for(resting.woken.wait(), 30)
    assert not resting.watch.done()


@pytest.mark.parametrize(("nearby", "parallel"), [(math.inf, False), (0, True)])
async def test_a_backlog_is_fetched_in_parallel_only_from_far_away(nearby, parallel, reading, mailbox, monkeypatch):
    monkeypatch.setattr(scanning, "_NEARBY", nearby)
    monkeypatch.setattr(scanning, "_WELL_FED", 0)
    mailbox.deliver_many(order(number) for number in range(12))
    orders, fetch, fetching, most = await reading(batch_size=1), ImapConnection.fetch, set(), 0

    async def slow_fetch(connection, *arguments):
        nonlocal most
        fetching.add(connection)
        most = max(most, len(fetching))
        await asyncio.sleep(0.2 if most == 1 else 0)  # for another to join in
        answers = await fetch(connection, *arguments)
        fetching.remove(connection)
        return answers

    monkeypatch.setattr(ImapConnection, "fetch", slow_fetch)

    assert await orders.poll() == list(range(1, 13))
    assert (most > 1) == parallel


async def test_a_backlog_that_fails_is_not_polled_again_by_the_return_of_idle(reading, watching, mailbox, proxy):
    mailbox.deliver_many(order(number) for number in range(1001))
    orders = await reading(server={"daily_bytes": 10_000})
    woken, _ = watching(orders)
    await asyncio.wait_for(woken.wait(), 30)
    woken.clear()
    with pytest.raises(BudgetSpent):
        await orders.poll()
    await until(lambda: len(proxy.sent("^IDLE")) == 2)
    await asyncio.sleep(0.2)  # for the server's answer
    assert not woken.is_set()


async def test_a_connection_dropped_during_idle_is_noticed(reading, watching, proxy):
    proxy.answer("^IDLE", "+ idling", HANG_UP)
    with pytest.raises(Outage, match="closed the connection"):
        await watching(await reading())[1]


async def test_a_server_without_idle_is_only_polled(reading, watching, mailbox, proxy):
    proxy.hide("IDLE")
    orders = await reading()
    await watching(orders)[1]
    mailbox.deliver(order(1))
    assert await orders.poll() == [1]
    assert not proxy.sent("^IDLE")


@pytest.mark.parametrize("budget", [2, 3, 5])
async def test_readers_and_roles_share_one_connection_budget_and_none_starves(
    budget, reading, watching, mailbox, proxy
):
    mailbox.deliver_many(order(n) for n in range(4))
    options = {"server": {"max_connections": budget}, "batch_size": 1}
    workers = [await reading(**options) for _ in range(2)]
    pollers = [*workers, *[await reading(beside=worker, **options) for worker in workers]]
    pollers.append(await reading(beside=workers[0], server={"max_connections": budget, "read_timeout": 31}))
    acknowledgers = [await reading(role="acknowledger", **options) for _ in range(2)]
    for each in pollers:
        watching(each)
    await until(lambda: len(proxy.sent("^IDLE")) >= budget - 1 - budget // 2)
    done = await asyncio.gather(
        *(each.poll() for each in pollers), *(each.confirm([1], mailbox) for each in acknowledgers)
    )
    assert done == [[1, 2, 3, 4]] * 5 + [True] * 2
    assert proxy.most_logged_in <= budget


async def test_polls_reuse_their_connection(reading, mailbox, proxy):
    orders = await reading()
    for uid in (1, 2, 3):
        mailbox.deliver(order(uid))
        assert await orders.poll() == [uid]
    assert proxy.connections == 1


@pytest.mark.parametrize(
    ("command", "answer"),
    [
        ("^LOGIN", [f"TAG NO {BACK_OFF}"]),
        ("^UID SEARCH", [f"TAG BAD {BACK_OFF}"]),
        (r"BODY\.PEEK\[\]", [f"TAG NO {BACK_OFF}"]),
        (r"BODY\.PEEK\[\]", [f"* BYE {BACK_OFF}", HANG_UP]),
        (r"BODY\.PEEK\[\]", ["* BYE [OVERQUOTA] Account exceeded command or bandwidth limits.", HANG_UP]),
    ],
)
async def test_a_throttle_hint_pauses_every_worker_and_blames_no_email(command, answer, reading, mailbox, proxy):
    mailbox.deliver(order(1))
    proxy.answer(command, *answer, times=1)
    orders, acknowledger = await reading(), await reading(role="acknowledger")
    with pytest.raises(Throttled) as raised:
        await orders.poll()
    assert raised.value.retry_after in (299, 300)
    connections = proxy.connections
    with pytest.raises(Throttled):
        await acknowledger.confirm([1], mailbox)
    assert (proxy.connections, await orders.states()) == (connections, {})
    await orders.database.execute("UPDATE mailferry.accounts SET paused_until = now()")
    assert await orders.poll() == [1]


async def test_a_server_that_never_greets_times_out(reading, proxy):
    proxy.rewrite(rb"^\* OK.*", b"")
    with pytest.raises(Outage, match="no answer in time"):
        await (await reading(server={"connect_timeout": 0.1})).poll()


@pytest.mark.parametrize("command", ["UID STORE", "UID MOVE"])
@pytest.mark.parametrize("answer", [[], [HANG_UP]])
async def test_silence_or_a_dropped_socket_fails_the_command_and_the_next_try_works(
    command, answer, reading, mailbox, proxy
):
    mailbox.create("Done")
    mailbox.deliver(order(1))
    proxy.answer(command, *answer, times=1)
    with pytest.raises(Outage, match=command):
        hasty = await reading(server={"read_timeout": 30 if answer else 1}, on_success={"move_to": "Done"})
        await hasty.confirm([1], mailbox)
    assert await hasty.confirm([1], mailbox)
    assert mailbox.flags("Done") == {1: {"\\Seen"}}


@pytest.mark.parametrize(
    "script",
    [
        lambda proxy: proxy.answer("^LOGIN", "TAG NO [UNAVAILABLE] Maximum number of connections exceeded", times=1),
        lambda proxy: proxy.answer("^LOGIN", "TAG NO [ALERT] Too many simultaneous connections. (Failure)", times=1),
        lambda proxy: proxy.rewrite(rb"^\* OK.*", b"* BYE Too many connections\r\n", times=1),
    ],
)
async def test_a_full_server_is_an_outage_and_not_a_wrong_password(script, reading, proxy):
    script(proxy)
    orders = await reading()
    with pytest.raises(Outage, match="connections"):
        await orders.poll()
    assert await orders.poll() == []


async def test_daily_bytes_stop_downloads_until_the_next_day(reading, mailbox, proxy):
    email = order(1)
    mailbox.deliver_many([email] * 4)
    server = {"daily_bytes": int(2.5 * len(email))}
    orders = await reading(server=server)
    for each in (orders, await reading(server=server)):
        with pytest.raises(BudgetSpent, match="midnight"):
            await each.poll()
    assert (proxy.downloaded(), await orders.states()) == ([1, 2], {1: "open", 2: "open"})
    await orders.database.execute("UPDATE mailferry.accounts SET day = day - 1")
    assert await orders.poll() == [3, 4]


async def test_daily_bytes_count_what_was_handed_over(reading, mailbox, proxy):
    mailbox.deliver(email := order(1))
    proxy.rewrite(rb"RFC822.SIZE \d+", b"RFC822.SIZE 9000")
    proxy.answer(r"BODY\.PEEK\[\]", "TAG OK done", times=2)
    orders = await reading(server={"daily_bytes": 10_000})
    assert [await orders.poll() for _ in range(3)] == [[], [], [1]]
    spent = "SELECT bytes_today FROM mailferry.accounts WHERE name LIKE $1 || '@%'"
    assert await orders.database.value(spent, mailbox.username) == len(email)


async def test_pollers_wait_while_the_acknowledger_opens_the_folder_after_a_burst(reading, mailbox, proxy, monkeypatch):
    monkeypatch.setattr(allowance, "_LONGEST_HUSH", 600)
    uids = mailbox.deliver_many(order(number) for number in range(200))
    orders, acknowledger = await reading(), await reading(role="acknowledger")
    may_open = threading.Event()
    proxy.before("^SELECT", lambda: may_open.wait(30))
    confirming = asyncio.create_task(acknowledger.confirm(uids, mailbox))
    await until(lambda: proxy.sent("^SELECT"))
    polling = asyncio.create_task(orders.poll())
    await asyncio.sleep(0.5)
    asked_meanwhile = proxy.sent("^EXAMINE")
    may_open.set()

    assert await confirming
    assert await asyncio.wait_for(polling, 60) == uids
    assert not asked_meanwhile


async def test_pollers_do_not_wait_for_an_acknowledger_that_failed_to_open_the_folder(
    reading, mailbox, proxy, monkeypatch
):
    monkeypatch.setattr(allowance, "_LONGEST_HUSH", 600)
    uids = mailbox.deliver_many(order(number) for number in range(200))
    orders, acknowledger = await reading(), await reading(role="acknowledger")
    proxy.rewrite(rb"\[READ-WRITE\]", b"[READ-ONLY]")
    with pytest.raises(ConfigError, match="read-only"):
        await acknowledger.confirm(uids, mailbox)
    assert await asyncio.wait_for(orders.poll(), 30) == uids


async def announce(emails, orders, watching, mailbox):
    """Has IDLE tell of them all at once."""
    woken, _ = watching(orders)
    await asyncio.wait_for(woken.wait(), 30)
    woken.clear()
    mailbox.create("Staging")
    mailbox.deliver_many((order(number) for number in range(emails)), "Staging")
    with mailbox.client("Staging") as client:
        client.copy("1:*", "INBOX")
    await asyncio.wait_for(woken.wait(), 30)


@pytest.mark.parametrize(("emails", "opened"), [(1000, 1), (1001, 3)])
async def test_further_connections_open_before_the_search_if_idle_announced_a_backlog(
    emails, opened, reading, watching, mailbox, proxy
):
    orders = await reading()
    await orders.poll()
    await announce(emails, orders, watching, mailbox)
    may_search = threading.Event()
    proxy.before("^UID SEARCH", lambda: may_search.wait(30))
    polling = asyncio.create_task(orders.poll())
    await until(lambda: proxy.sent("^UID SEARCH") and proxy.connections >= 1 + opened)
    before_the_search = proxy.connections
    may_search.set()

    assert len(await polling) == emails
    assert before_the_search == 1 + opened  # and one for IDLE


def refuse_logins(proxy):
    proxy.before("^LOGIN", lambda: time.sleep(0.2), times=3)  # for others to join in
    proxy.answer("^LOGIN", "TAG NO [AUTHENTICATIONFAILED] Authentication failed.")


async def test_an_announced_backlog_does_not_multiply_the_tries_of_a_changed_password(
    reading, watching, mailbox, proxy
):
    orders = await reading()
    await announce(1001, orders, watching, mailbox)
    refuse_logins(proxy)
    await readers.reset(orders.database, orders.name, orders.configuration.mailbox(orders.name), Start(1, 0))
    with pytest.raises(ConfigError):
        await orders.poll()
    assert len(proxy.sent("^LOGIN")) == 2  # IDLE's, and the poll's


async def test_a_dropped_spare_connection_does_not_vouch_for_the_password(reading, watching, mailbox, proxy):
    orders = await reading()
    await orders.poll()
    proxy.cut()
    await announce(1001, orders, watching, mailbox)
    refuse_logins(proxy)
    with pytest.raises(ConfigError):
        await orders.poll()
    assert len(proxy.sent("^LOGIN")) == 3  # the first poll's, IDLE's, and this poll's


async def test_connections_opened_for_a_backlog_that_needed_none_are_kept(reading, watching, mailbox, proxy):
    orders = await reading(subject="nothing like it", server_search=True)
    await orders.poll()
    await announce(1001, orders, watching, mailbox)
    proxy.before("^LOGIN", lambda: time.sleep(1), times=2)  # so that they outlast the poll

    assert [await orders.poll(), await orders.poll()] == [[], []]
    assert proxy.connections == 4
