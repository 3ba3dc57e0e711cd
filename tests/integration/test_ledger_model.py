"""The ledger's SQL, on real Postgres, against a model that is simple enough to be plainly right.

Hypothesis plays every worker, the mail server and the operator. A message, once sent, can be delivered at any later
time and any number of times.
"""

import asyncio
import hashlib
import uuid
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec import structs

from mailferry.contracts.events import EmailFailed, RecordsWritten, Summary, WrittenEmail
from mailferry.contracts.records import EmailRef
from mailferry.errors import BadEmail
from mailferry.store import arrivals, cleaning, dead_letters, dispatches, readers, settlements
from mailferry.store.arrivals import Arrival, Progress
from mailferry.store.database import Database
from mailferry.store.migrate import migrate
from mailferry.store.readers import Start, Superseded
from tests.services.postgres import email_rows_read

READER, MAILBOX, WRITERS = "orders", "imap://shop/inbox", ["table", "file"]
NOW = datetime.now(UTC)
LATER = NOW + timedelta(days=1)
# Counted back from the newest, and wrapped round.
picks = st.integers(0, 5)


@dataclass
class Import:
    """What the model knows of one ledger row."""

    content: bytes
    import_id: str
    epoch: int
    uidvalidity: int
    uid: int
    state: str
    dispatch: int = 1
    downloaded: bool = False
    moved: bool = False

    @property
    def unsettled(self) -> bool:
        return self.state in ("open", "waiting")


