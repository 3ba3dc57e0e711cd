"""Readers that share a folder, when one of them moves an email aside as failed."""

from tests.services import wait_until
from tests.services.site import broken_order, order, reader


def test_moving_a_failed_email_back_doubles_nothing_for_the_reader_that_had_imported_it(site, mailbox):
    mailbox.create("Failed")
    mailbox.deliver(order(10))
    site.sql("CREATE TABLE picky (id int CONSTRAINT small CHECK (id < 10), item text)")
    picky = reader(writers=[{"type": "postgres", "table": "picky"}], on_failure={"move_to": "Failed"})
    site.configure(readers={"orders": reader(), "picky": picky})
    site.start("run")
    wait_until(lambda: site.sql("SELECT 1 FROM mailferry.emails WHERE moved"), 60)
    assert (site.ids(), mailbox.uids()) == ([10], [])

    site.sql("ALTER TABLE picky DROP CONSTRAINT small")
    mailbox.move([1], "INBOX", "Failed")
    wait_until(lambda: site.position("orders") == site.position("picky") == 2, 60)
    assert (site.ids(), site.ids("picky")) == ([10], [10])


def test_an_email_that_one_reader_moved_aside_no_longer_holds_the_others_position(site, mailbox):
    mailbox.create("Failed")
    mailbox.deliver(broken_order())
    site.configure(readers={"orders": reader(), "tidy": reader(on_failure={"move_to": "Failed"})})
    site.start("run")
    wait_until(lambda: site.position("orders") == site.position("tidy") == 1, 60)
    assert (site.states(), mailbox.uids(), mailbox.uids("Failed")) == (["failed"], [], [1])
