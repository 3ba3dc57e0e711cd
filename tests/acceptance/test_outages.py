"""An outage costs time, and nothing else."""

import socket
from contextlib import ExitStack

import psycopg
import pytest
import tomli_w

from tests.services import Proxy, wait_until
from tests.services.queues import Queues
from tests.services.site import ROLES, imap_server, order, reader


def retries(site):
    return site.sql("SELECT coalesce(min(outages), 0) AS least FROM mailferry.emails WHERE reader = 'orders'")


def test_a_dead_destination_changes_nothing_starves_nobody_and_then_gets_every_row_once(site, mailbox, postgres_url):
    mailbox.create("Returns")
    with Proxy.before(postgres_url) as target:
        target.black_hole()
        writer = {"type": "postgres", "table": "orders", "url": target.route(postgres_url)}
        returns = reader(folder="Returns", writers=[{"type": "postgres", "table": "returns"}])
        site.configure(
            readers={"orders": reader(writers=[writer], batch_size=1, max_open_emails=20), "returns": returns}
        )
        mailbox.deliver_many(order(number) for number in range(30))
        site.start("run")
        wait_until(lambda: len(site.states()) == 20)

        mailbox.deliver(order(7), "Returns")
        site.wait_for_ids([7], "returns")
        target.refuse()
        wait_until(lambda: retries(site)[0]["least"] >= 2, 60)

        assert site.states() == ["open"] * 20  # and back-pressure keeps the rest on the server
        assert site.position() == 0
        assert not any(mailbox.flags().values())

        target.restore()
        wait_until(lambda: site.position() == 30, 60)
    assert site.ids() == list(range(30))
    assert all(mailbox.flags().values())


@pytest.mark.parametrize("hanging", ["webhook", "table beside the ledger", "table elsewhere"])
def test_several_hanging_destinations_starve_nobody(site, mailbox, postgres_url, hanging):
    stuck = [f"stuck_{number}" for number in range(6)]
    with ExitStack() as stack:
        silent = stack.enter_context(socket.create_server((Proxy.host, 0), backlog=100))
        hook = {"type": "webhook", "url": f"http://{Proxy.host}:{silent.getsockname()[1]}", "secret": "s"}
        table = {"type": "postgres"}
        if hanging == "table elsewhere":
            table["url"] = stack.enter_context(Proxy.before(postgres_url)).route(postgres_url)
        readers = {"orders": reader(writers=[table | {"table": "orders"}])}
        for name in stuck:
            mailbox.create(name)
            site.sql(f"CREATE TABLE {name} (id text, item text)")
            writer = hook | {"timeout": 300} if hanging == "webhook" else table | {"table": name}
            readers[name] = reader(folder=name, writers=[writer], batch_size=1)
        site.configure(readers={name: options | {"poll_interval": 0.5} for name, options in readers.items()})
        mailbox.deliver(order(1))
        site.start("run")
        site.wait_for_ids([1])

        owner = stack.enter_context(psycopg.connect(postgres_url))
        owner.execute(f"LOCK {', '.join(stuck)}")
        for name in stuck:
            mailbox.deliver_many((order(number) for number in range(30)), name)
        put_off = "SELECT DISTINCT reader FROM mailferry.emails WHERE reader <> 'orders' AND outages > 0"
        wait_until(lambda: len(site.sql(put_off)) == len(stuck))
        mailbox.deliver(order(2))

        site.wait_for_ids([1, 2])
        assert {state for name in stuck for state in site.states(name)} == {"open"}
        assert "lock timeout" not in site.log()  # it did not have to wait for a stuck batch to give up
        owner.rollback()