class Ledger(RuleBasedStateMachine):
    def __init__(self, run, database):
        super().__init__()
        self.run, self.database = run, database
        self.folder: dict[int, bytes] = {}
        self.highest_uid, self.folder_uidvalidity = 0, 1
        self.imports: dict[int, Import] = {}
        self.messages: list[EmailRef] = []
        self.position = self.scan_mark = 0
        self.epoch, self.uidvalidity, self.renumbered = 2, 1, False
        self.old_scans = []
        self.execute("DELETE FROM mailferry.emails; DELETE FROM mailferry.originals; DELETE FROM mailferry.readers")
        run(readers.reset(database, READER, MAILBOX, Start(1, 0)))
        self._give_lease()

    def execute(self, *statement):
        self.run(self.database.execute(*statement))

    def _give_lease(self):
        self.lease = str(uuid.uuid4())
        self.execute("UPDATE mailferry.readers SET lease = $1", self.lease)

    def _scan(self):
        return self.run(readers.begin_scan(self.database, READER, self.lease))

    def _message(self, pick):
        """A message that was sent at some time, its email, and whether it is that email's latest."""
        message = self.messages[-1 - pick % len(self.messages)]
        email = self.imports[message.id]
        return message, email, email.unsettled and email.dispatch == message.dispatch

    def _in_state(self, state):
        return [key for key, email in self.imports.items() if email.state == state]

    def _advance(self):
        """The guarantee itself: the highest confirmed UID with no unconfirmed matched email below it."""
        for email in sorted((e for e in self.imports.values() if e.epoch == self.epoch), key=lambda e: e.uid):
            if email.state == "acknowledged" or email.moved:
                self.position = max(self.position, email.uid)
            elif email.state not in ("skipped", "discarded"):
                break

    def _catch_up(self):
        """As an acknowledger does: only when the ledger says that there is something to do."""
        if READER in self.run(settlements.readers_with_chores(self.database)):
            self.run(settlements.clear_owed(self.database, READER, (), moved=False))
        self._advance()

    @initialize()
    def first_mail(self):
        self.poll(3, [])

    @rule(new=st.integers(0, 3), withheld=st.lists(picks, max_size=1))
    def poll(self, new, withheld):
        for _ in range(new):
            self.highest_uid += 1
            self.folder[self.highest_uid] = uuid.uuid4().bytes
        scan = self._scan()
        self.old_scans.append(replace(scan))
        if self.uidvalidity != self.folder_uidvalidity:
            scan = self.run(readers.restate(self.database, scan, self.folder_uidvalidity, self.highest_uid))
            self._begin_epoch(0, renumbered=True)
        waiting = {e.uid: key for key, e in self.imports.items() if (e.state, e.epoch) == ("waiting", self.epoch)}
        assert self.run(arrivals.waiting(self.database, scan)) == [str(uid) for uid in waiting]
        uids = [uid for uid in self.folder if uid > self.scan_mark or uid in waiting]
        # Only an email that the ledger has never met is withheld.
        met = {email.content for email in self.imports.values()}
        batch = [
            self._arrival(uid, place in withheld and self.folder[uid] not in met) for place, uid in enumerate(uids)
        ]
        entries = self.run(arrivals.enter(self.database, scan, batch, Progress(self.highest_uid, []), WRITERS, None))
        self.run(arrivals.skip_outdated(self.database, scan))
        self.scan_mark = self.highest_uid
        sent = {int(uidl): email for uidl, email in entries.items()}
        for arrival in batch:
            self._admit(arrival, waiting.get(arrival.uid), sent)
        assert not sent, "a recognised email was sent to the parser again"
        for email in self.imports.values():
            if email.state == "waiting" and email.epoch < self.epoch and not email.downloaded:
                email.state = "skipped"
        self._catch_up()

    def _arrival(self, uid, withheld=False):
        arrival = Arrival(str(uid), "", "", "", NOW, 16, uid)
        content = self.folder.get(uid, b"")
        downloaded = {"state": "open", "original": content, "sha256": hashlib.sha256(content).digest()}
        return arrival if withheld else structs.replace(arrival, **downloaded)

    def _admit(self, arrival, waited, sent):
        content = self.folder[arrival.uid]
        earlier = [e for e in self.imports.values() if e.content == content and e.downloaded and e.epoch < self.epoch]
        earlier.sort(key=lambda email: -email.epoch)
        renumbered = [e for e in earlier if self.renumbered and e.uidvalidity != self.uidvalidity]
        failed = [email for email in earlier if email.state == "failed"]
        if known := next((email for email in earlier if email in renumbered or email in failed), None):
            known.epoch, known.uidvalidity, known.uid = self.epoch, self.uidvalidity, arrival.uid
            if known in renumbered:
                return
        entry = sent.pop(arrival.uid)
        if email := known or self.imports.get(waited):
            email.state, email.dispatch = arrival.state, email.dispatch + 1
        else:
            assert entry.import_id not in {each.import_id for each in self.imports.values()}
            email = Import(content, entry.import_id, self.epoch, self.uidvalidity, arrival.uid, arrival.state)
            self.imports[entry.id] = email
        if arrival.state == "open":
            email.downloaded = True
            self.messages.append(entry)

    def _begin_epoch(self, position, *, renumbered):
        self.epoch, self.uidvalidity, self.renumbered = self.epoch + 1, self.folder_uidvalidity, renumbered
        self.position = self.scan_mark = position

    @rule(pick=picks, lease_passes=st.booleans())
    def suspended_poller_wakes(self, pick, lease_passes):
        if lease_passes:
            self._give_lease()
        scan = self.old_scans[-1 - pick % len(self.old_scans)]
        if (scan.lease, scan.epoch, scan.scan_mark) != (self.lease, self.epoch, self.scan_mark):
            with pytest.raises(Superseded):
                self.run(arrivals.enter(self.database, scan, [self._arrival(999)], Progress(999, []), WRITERS, None))
        if (scan.lease, scan.epoch) != (self.lease, self.epoch):
            with pytest.raises(Superseded):
                self.run(readers.restate(self.database, scan, 999, 999))

    @precondition(lambda self: self.messages)
    @rule(some=st.lists(picks, min_size=1, max_size=3), by_all=st.sampled_from([True, True, True, False]))
    def written(self, some, by_all):
        """A success counts whichever dispatch it came from, but only with every writer."""
        messages = {message.id: message for message, _, _ in map(self._message, some)}
        emails = [WrittenEmail(m.id, m.import_id, m.dispatch, 1, Summary([], [])) for m in messages.values()]
        writers = WRITERS if by_all else WRITERS[:1]
        event = RecordsWritten(reader=READER, parsed_at=NOW, written_at=NOW, writers=writers, emails=emails)
        located = [e for e in self.run(settlements.locate(self.database, emails, writers)) if e.state == "open"]
        confirmed = [self.imports[key] for key in sorted(messages) if by_all and self.imports[key].state == "open"]
        assert [(e.uidvalidity, int(e.uidl)) for e in sorted(located)] == [(e.uidvalidity, e.uid) for e in confirmed]
        for email in confirmed:
            email.state = "acknowledged"
        self._advance()
        acted_under = {email.id: email.uidvalidity for email in located}
        assert self.run(settlements.settle(self.database, event, acted_under)) == self.position

    @precondition(lambda self: self.messages)
    @rule(pick=picks)
    def fails(self, pick):
        message, email, current = self._message(pick)
        failure = dead_letters.failure(message, "parser", BadEmail("torn", "It is torn."))
        self.run(dead_letters.record(self.database, EmailFailed(reader=READER, emails=[failure])))
        if current:
            email.state = "failed"

    @precondition(lambda self: self.messages)
    @rule(pick=picks)
    def skipped(self, pick):
        message, email, current = self._message(pick)
        self.run(dispatches.skip(self.database, READER, [(message, "Nothing matches.")]))
        if current:
            email.state = "skipped"
        self._catch_up()

    @precondition(lambda self: self._in_state("open"))
    @rule()
    def rescue(self):
        for each in self.run(dispatches.redispatch(self.database, [READER], LATER)):
            self.messages.append(EmailRef(each.id, each.import_id, each.dispatch))
        for key in self._in_state("open"):
            self.imports[key].dispatch += 1

    @precondition(lambda self: self._in_state("failed"))
    @rule(pick=picks, replay=st.booleans())
    def operator_decides(self, pick, replay):
        failed = self._in_state("failed")
        email = self.imports[key := failed[pick % len(failed)]]
        (letter,) = self.run(dead_letters.find(self.database, email_ids=[key]))
        if replay:
            self.run(dead_letters.replay(self.database, [letter.id], WRITERS, None))
            email.state, email.dispatch = "open", email.dispatch + 1
            self.rescue()
        else:
            self.run(dead_letters.discard(self.database, [letter.id]))
            email.state = "discarded"
            self._catch_up()

    @precondition(lambda self: self._in_state("failed"))
    @rule()
    def failures_are_moved(self):
        """A failed email that is in the folder, under the numbering the ledger knows, is still owed its move."""
        ids = [each for batch in self.run(settlements.owed_batches(self.database, [READER])) for each in batch]
        owed = self.run(settlements.claim_owed(self.database, [READER], ids, 0))
        done = [each for each in owed if each.state == "failed" and each.uidvalidity == self.folder_uidvalidity]
        due = {
            key: email
            for key, email in self.imports.items()
            if email.state == "failed" and email.uidvalidity == self.folder_uidvalidity and email.uid in self.folder
        }
        assert due.keys() <= {each.id for each in done}
        self.run(settlements.clear_owed(self.database, READER, done, moved=True))
        self.run(settlements.clear_owed(self.database, READER, [e for e in owed if e not in done], moved=False))
        for each in done:
            self.imports[each.id].moved = True
            self.folder.pop(int(each.uidl), None)
        self._advance()

    @rule()
    def renumber(self):
        """Every UID comes to name another email."""
        self.folder = {uid + 1: content for uid, content in self.folder.items()}
        self.highest_uid, self.folder_uidvalidity = self.highest_uid + 1, self.folder_uidvalidity + 1

    @rule(to_zero=st.booleans())
    def reset(self, to_zero):
        position = 0 if to_zero else self.highest_uid
        self.run(readers.reset(self.database, READER, MAILBOX, Start(self.folder_uidvalidity, position)))
        self._begin_epoch(position, renumbered=False)

    @invariant()
    def ledger_is_as_the_model_says(self):
        self.run(cleaning.drop_expired(self.database, {READER: 0}))
        rows = self.run(
            self.database.fetch(
                """
                SELECT id, import_id::text, epoch, uidvalidity, uid, state, dispatch, moved,
                    EXISTS (SELECT FROM mailferry.dead_letters WHERE email_id = emails.id),
                    EXISTS (SELECT FROM mailferry.originals WHERE email_id = emails.id)
                FROM mailferry.emails
                """
            )
        )
        assert {row[0]: tuple(row[1:]) for row in rows} == {
            key: (
                *(e.import_id, e.epoch, e.uidvalidity, e.uid, e.state, e.dispatch, e.moved),
                e.state == "failed",
                e.state in ("open", "failed"),
            )
            for key, e in self.imports.items()
        }
        scan = self._scan()
        assert (scan.epoch, scan.position, scan.scan_mark) == (self.epoch, self.position, self.scan_mark)


