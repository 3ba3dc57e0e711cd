"""The position through resets and a change of UIDVALIDITY."""

from datetime import UTC, datetime, timedelta

from tests.services import wait_until
from tests.services.queues import Queues
from tests.services.site import broken_order, order

SEEN = {"\\Seen"}


def test_a_renumbered_folder_loses_nothing_and_repeats_nothing(site, mailbox):
    long_ago = datetime.now(UTC) - timedelta(days=30)
    site.configure(start="now")
    mailbox.deliver(order(100))  # left alone by start = "now", and still unread
    site.drain()
    twin = order(2)
    mailbox.deliver_many([order(1), twin, broken_order()])
    mailbox.deliver(order(3), arrived=long_ago)
    site.drain(expect=1)
    (letter,) = site.dead_letters()

    mailbox.deliver(order(4), flags=SEEN)
    mailbox.deliver(order(5), arrived=long_ago)
    mailbox.deliver(twin)  # the same content under a new UID is a new email
    new = mailbox.renumber(first_uid=50)

    assert "renumbered" in site.drain().stderr
    assert site.ids() == [1, 2, 2, 3, 4, 5]
    assert [(each["id"], each["uid"]) for each in site.dead_letters()] == [(letter["id"], new[4])]
    assert site.position() == new[3]
    assert [uid for uid, flags in mailbox.flags().items() if not flags] == [new[1], new[4]]


def test_an_acknowledgement_from_the_old_numbering_touches_no_other_email(site, mailbox, amqp_url):
    mailbox.create("Done")
    site.configure(subject="Orders*", on_success={"move_to": "Done"})
    mailbox.deliver_many([order(9, subject="Private"), order(1)])
    poller, *_ = site.start_workers("poller", "parser", "writer")
    site.wait_for_ids([1])
    wait_until(lambda: Queues(amqp_url).depth("mailferry.acknowledger") == 1)
    site.stop(poller)
    assert mailbox.renumber() == {1: 2, 2: 3}  # the private email now has the order's old UID

    site.start_workers("acknowledger")
    wait_until(lambda: site.states() == ["acknowledged"])
    assert mailbox.flags() == {2: set(), 3: set()}

    site.start_workers("poller")
    wait_until(lambda: site.position() == 3)
    wait_until(lambda: mailbox.flags() == {2: set()})
    assert list(mailbox.flags("Done").values()) == [SEEN]
    assert site.ids() == [1]


def test_imports_in_flight_at_a_reset_finish_without_moving_the_new_position(site, mailbox):
    site.configure()
    mailbox.deliver_many([order(1), order(2)])
    (poller,) = site.start_workers("poller")
    wait_until(lambda: site.states() == ["open", "open"])
    site.stop(poller)

    site.cli("position", "reset", "orders", "--to", "zero", "--yes")
    site.start_workers("parser", "writer", "acknowledger")
    wait_until(lambda: site.states() == ["acknowledged"] * 2)
    assert (site.ids(), site.position()) == ([1, 2], 0)

    (poller,) = site.start_workers("poller")
    wait_until(lambda: site.position() == 2)
    assert site.ids() == [1, 1, 2, 2]
    site.stop(poller)

    mailbox.deliver(order(3))
    site.cli("position", "reset", "orders", "--to", "now", "--yes")
    mailbox.deliver(order(4))
    site.start_workers("poller")
    wait_until(lambda: site.position() == 4)
    assert site.ids() == [1, 1, 2, 2, 4]
