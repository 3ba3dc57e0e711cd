"""Workers as pools: leases, secrets, mixed versions, and messages that kill."""

import signal
import textwrap

import pytest

from tests.services import wait_until
from tests.services.queues import Queues
from tests.services.site import imap_server, order, reader


def lease_holder(site):
    rows = site.sql("SELECT pid FROM mailferry.readers JOIN mailferry.workers ON id = lease WHERE alive_until > now()")
    return rows[0]["pid"] if rows else None


def test_a_poller_takes_over_from_a_suspended_one_which_then_does_no_harm(site, mailbox):
    site.configure(server=imap_server(mailbox, password={"env": "SHOP_PASSWORD"}), poll_interval=0.2)
    site.start_workers("parser", "writer")  # these pools do without the mailbox's secret
    assert "SHOP_PASSWORD" in site.cli("worker", "poller", expect=2).stderr
    secret = {"SHOP_PASSWORD": mailbox.password}
    _, first = site.start_workers("acknowledger", "poller", environment=secret)
    mailbox.deliver(order(1))
    wait_until(lambda: site.position() == 1, 60)

    first.send_signal(signal.SIGSTOP)
    (second,) = site.start_workers("poller", environment=secret)
    mailbox.deliver(order(2))
    wait_until(lambda: site.position() == 2)
    assert lease_holder(site) == second.pid

    first.send_signal(signal.SIGCONT)
    mailbox.deliver(order(3))
    wait_until(lambda: site.position() == 3)
    site.stop(second)
    mailbox.deliver(order(4))
    wait_until(lambda: site.position() == 4)
    assert site.ids() == [1, 2, 3, 4]


def test_a_writer_with_an_older_configuration_cannot_call_an_email_written(site, mailbox):
    site.configure(file="old.toml")
    site.configure(writers=[{"type": "postgres", "table": "orders"}, {"type": "postgres", "table": "archive"}])
    mailbox.deliver(order(1))
    site.start_workers("poller", "parser", "acknowledger")
    old = site.start("worker", "writer", "-c", "old.toml")
    wait_until(lambda: "postgres:archive" in site.log(old), 60)
    assert (site.states(), mailbox.flags()) == (["open"], {1: set()})

    site.start_workers("writer")
    site.stop(old)
    wait_until(lambda: site.position() == 1, 60)
    assert site.ids() == site.ids("archive") == [1]


@pytest.mark.parametrize(("module", "step"), [("mime", "parse_email"), ("emails", "extraction_steps")])
def test_an_email_that_crashes_or_hangs_a_parser_fails_alone(site, mailbox, module, step):
    (site.folder / "sitecustomize.py").write_text(
        textwrap.dedent(f"""
            import os, sys, time
            if "mailferry.stages.parser.child" in sys.orig_argv:
                from mailferry.extract import {module} as module
                def step(email, *arguments, real=module.{step}, **options):
                    raw = getattr(email, "raw", email)
                    if b"Subject: crash" in raw: os.abort()
                    if b"Subject: hang" in raw: time.sleep(600)
                    if b"Subject: hog" in raw: bytes(1) * 10**10
                    return real(email, *arguments, **options)
                module.{step} = step
        """)
    )
    site.configure(limits={"parse_time": 3})
    subjects = ["fine", "crash", "fine", "hang", "hog", "fine"]
    mailbox.deliver_many(order(uid, subject=subject) for uid, subject in enumerate(subjects, 1))

    site.drain(expect=1, environment={"PYTHONPATH": str(site.folder)})

    assert site.ids() == [1, 3, 6]
    codes = {letter["uid"]: letter["code"] for letter in site.dead_letters()}
    assert codes == {2: "parser_crashed", 4: "limit_parse_time", 5: "limit_parse_memory"}


def test_parse_time_is_for_all_the_steps_of_one_email_and_for_no_other_email(site, mailbox):
    (site.folder / "sitecustomize.py").write_text(
        textwrap.dedent("""
            import sys, time
            if "mailferry.stages.parser.child" in sys.orig_argv:
                from mailferry.extract import emails, mime
                def slowed(real, mark):
                    def step(email, *arguments):
                        time.sleep(2 * (mark in getattr(email, "raw", email)))
                        return real(email, *arguments)
                    return step
                mime.parse_email = slowed(mime.parse_email, b"slow-split")
                emails.extraction_steps = slowed(emails.extraction_steps, b"slow-read")
        """)
    )
    site.configure(limits={"parse_time": 3.9})
    subjects = ["slow-split", "slow-read", "slow-split slow-read"]
    mailbox.deliver_many(order(uid, subject=subject) for uid, subject in enumerate(subjects, 1))

    site.drain(expect=1, environment={"PYTHONPATH": str(site.folder)})

    assert site.ids() == [1, 2]
    assert [(letter["uid"], letter["code"]) for letter in site.dead_letters()] == [(3, "limit_parse_time")]


def test_a_batch_that_the_broker_gave_up_on_is_split_before_any_email_is_blamed(site, mailbox, amqp_url):
    queues = Queues(amqp_url)
    site.configure()
    mailbox.deliver_many([order(1), order(2), order(3)])
    site.start_workers("poller", "acknowledger")
    wait_until(lambda: len(site.states()) == 3, 60)
    assert len(wait_until(lambda: queues.take("mailferry.parser", reject=True))) == 1
    wait_until(lambda: queues.depth("mailferry.parser") == 3)
    singles = queues.take("mailferry.parser")
    assert [len(batch["emails"]) for batch in singles] == [1, 1, 1]

    queues.publish("mailferry.parser", singles.pop(1))
    wait_until(lambda: queues.take("mailferry.parser", reject=True) is None or site.states()[1] == "failed")
    unknown = {"type": "email.matched", "version": 2, "reader": "orders", "emails": []}
    for batch in (unknown, *singles):
        queues.publish("mailferry.parser", batch)
    site.start_workers("parser", "writer")

    wait_until(lambda: site.states() == ["acknowledged", "failed", "acknowledged"], 60)
    wait_until(lambda: len(site.sql("SELECT FROM mailferry.dead_letters")) == 2)
    assert site.ids() == [1, 3]
    assert [letter["code"] for letter in site.dead_letters()] == ["unexpected_error", "unknown_contract"]


def test_the_email_that_shapes_a_new_table_is_not_shut_out_by_those_that_wait_for_it(site, mailbox, amqp_url):
    queues = Queues(amqp_url)
    mailbox.create("Returns")
    site.configure(readers={"orders": reader(batch_size=1), "returns": reader(folder="Returns")})
    mailbox.deliver_many(order(number) for number in range(4))
    early = site.start_workers("poller", "parser")
    wait_until(lambda: len(site.states()) == 4 and queues.depth("mailferry.writer") == 4, 60)
    site.stop(*early)  # so that nothing is sent again
    for batch in sorted(queues.take("mailferry.writer"), key=lambda batch: -batch["emails"][0]["id"]):
        queues.publish("mailferry.writer", batch)

    site.start_workers("writer")

    wait_until(lambda: 0 in site.ids())
