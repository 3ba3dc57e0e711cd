"""The ledger's door, as a source sees it during one poll: filter, wait for room, store, then publish."""

import asyncio
import hashlib
import math
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from opentelemetry.trace import SpanKind

from mailferry.broker.topology import work_queue
from mailferry.config.readers import Reader
from mailferry.contracts.events import EmailFailed, EmailMatched
from mailferry.contracts.parcels import compress
from mailferry.contracts.records import EmailRef
from mailferry.errors import BadEmail, Outage
from mailferry.extract.headers import read_envelope, split_header, trim_email, unfold, values_in
from mailferry.selection.emails import Selection
from mailferry.store import arrivals, dead_letters, dispatches, readers
from mailferry.store.arrivals import Arrival, Progress
from mailferry.store.database import Database
from mailferry.store.readers import Scan
from mailferry.telemetry import metrics
from mailferry.telemetry.tracing import context_of, span, trace_headers

BATCH_BYTES = 2_000_000
"""Of mail in one download or message, unless a single email is bigger. Small enough to spread over the parsers."""

_DATED_HEADERS = [
    re.compile(rb"\n%b:(.*(?:\n[ \t].*)*)" % name, re.IGNORECASE) for name in (b"received", b"delivery-date", b"date")
]


class Unpublished(Outage):
    """The ledger holds the batch, but the broker has not heard of it. The rescuer will send it."""


def batches[Item](items: Iterable[Item], size_of: Callable[[Item], int], most: int) -> Iterator[list[Item]]:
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


def fingerprint(content: bytes) -> int:
    """A digest that fits in a bookmark."""
    return int.from_bytes(hashlib.sha256(content).digest()[:7])


class Screen:
    """Applies a reader's filters and size limit to what can be known before a download."""

    def __init__(self, reader: Reader) -> None:
        self._selection = Selection(reader)
        self._largest = reader.limits.email_size
        self.can_reject = bool(reader.sender or reader.subject or reader.earliest_date() or reader.dmarc_verified_by)
        """Whether a header alone could rule an email out."""

    def __call__(
        self, uidl: str, header: bytes, size: int, arrived_at: datetime, *, read: bool = False
    ) -> tuple[Arrival, str | None]:
        """The email as the ledger would hold it, and the setting that rejects it, if one does."""
        envelope = read_envelope(header)
        results = _authentication_results(header) if self._selection.verifier else ()
        rejected_by = self._selection.rejection(
            envelope.name, envelope.address, envelope.subject, arrived_at, read=read, authentication_results=results
        )
        arrival = Arrival(uidl, envelope.from_address, envelope.subject, envelope.message_id, arrived_at, size)
        if size > self._largest:
            arrival.failure = BadEmail(
                "limit_email_size",
                f"the email is {size:,} bytes, and limits.email_size is {self._largest:,}. Raise the limit and replay.",
            )
        return arrival, rejected_by


def arrival_time(email: bytes, otherwise: datetime | None = None) -> datetime:
    """Where the source does not say: the last server's stamp, else the sender's date. Never in the future."""
    now = datetime.now(UTC)
    header = b"\n" + _header_block(email)
    for pattern in _DATED_HEADERS:
        for found in pattern.finditer(header):
            with suppress(ValueError, OverflowError, IndexError):
                stamp = parsedate_to_datetime(found[1].rpartition(b";")[2][:200].decode("latin-1"))
                return min(stamp.replace(tzinfo=stamp.tzinfo or UTC).astimezone(UTC), now)
    return min(otherwise or now, now)


def _authentication_results(email: bytes) -> list[str]:
    """Undecoded: a verifier repeats the sender's address, in which an encoded word could spell a verdict."""
    return values_in(unfold(_header_block(email)), "authentication-results")


def _header_block(email: bytes) -> bytes:
    email, start = trim_email(email)
    return split_header(email, start, len(email))[0]


def skip(arrival: Arrival, rejected_by: str) -> None:
    arrival.state, arrival.failure = "skipped", None
    arrival.reason = f"the reader's `{rejected_by}` setting rejects it"


def keep(arrival: Arrival, content: bytes) -> None:
    """Gives an arrival its original. Releases the GIL on big emails, so it is worth a thread for those."""
    arrival.size = len(content)
    arrival.sha256 = hashlib.sha256(content).digest()
    arrival.original = compress(content)
    if arrival.state == "waiting" and not arrival.failure:
        arrival.state, arrival.reason = "open", None


async def keep_without_blocking(arrival: Arrival, content: bytes) -> None:
    if len(content) > 500_000:
        await asyncio.to_thread(keep, arrival, content)
    else:
        keep(arrival, content)


