"""What the acknowledger owes emails that are already settled.

That is the `on_failure` move and the `email.failed` event, actions that waited for a folder's other readers or for
a new numbering, and moving a position that a skipped or discarded email no longer holds.
"""

import asyncio
import logging
from collections import defaultdict

from opentelemetry.trace import SpanKind

from mailferry.contracts.events import EmailFailed, FailedEmail
from mailferry.stages.acknowledger.mailboxes import Mailboxes
from mailferry.stages.member import Member
from mailferry.stages.patience import complain
from mailferry.store import dead_letters, history, settlements
from mailferry.store.settlements import Located
from mailferry.telemetry import metrics
from mailferry.telemetry.tracing import context_of, span

log = logging.getLogger(__name__)

_RETRY_AFTER = 15


class Chores:
    def __init__(self, member: Member, mailboxes: Mailboxes) -> None:
        self.wake = asyncio.Event()
        self._member = member
        self._mailboxes = mailboxes
        self._running: dict[str, asyncio.Task[None]] = {}

    async def start_due(self) -> None:
        """Each mailbox has its own task, so that one that is away holds up no other."""
        due = await settlements.readers_with_chores(self._member.database)
        for name in due.intersection(self._member.configuration.readers):
            sharing = self._mailboxes.sharing(name)
            if sharing[0] not in self._running or self._running[sharing[0]].done():
                self._running[sharing[0]] = asyncio.create_task(self._do(sharing, due))

    async def stop(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    async def _do(self, sharing: list[str], due: set[str]) -> None:
        database = self._member.database
        try:
            for name in due.intersection(sharing):
                await settlements.clear_owed(database, name, (), moved=False)
            while await self._pay_all(sharing):
                pass
        except Exception as error:
            complain(error, f'reader "{sharing[0]}"')

    async def _pay_all(self, sharing: list[str]) -> bool:
        """Whether there was anything to pay."""
        database, paid = self._member.database, False
        for ids in await settlements.owed_batches(database, sharing):
            groups: dict[tuple[str, bool, int | None], list[Located]] = defaultdict(list)
            for email in await settlements.claim_owed(database, sharing, ids, _RETRY_AFTER):
                groups[email.reader, email.state == "failed", email.uidvalidity].append(email)
            for key in sorted(groups, key=lambda key: self._takes_away(*key[:2])):
                await self._pay(*key, groups[key])
                paid = True
        return paid

    def _takes_away(self, name: str, failed: bool) -> bool:
        """Such an action goes last, or another reader's flag would find nothing to land on."""
        reader = self._member.reader(name)
        return bool(reader.on_failure.move_to if failed else reader.on_success.move_to or reader.on_success.delete)

    async def _pay(self, name: str, failed: bool, uidvalidity: int | None, emails: list[Located]) -> None:
        applied = await self._mailboxes.apply(name, "on_failure" if failed else "on_success", uidvalidity, emails)
        if failed:
            traces = await history.traceparents(self._member.database, [email.id for email in emails])
            parents = [context_of({"traceparent": each}) for each in set(traces.values()) if each]
            with span("dead-letter", SpanKind.PRODUCER, parents, {"mailferry.reader": name}):
                await self._announce(name, emails)
        moved = applied and failed and self._takes_away(name, failed)
        await settlements.clear_owed(self._member.database, name, emails, moved=moved)

    async def _announce(self, name: str, emails: list[Located]) -> None:
        located = {email.id: email for email in emails}
        failures = []
        for letter in await dead_letters.find(self._member.database, email_ids=list(located)):
            email = located[letter.email_id or 0]
            failures.append(
                FailedEmail(
                    **email.identity(),
                    stage=letter.stage,
                    code=letter.code,
                    reason=letter.reason,
                    written_by=letter.written_by,
                )
            )
            log.warning(
                'reader "%s": email %d failed in the %s (%s). See why: mailferry dead-letters show %d',
                name, email.id, letter.stage, letter.code, letter.id,
            )  # fmt: skip
        metrics.EMAILS.add(len(failures), {"reader": name, "outcome": "failed"})
        for start in range(0, len(failures), 200):
            await self._member.broker.announce(EmailFailed(reader=name, emails=failures[start : start + 200]))