def test_a_silent_mail_server_keeps_no_other_from_being_acknowledged(site, mailbox, dovecot):
    other = dovecot.mailbox()
    with Proxy(mailbox.port) as proxy:
        servers = {"shop": imap_server(mailbox, port=proxy.port, connect_timeout=2), "other": imap_server(other)}
        readers = {"orders": reader(batch_size=1), "returns": reader(server="other")}
        (site.folder / "mailferry.toml").write_text(tomli_w.dumps({"servers": servers, "readers": readers}))
        mailbox.deliver_many(order(number) for number in range(600))  # more batches than the acknowledger takes at once
        site.start_workers("poller", "parser", "writer")
        site.wait_for_ids(range(600), timeout=120)
        proxy.black_hole()
        site.start_workers("acknowledger")
        other.deliver(order(600))

        wait_until(lambda: site.position("returns") == 1, 60)
        assert site.position() == 0

        proxy.restore()
        wait_until(lambda: site.position() == 600, 90)
    assert site.ids() == list(range(601))


@pytest.mark.parametrize("away", ["ledger", "destination"])
def test_a_drain_gives_up_with_75_when_an_outage_lasts(site, mailbox, postgres_url, away):
    (site.folder / "sitecustomize.py").write_text(
        "import sys\n"
        "if '--until-idle' in sys.orig_argv:\n"
        "    from mailferry.operations import idleness\n"
        "    idleness.PATIENCE /= 20\n"
    )
    mailbox.deliver(order(1))
    with Proxy.before(postgres_url) as postgres:
        postgres.refuse()
        environment = {"PYTHONPATH": str(site.folder)}
        if away == "ledger":
            environment["MAILFERRY_POSTGRES_URL"] = postgres.route(postgres_url)
        site.configure(writers=[{"type": "postgres", "table": "orders", "url": postgres.route(postgres_url)}])

        drain = site.start("run", "--until-idle", environment=environment)
        assert drain.wait(40) == 75

    (verdict,) = (line for line in site.log().splitlines() if "no progress for 3 s" in line)
    assert {"ledger": "the ledger's database", "destination": "the target database"}[away] in verdict
    assert mailbox.flags() == {1: set()}


def test_workers_wait_for_their_services_and_reconnect(site, mailbox, postgres_url, amqp_url):
    with Proxy.before(postgres_url) as postgres, Proxy.before(amqp_url) as broker, Proxy(mailbox.port) as imap:
        site.configure(server=imap_server(mailbox, port=imap.port))
        proxies = (postgres, broker, imap)
        for proxy in proxies:
            proxy.refuse()
        urls = {"MAILFERRY_POSTGRES_URL": postgres.route(postgres_url), "MAILFERRY_AMQP_URL": broker.route(amqp_url)}
        workers = site.start_workers(*reversed(ROLES), environment=urls)
        mailbox.deliver(order(1))
        for proxy, complaint in zip(
            proxies, ("database is unavailable", "broker is unavailable", "cannot reach"), strict=True
        ):
            wait_until(lambda complaint=complaint: complaint in site.log(), 60)
            proxy.restore()
        wait_until(lambda: site.position() == 1, 60)

        for proxy in proxies:
            proxy.cut()
        mailbox.deliver(order(2))
        wait_until(lambda: site.position() == 2, 60)

        assert site.ids() == [1, 2]
        assert [worker.poll() for worker in workers] == [None] * 4
        site.stop()


def test_a_lost_message_is_sent_again_but_a_queued_one_is_not(site, mailbox, amqp_url):
    queues = Queues(amqp_url)
    site.configure()
    mailbox.deliver(order(1))
    site.start_workers("poller")
    wait_until(lambda: site.states() == ["open"])
    wait_until(lambda: queues.depth("mailferry.parser") == 1)

    # Long enough for the rescuer to have sent it again, had it thought it lost.
    watched = "SELECT now() > matched_at + interval '22s' AS long_enough FROM mailferry.emails"
    wait_until(lambda: site.sql(watched)[0]["long_enough"], 60, interval=1)
    (lost,) = queues.take("mailferry.parser")
    assert lost["emails"][0]["dispatch"] == 1

    site.start_workers("parser", "writer", "acknowledger")
    wait_until(lambda: site.position() == 1, 60)
    assert site.ids() == [1]