class Intake:
    def __init__(
        self, database: Database, reader: Reader, scan: Scan, publish: Callable[[EmailMatched], Awaitable[None]]
    ) -> None:
        self._database = database
        self._reader = reader
        self._publish = publish
        self._reserved: dict[str, int] = {}
        self.scan = scan
        self.open_emails = 0
        """In the later stages, when room was last made."""
        self.screen = Screen(reader)
        self.batch_size = min(reader.batch_size, reader.max_open_emails)

    async def known(self, uidls: Sequence[str]) -> set[str]:
        """Those of these emails that need no fetching."""
        return await arrivals.known(self._database, self.scan, uidls)

    async def unseen(self, batch: Sequence[Arrival]) -> list[Arrival]:
        """For a source that may give one name to several emails. Needs each arrival's `sha256`, if it has one.

        Leaves out repeats, of the ledger's emails or each other. Other content under a name that is taken is renamed.
        """
        aliases = [f"{each.uidl}#{each.sha256.hex()[:16] if each.sha256 else each.size}" for each in batch]
        rows = await self._database.fetch(
            """
            SELECT uidl, sha256, state FROM mailferry.emails
            WHERE reader = $1 AND epoch = $2 AND uid IS NULL AND uidl = ANY($3::text[])
            """,
            self.scan.name, self.scan.epoch, [each.uidl for each in batch] + aliases,
        )  # fmt: skip
        entered = {row["uidl"] for row in rows}
        taken = {row["uidl"]: row["sha256"] for row in rows if row["state"] != "waiting"}
        fresh = []
        for arrival, alias in zip(batch, aliases, strict=True):
            if alias in entered or taken.get(arrival.uidl, arrival.sha256) != arrival.sha256:
                arrival.uidl = alias
            if arrival.uidl not in taken:
                taken[arrival.uidl] = arrival.sha256
                fresh.append(arrival)
        return fresh

    @property
    def bookmark(self) -> list[int]:
        """What a source without UIDs last noted with `marking`. A reset, or a change of filters, empties it."""
        return self.scan.gaps[1:] if self.scan.gaps[:1] == self.marking([]).gaps else []

    def marking(self, bookmark: Sequence[int]) -> Progress:
        return Progress(0, [fingerprint(str(self.scan.filters).encode()), *bookmark])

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
        await self.wait_for_room(len(batch), sum(arrival.size for arrival in batch))
        self._reserved.update({arrival.uidl: arrival.size for arrival in batch})

    async def wait_for_room(self, emails: int, size: int, patience: float = math.inf) -> bool:
        """Reserves nothing, so it suits a source with one batch in hand at a time. False if patience runs out."""
        pause, deadline = 0.01, time.monotonic() + patience
        while emails:
            reserved_emails, reserved_bytes = len(self._reserved), sum(self._reserved.values())
            self.open_emails, open_bytes = await arrivals.in_flight(self._database, self.scan.name)
            open_emails, open_bytes = self.open_emails + reserved_emails, open_bytes + reserved_bytes
            if not open_emails or (
                open_emails + emails <= self._reader.max_open_emails
                and open_bytes + size <= self._reader.max_open_bytes
            ):
                break
            if time.monotonic() >= deadline:
                return False
            await asyncio.sleep(pause := min(pause * 1.5, 1))
        return True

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
            "messaging.operation.type": "send",
            "messaging.operation.name": "poll",
            "messaging.destination.name": work_queue("parser"),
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
            await self.fail([(email, failure) for uidl, email in entries.items() if (failure := given[uidl].failure)])
            opened = [email for uidl, email in entries.items() if given[uidl].state == "open"]
            if opened:
                try:
                    await self._publish(EmailMatched(reader=name, emails=opened))
                except Outage as outage:
                    raise Unpublished(str(outage), outage.retry_after) from None
        metrics.EMAILS.add(len(opened), {"reader": name, "outcome": "matched"})
        metrics.EMAILS.add(sum(each.state == "skipped" for each in batch), {"reader": name, "outcome": "skipped"})
        metrics.DOWNLOADED.add(sum(each.size for each in batch if each.original), {"reader": name})
        metrics.STAGE_DURATION.record((time.time_ns() - began) / 1e9, {"reader": name, "stage": "poller"})
        for arrival in batch:  # a source may keep hundreds of arrivals until the last of them is downloaded
            arrival.original = None

    async def fail(self, failures: Sequence[tuple[EmailRef, BadEmail]]) -> None:
        if failures:
            emails = [dead_letters.failure(email, "poller", error) for email, error in failures]
            await dead_letters.record(self._database, EmailFailed(reader=self.scan.name, emails=emails))

    async def fail_overdue(self) -> None:
        overdue = await dispatches.overdue(self._database, self.scan.name, self._reader.fetch_deadline)
        advice = "It was still so at fetch_deadline. Replay it to try again."
        await self.fail([(email, BadEmail("not_fetchable", f"{reason}. {advice}")) for email, reason in overdue])