def test_ledger_agrees_with_a_simple_model(postgres_url):
    with asyncio.Runner() as runner:

        async def connect():
            database = Database(f"{postgres_url}?synchronous_commit=off", size=1)
            await migrate(database)
            return database

        database = runner.run(connect())
        try:
            run_state_machine_as_test(
                lambda: Ledger(runner.get_loop().run_until_complete, database),
                settings=settings(
                    max_examples=40,
                    stateful_step_count=30,
                    deadline=None,
                    database=None,
                    suppress_health_check=list(HealthCheck),
                ),
            )
        finally:
            runner.run(database.close())


async def begin_on_a_new_ledger(database):
    await migrate(database)
    await readers.reset(database, READER, MAILBOX, Start(1, 0))
    await database.execute("UPDATE mailferry.readers SET lease = $1", lease := str(uuid.uuid4()))
    return await readers.begin_scan(database, READER, lease)


async def test_looking_for_new_uids_reads_no_old_rows_though_planned_on_an_empty_ledger(postgres_url):
    """A connection keeps a statement's plan until the table is analysed. On Postgres 15 that can be a bad one."""
    database = Database(postgres_url, size=1)
    try:
        scan = await begin_on_a_new_ledger(database)
        await database.execute("ALTER TABLE mailferry.emails SET (autovacuum_enabled = false)")
        for _ in range(8):
            await arrivals.known(database, scan, ["1"])
        backlog = [Arrival(str(uid), "", "", "", NOW, 1, uid, "skipped") for uid in range(1, 2001)]
        await arrivals.enter(database, scan, backlog, Progress(2000, []), WRITERS, None)
        before = await email_rows_read(database)

        assert await arrivals.known(database, scan, ["1998", *map(str, range(2000, 3000))]) == {"1998", "2000"}
        assert await email_rows_read(database) - before < 10
    finally:
        await database.close()


