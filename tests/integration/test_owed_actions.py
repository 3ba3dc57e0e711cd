"""Mailbox actions that wait for the other reader of a folder."""

import pytest

from mailferry.store import settlements
from mailferry.store.database import Database
from mailferry.store.migrate import migrate
from tests.services.postgres import email_rows_read

SHARING = ["early", "late"]


@pytest.fixture(params=[("7", "n"), ("NULL::int", "NULL::int")], ids=["with UIDs", "without"])
async def ledger(request, postgres_url):
    """Both readers have taken 3,000 emails. Since the last analysis, `late` has had the last 1,000 of them open."""
    uidvalidity, uid = request.param
    database = Database(postgres_url, size=1)
    await migrate(database)
    await database.execute(f"""
        ALTER TABLE mailferry.emails SET (autovacuum_enabled = false);
        INSERT INTO mailferry.readers (name, mailbox, uidvalidity, scan_mark, polled_at)
        SELECT name, 'shop', {uidvalidity}, 3000, now() + '1h' FROM unnest(ARRAY{SHARING}) AS name;
        INSERT INTO mailferry.emails (
            reader, epoch, mailbox, uidvalidity, uid, uidl, state, owed, writers, size, sender, subject, message_id,
            arrived_at)
        SELECT name, 1, mailbox, uidvalidity, {uid}, n, 'acknowledged', true, '{{}}', 1, '', '', '', now()
        FROM mailferry.readers, generate_series(1, 3000) AS n ORDER BY name, n;
        ANALYZE mailferry.emails;
        UPDATE mailferry.emails SET state = 'open', owed = false WHERE reader = 'late' AND uidl::int > 2000""")
    yield database
    await database.close()


async def test_both_readers_actions_on_an_email_are_claimed_together_once_and_cheaply(ledger):
    before, batches = await email_rows_read(ledger), await settlements.owed_batches(ledger, SHARING)
    claims = [await settlements.claim_owed(ledger, SHARING, ids, 60) for ids in batches]
    assert await email_rows_read(ledger) - before < 20 * 6000

    early, late = ([{int(e.uidl) for e in claim if e.reader == name} for claim in claims] for name in SHARING)
    assert early == late
    assert sorted(uid for claim in early for uid in claim) == list(range(1, 2001))
    assert await settlements.claim_owed(ledger, SHARING, batches[0], 60) == []
