"""The acknowledger: changes the mailbox, then confirms the emails and moves the position."""

import asyncio
import logging
from collections import defaultdict
from datetime import UTC, datetime

from mailferry.contracts.events import AcknowledgedEmail, EmailAcknowledged, RecordsWritten
from mailferry.errors import MailferryError
from mailferry.stages.acknowledger.chores import Chores
from mailferry.stages.acknowledger.draining import drain_dead_letters
from mailferry.stages.acknowledger.mailboxes import Mailboxes
from mailferry.stages.batches import consume
from mailferry.stages.member import Member
from mailferry.stages.patience import every, patiently
from mailferry.store import settlements
from mailferry.store.settlements import Located
from mailferry.telemetry import metrics

log = logging.getLogger(__name__)

_PREFETCH = 500  # its messages are small, and those waiting for a silent mail server must leave room for the rest


class Acknowledger:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._mailboxes = Mailboxes(member)
        self._chores = Chores(member, self._mailboxes)
        self._settling: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self) -> None:
        try:
            await consume(self._member, RecordsWritten, self._acknowledge, _PREFETCH)
            await drain_dead_letters(self._member, self._chores.wake.set)
            await every(0.5, self._chores.start_due, self._chores.wake)
        finally:
            await self._member.broker.close()
            await self._chores.stop()
            await self._mailboxes.close()

    async def _acknowledge(self, batch: RecordsWritten) -> None:
        name, database = batch.reader, self._member.database
        self._member.reader(name)
        emails = await settlements.locate(database, batch.emails, batch.writers)
        if not emails:
            return
        unsettled = [email for email in emails if email.state == "open"]
        try:
            acted_under = await self._act_on(name, unsettled)
        except MailferryError:
            await settlements.record_written(database, batch)
            raise
        async with self._settling[name]:  # or each would take a connection, only to wait for the position's lock
            position = await settlements.settle(database, batch, acted_under)
        if None in acted_under.values():
            self._chores.wake.set()
        records = {email.id: email.records for email in batch.emails}
        self._count(name, unsettled, sum(records[email.id] for email in unsettled), position)
        # Emails confirmed before are announced too: this may be a redelivery after a crash at this very point.
        acknowledged = [AcknowledgedEmail(**email.identity(), records=records[email.id]) for email in emails]
        event = EmailAcknowledged(reader=name, position=position, emails=acknowledged)
        await patiently(lambda: self._member.broker.announce(event))  # the rescuer does not retry settled emails

    async def _act_on(self, name: str, emails: list[Located]) -> dict[int, int | None]:
        """What `settle` needs. In a shared folder the action is left owing, until the other readers are done."""
        acted_under: dict[int, int | None] = dict.fromkeys(email.id for email in emails)
        if len(self._mailboxes.sharing(name)) == 1:
            numberings: dict[int | None, list[Located]] = defaultdict(list)
            for email in emails:
                numberings[email.uidvalidity].append(email)
            for uidvalidity, group in numberings.items():
                if await self._mailboxes.apply(name, "on_success", uidvalidity, group):
                    acted_under.update((email.id, uidvalidity or 0) for email in group)
        return acted_under

    def _count(self, name: str, emails: list[Located], records: int, position: int | None) -> None:
        if not emails:
            return
        metrics.EMAILS.add(len(emails), {"reader": name, "outcome": "acknowledged"})
        metrics.RECORDS.add(records, {"reader": name})
        delay = datetime.now(UTC) - min(email.arrived_at for email in emails)
        metrics.CONFIRMATION_DELAY.record(max(delay.total_seconds(), 0), {"reader": name})
        where = "" if position is None else f"; position {position}"
        log.info('reader "%s": imported %d email(s), %d record(s)%s', name, len(emails), records, where)
