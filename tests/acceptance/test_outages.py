"""An outage costs time, and nothing else."""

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
