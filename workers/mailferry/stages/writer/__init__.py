"""The writer: hands each batch to its reader's writers, and reports the emails that all of them stored."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from functools import partial

from mailferry.broker.topology import work_queue
from mailferry.config.readers import Reader
from mailferry.contracts import parcels
from mailferry.contracts.events import FileSummary, RecordsParsed, RecordsWritten, Summary, WrittenEmail
from mailferry.contracts.records import EmailRef, ParsedEmail
from mailferry.errors import Outage
from mailferry.stages.batches import consume, emails_in, report_failures
from mailferry.stages.member import Member
from mailferry.stages.runtime import collect_garbage
from mailferry.stages.writer.turns import Turns, batches_in_hand
from mailferry.store import dead_letters, dispatches, parsed
from mailferry.telemetry import metrics
from mailferry.writers import Destinations, Writer

_LARGE_EMAIL = 2_000_000
_MOST_UNPACKED = 64_000_000
_MOST_GARBAGE = 8_000_000


class WriterStage:
    def __init__(self, member: Member, destinations: Destinations) -> None:
        self._member = member
        self._destinations = destinations
        self._opened: dict[str, tuple[Reader, list[Writer]]] = {}
        readers = len(member.configuration.readers)
        self._prefetch = batches_in_hand(readers)
        self._turns = Turns(shared=readers > 1)
        self._unpacking = asyncio.Semaphore(1 if readers > 1 else self._prefetch)
        self._unpacked: Counter[str] = Counter()
        self._garbage = 0

    async def run(self) -> None:
        for name, reader in self._member.configuration.readers.items():
            self._writers(name, reader)  # imports their libraries now, rather than with mail waiting
        try:
            await consume(self._member, RecordsParsed, self._take_batch, self._prefetch)
            await asyncio.Future()
        finally:
            await self._member.broker.close()
            await self._destinations.close()

    async def _take_batch(self, batch: RecordsParsed) -> None:
        try:
            await self._write_batch(batch)
        except Outage:
            # Batches are put off as fast as they arrive, and their garbage cannot wait for the regular collection.
            self._garbage += sum(map(_size, batch.emails))
            if self._garbage > _MOST_GARBAGE or batch.by_reference:
                self._garbage = 0
                await collect_garbage()
            raise

    async def _write_batch(self, batch: RecordsParsed) -> None:
        name, reader = batch.reader, self._member.reader(batch.reader)
        first = min((email.id for email in emails_in(batch)), default=0)
        has_earlier = partial(dispatches.earlier_in_flight, self._member.database, name, first)
        async with self._turns.take(name, has_earlier), AsyncExitStack() as held:
            emails = await self._current_emails(batch, reader, held)
            if reader.skip_resent_within is not None:
                emails = await self._without_resent_files(name, emails, reader.skip_resent_within)
            written_by: list[str] = []
            for writer in self._writers(name, reader):
                if emails and (refused := await writer.write(emails)):
                    failures = [
                        dead_letters.failure(e, "writer", refused[e.id], written_by) for e in emails if e.id in refused
                    ]
                    await report_failures(self._member, name, failures)
                    emails = [email for email in emails if email.id not in refused]
                written_by.append(writer.name)
        if emails:
            written = RecordsWritten(
                reader=name,
                parsed_at=batch.parsed_at,
                written_at=datetime.now(UTC),
                writers=written_by,
                emails=[_report(email) for email in emails],
            )
            await self._member.broker.send(work_queue("acknowledger"), written)

    async def _current_emails(self, batch: RecordsParsed, reader: Reader, held: AsyncExitStack) -> list[ParsedEmail]:
        """With their records, oldest first. Those settled or dispatched again since are left out."""
        database = self._member.database
        current = await dispatches.pinned_writers(database, emails_in(batch))
        if unknown := set().union(*current.values()).difference(reader.writer_names):
            raise Outage(
                f'emails were taken for writer "{min(unknown)}", which is not in this configuration. Put it back, '
                f"or send them to the present writers: mailferry emails retry {batch.reader}"
            )
        emails = [email for email in batch.emails if email.id in current]
        for email in batch.by_reference:
            async with self._unpacking:  # in turn, so that each is weighed before the next takes memory
                if email.id in current and (parcel := await parsed.load_parcel(database, email)):
                    emails.append(await asyncio.to_thread(parcels.unpack, parcel))
                    self._weigh(batch.reader, emails[-1], held)
        return sorted(emails, key=lambda email: email.id)

    def _weigh(self, name: str, email: ParsedEmail, held: AsyncExitStack) -> None:
        """A stuck batch keeps its records in memory, and there may be one for every reader."""
        size = _size(email)
        if size > _LARGE_EMAIL and self._unpacked.total() - self._unpacked[name] > _MOST_UNPACKED:
            raise Outage("the writer is busy with other readers' large emails.")
        self._unpacked[name] += size
        held.callback(self._unpacked.subtract, {name: size})

    async def _without_resent_files(self, name: str, emails: list[ParsedEmail], window: float) -> list[ParsedEmail]:
        database = self._member.database
        skipped: list[tuple[EmailRef, str]] = []
        fresh = []
        for email in emails:
            repeats = {}
            for table in filter(lambda table: table.sha256, email.tables):
                first = await parsed.claim_file(
                    database, name, bytes.fromhex(table.sha256), email.id, email.arrived_at, window
                )
                if first != email.id:
                    repeats[table.sha256] = f'"{table.attachment}" is identical to a file of email {first}'
            email.tables = [table for table in email.tables if table.sha256 not in repeats]
            if repeats and not any(table.sha256 for table in email.tables):
                skipped.append((email, "; ".join(repeats.values())))
            else:
                email.notes += [f"{repeat}, and was passed over." for repeat in repeats.values()]
                fresh.append(email)
        if skipped:
            await dispatches.skip(database, name, skipped)
            metrics.EMAILS.add(len(skipped), {"reader": name, "outcome": "skipped"})
        return fresh

    def _writers(self, name: str, reader: Reader) -> list[Writer]:
        if name not in self._opened or self._opened[name][0] is not reader:
            # Files go first, so that the other writers can say where they were put.
            ordered = sorted(reader.writers, key=lambda options: options.type != "files")
            wait = partial(self._wait_for_earlier, name)
            self._opened[name] = reader, [self._destinations.open(name, reader, each, wait) for each in ordered]
        return self._opened[name][1]

    async def _wait_for_earlier(self, name: str, email_id: int) -> None:
        if await dispatches.earlier_in_flight(self._member.database, name, email_id):
            await asyncio.sleep(0.02)
            raise Outage("an earlier email, which decides the destination's columns, is still on its way.")


def _size(email: ParsedEmail) -> int:
    return len(email.eml.header) + len(email.eml.body) + sum(len(table.rows) for table in email.tables)


def _report(email: ParsedEmail) -> WrittenEmail:
    files = [FileSummary(table.attachment, table.encoding, table.count) for table in email.tables]
    # Records about the email or its attachments count only where they are all there is.
    records = sum([t.count for t in email.tables if t.kind == "data"] or [t.count for t in email.tables])
    return WrittenEmail(email.id, email.import_id, email.dispatch, records, Summary(files, email.notes))