async def test_an_email_that_has_a_row_after_all_is_not_entered_again_and_holds_up_no_other(postgres_url):
    database = Database(postgres_url)
    first, second = (Arrival(str(uid), "", "", "", NOW, 1, uid, "open", original=b"%d" % uid) for uid in (1, 2))
    try:
        scan = await begin_on_a_new_ledger(database)
        before = await arrivals.enter(database, scan, [first], None, WRITERS, None)

        entered = await arrivals.enter(database, scan, [first, second], Progress(2, []), WRITERS, None)

        assert list(entered) == ["2"]
        stored = await dispatches.originals(database, [before["1"], entered["2"]])
        assert [email.content for email in stored] == [b"1", b"2"]
        assert await database.value("SELECT count(*) FROM mailferry.emails") == 2
        assert (await readers.begin_scan(database, READER, scan.lease)).scan_mark == 2
    finally:
        await database.close()


async def test_a_message_names_an_email_only_with_its_import_and_dispatch(postgres_url):
    database = Database(postgres_url)
    try:
        scan = await begin_on_a_new_ledger(database)
        batch = [Arrival(str(uid), "", "", "", NOW, 1, uid, "open") for uid in (1, 2, 3)]
        entered = await arrivals.enter(database, scan, batch, None, WRITERS, None)
        other_import = structs.replace(entered["1"], import_id=str(uuid.uuid4()))
        other_dispatch = structs.replace(entered["2"], dispatch=2)
        named = [other_import, other_dispatch, entered["3"]]

        assert [email.uidl for email in await dispatches.originals(database, named)] == ["3"]
        assert await dispatches.pinned_writers(database, named) == {entered["3"].id: list(WRITERS)}
        # A success counts whichever dispatch it came from.
        assert {email.uidl for email in await settlements.locate(database, named, WRITERS)} == {"2", "3"}
    finally:
        await database.close()


@pytest.mark.parametrize(("plan_life", "most_scanned"), [(600, 10_000), (1, 0)])
async def test_plans_made_for_a_trickle_do_little_harm_to_a_backlog_and_not_for_long(
    plan_life, most_scanned, postgres_url, monkeypatch
):
    monkeypatch.setattr("mailferry.store.database._PLAN_LIFE", plan_life)
    database = Database(postgres_url, size=1)

    async def enter(uids):
        batch = [Arrival(str(uid), "", "", "", NOW, 1, uid, "open", original=bytes(1000)) for uid in uids]
        return list((await arrivals.enter(database, scan, batch, None, WRITERS, None)).values())

    async def scanned():
        await database.execute("SELECT pg_stat_force_next_flush()")
        return await database.value("SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE schemaname = 'mailferry'")

    try:
        scan = await begin_on_a_new_ledger(database)
        for table in ("emails", "originals"):
            await database.execute(f"ALTER TABLE mailferry.{table} SET (autovacuum_enabled = false)")
        trickle = await enter([1, 2])
        await database.execute("ANALYZE")
        for _ in range(8):
            await dispatches.originals(database, trickle)
        backlog = await enter(range(3, 3003))
        await asyncio.sleep(1.1)
        before = await scanned()

        assert len(await dispatches.originals(database, backlog[-500:])) == 500
        assert await scanned() - before <= most_scanned
    finally:
        await database.close()
