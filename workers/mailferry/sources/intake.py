"""The ledger's door, as a source sees it during one poll: filter, wait for room, store, then publish."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import TypeVar

from opentelemetry.trace import SpanKind

from mailferry.config.readers import Reader
from mailferry.contracts.events import EmailFailed, EmailMatched
from mailferry.contracts.parcels import compress
from mailferry.contracts.records import EmailRef
from mailferry.errors import BadEmail
from mailferry.extract.headers import header_values, read_envelope
from mailferry.selection.emails import Selection
from mailferry.store import arrivals, dead_letters, dispatches, readers
from mailferry.store.arrivals import Arrival, Progress
from mailferry.store.database import Database
from mailferry.store.readers import Scan
from mailferry.telemetry import metrics
from mailferry.telemetry.tracing import context_of, span, trace_headers

BATCH_BYTES = 2_000_000
"""Of mail in one download or message, unless a single email is bigger. Small enough to spread over the parsers."""

Item = TypeVar("Item")


def batches(items: Iterable[Item], size_of: Callable[[Item], int], most: int) -> Iterator[list[Item]]:
    batch: list[Item] = []
    total = 0
    for item in items:
        size = size_of(item)
        if batch and (len(batch) >= most or total + size > BATCH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


class Screen:
    """Applies a reader's filters and size limit to what can be known before a download."""

    def __init__(self, reader: Reader) -> None:
        self._selection = Selection(reader)
        self._largest = reader.limits.email_size

    def __call__(
        self, uidl: str, header: bytes, size: int, arrived_at: datetime, *, read: bool = False
    ) -> tuple[Arrival, str | None]:
        """The email as the ledger would hold it, and the setting that rejects it, if one does."""
        envelope = read_envelope(header)
        results = header_values(header, "Authentication-Results") if self._selection.verifier else ()
        rejected_by = self._selection.rejection(
            envelope.name, envelope.address, envelope.subject, arrived_at, read=read, authentication_results=results
        )
        arrival = Arrival(uidl, envelope.from_address, envelope.subject, envelope.message_id, arrived_at, size)
        if size > self._largest:
            arrival.failure = BadEmail(
                "email_too_large",
                f"the email is {size:,} bytes, and limits.email_size is {self._largest:,}. Raise the limit and replay.",
            )
        return arrival, rejected_by


def keep(arrival: Arrival, content: bytes) -> None:
    """Gives an arrival its original. Releases the GIL on big emails, so it is worth a thread for those."""
    arrival.size = len(content)
    arrival.sha256 = hashlib.sha256(content).digest()
    arrival.original = compress(content)
    if arrival.state == "waiting" and not arrival.failure:
        arrival.state, arrival.reason = "open", None


class Intake:
    def __init__(
        self, database: Database, reader: Reader, scan: Scan, publish: Callable[[EmailMatched], Awaitable[None]]
    ) -> None:
        self._database = database
        self._reader = reader
        self._publish = publish
        self._reserved: dict[str, int] = {}
        self.scan = scan
        self.screen = Screen(reader)
        self.batch_size = min(reader.batch_size, reader.max_open_emails)

    async def known(self, uidls: Sequence[str]) -> set[str]:
        """Those of these emails that need no fetching."""
        return await arrivals.known(self._database, self.scan, uidls)

    async def waiting(self) -> list[str]:
        """Emails that an earlier poll could not fetch, or that were replayed without an original."""
        return await arrivals.waiting(self._database, self.scan)

    async def give_up_on(self, uidls: Sequence[str]) -> None:
        """For waiting emails that have left the mailbox."""
        if uidls:
            await arrivals.skip_vanished(self._database, self.scan, uidls)

    async def restate(self, uidvalidity: int, highest_uid: int) -> None:
        self.scan = await readers.restate(self._database, self.scan, uidvalidity, highest_uid)

    async def make_room(self, batch: Sequence[Arrival]) -> None:
        """Back-pressure: call it before a download. The batch counts as in flight from now on; one always fits."""
        pause = 0.01
        while batch:
            reserved_emails, reserved_bytes = len(self._reserved), sum(self._reserved.values())
            emails, size = await arrivals.in_flight(self._database, self.scan.name)
            emails, size = emails + reserved_emails, size + reserved_bytes
            if not emails or (
                emails + len(batch) <= self._reader.max_open_emails
                and size + sum(arrival.size for arrival in batch) <= self._reader.max_open_bytes
            ):
                break
            await asyncio.sleep(pause := min(pause * 1.5, 1))
        self._reserved.update({arrival.uidl: arrival.size for arrival in batch})

    def release(self, batch: Sequence[Arrival]) -> None:
        """Gives back the room made for emails that will not be admitted."""
        for arrival in batch:
            self._reserved.pop(arrival.uidl, None)

    async def admit(self, batch: Sequence[Arrival], progress: Progress | None = None, began: int | None = None) -> None:
        """Once this returns, the ledger holds the batch. `began` is the `time_ns` at which its download started.

        Batches that carry `progress` must come in ascending UID order. Uidls within a batch must differ.
        """
        name, began = self.scan.name, began or time.time_ns()
        if not batch:
            await arrivals.enter(self._database, self.scan, (), progress, (), None)
            return
        parents = [context_of({"traceparent": each}) for each in {arrival.traceparent for arrival in batch} if each]
        attributes: dict[str, str | int] = {
            "messaging.system": "rabbitmq",
            "mailferry.reader": name,
            "messaging.batch.message_count": len(batch),
        }
        with span("poll", SpanKind.PRODUCER, parents, attributes, began):
            entries = await arrivals.enter(
                self._database,
                self.scan,
                batch,
                progress,
                self._reader.writer_names,
                trace_headers().get("traceparent"),
            )
            self.release(batch)
            given = {arrival.uidl: arrival for arrival in batch}
            await self.fail([(entry, failure) for entry in entries if (failure := given[entry.uidl].failure)])
            opened: list[EmailRef] = [entry for entry in entries if given[entry.uidl].state == "open"]
            if opened:
                await self._publish(EmailMatched.model_construct(reader=name, emails=opened))
        metrics.EMAILS.add(len(opened), {"reader": name, "outcome": "matched"})
        metrics.EMAILS.add(sum(each.state == "skipped" for each in batch), {"reader": name, "outcome": "skipped"})
        metrics.DOWNLOADED.add(sum(each.size for each in batch if each.original), {"reader": name})
        metrics.STAGE_DURATION.record((time.time_ns() - began) / 1e9, {"reader": name, "stage": "poller"})

    async def fail(self, failures: Sequence[tuple[EmailRef, BadEmail]]) -> None:
        if failures:
            emails = [dead_letters.failure(email, "poller", error) for email, error in failures]
            await dead_letters.record(self._database, EmailFailed(reader=self.scan.name, emails=emails))

    async def fail_overdue(self) -> None:
        overdue = await dispatches.overdue(self._database, self.scan.name, self._reader.fetch_deadline)
        advice = "It was still so at fetch_deadline. Replay it to try again."
        await self.fail([(email, BadEmail("not_fetchable", f"{reason}. {advice}")) for email, reason in overdue])
