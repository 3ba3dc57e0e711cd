"""The ledger stays quick, and no bigger than it must be."""

from collections import Counter

import pytest

from tests.services import wait_until
from tests.services.postgres import EMAIL_ROWS_READ
from tests.services.site import broken_order, order


def rows_read(site):
    """A session reports its counts when it ends."""
    others = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    wait_until(lambda: not site.sql(others), 60)
    return Counter(site.sql(EMAIL_ROWS_READ)[0])


def fill_ledger(site, mailbox, rows, *, analysed=True):
    """With imports that are done, below the UID of the folder's one email."""
    mailbox.deliver(order(0))
    mailbox.renumber(first_uid=rows + 1)
    site.drain()
    site.sql("ALTER TABLE mailferry.emails SET (autovacuum_enabled = false)")
    site.sql(f"""
        INSERT INTO mailferry.emails (
            import_id, reader, epoch, mailbox, uidvalidity, uid, uidl, state, writers, size, sha256, sender, subject,
            message_id, arrived_at, settled_at)
        SELECT import_id, reader, epoch, '', uidvalidity, n, n, state, '{{}}', 1, int8send(n), '', '', '', now(), now()
        FROM mailferry.emails, generate_series(1, {rows}) AS n
    """)
    if analysed:
        site.sql("ANALYZE mailferry.emails")


def test_an_import_reads_only_a_sliver_of_a_million_row_ledger(site, mailbox):
    site.configure(batch_size=10)
    fill_ledger(site, mailbox, 1_000_000)
    mailbox.deliver_many([*(order(number) for number in range(1, 200)), broken_order()])
    before = rows_read(site)

    site.drain(expect=1)

    assert site.ids() == list(range(200))
    assert 200 < (rows_read(site) - before).total() < 200_000


@pytest.mark.parametrize("analysed", [True, False], ids=["analysed", "in its first backlog"])
def test_full_batches_do_not_each_read_the_whole_of_a_mid_sized_ledger(site, mailbox, analysed):
    """At this size, or with no statistics, the planner thinks that cheaper than 500 look-ups."""
    site.configure(batch_size=500)
    fill_ledger(site, mailbox, 5000, analysed=analysed)
    mailbox.deliver_many(order(number) for number in range(1, 1501))
    before = rows_read(site)

    site.drain()

    assert site.ids() == list(range(1501))
    read = rows_read(site) - before
    assert read["looked_up"] > 1500
    assert read["scanned"] < (5000 if analysed else 10_000)  # with no statistics, the clean-up may read it once


def test_a_pile_of_owed_actions_is_not_read_again_for_each_batch_of_them(site, mailbox):
    site.configure()
    fill_ledger(site, mailbox, 30_000, analysed=False)
    site.sql("UPDATE mailferry.emails SET owed = true")
    before = rows_read(site)

    site.start("run")
    wait_until(lambda: not site.sql("SELECT FROM mailferry.emails WHERE owed ORDER BY reader, uid LIMIT 1"), 60)
    site.stop()

    assert 30_000 < (rows_read(site) - before).total() < 15 * 30_000


def test_originals_are_dropped_after_their_time_but_never_a_failed_emails(site, mailbox):
    site.configure(keep_originals=0.5)
    mailbox.deliver_many([order(1), broken_order(), order(2)])
    site.start("run")
    wait_until(lambda: site.states() == ["acknowledged", "failed", "acknowledged"], 60)
    wait_until(lambda: len(site.sql("SELECT FROM mailferry.originals")) == 1)
    kept = site.sql("SELECT state FROM mailferry.originals JOIN mailferry.emails ON id = email_id")
    assert kept == [{"state": "failed"}]
