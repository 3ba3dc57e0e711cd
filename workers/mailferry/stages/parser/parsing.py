"""Parses a batch into messages. This is the CPU work, and runs in a child process."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from mailferry.config.readers import Reader
from mailferry.contracts import parcels
from mailferry.contracts.events import RecordsParsed
from mailferry.contracts.records import EmailRef, ParsedEmail, RecordKind, read_state
from mailferry.errors import BadEmail
from mailferry.extract.emails import extract_email
from mailferry.extract.mime import Email, parse_email
from mailferry.selection.emails import kinds_taken
from mailferry.telemetry.logs import describe_unexpected

if TYPE_CHECKING:
    from mailferry.store.parsed import SetAside

# JSON can spell one byte as six, and a message must stay under RabbitMQ's 16 MiB even then.
_MESSAGE_BYTES = 2_000_000
_INLINE_BYTES = 200_000
_AHEAD = 50


@dataclass(frozen=True)
class Job:
    name: str
    reader: Reader
    emails: list[tuple[Any, ...]]
    """Originals, as plain tuples because those pickle much faster."""


@dataclass
class Output:
    """What became of the job's next `emails` emails."""

    emails: int = 0
    message: bytes | None = None
    parcels: list[tuple[EmailRef, bytes]] = field(default_factory=list)
    set_aside: "list[SetAside]" = field(default_factory=list)
    skipped: list[tuple[EmailRef, str]] = field(default_factory=list)
    failed: list[tuple[EmailRef, BadEmail]] = field(default_factory=list)


def parse(job: Job, starting: Callable[[int], None]) -> Iterator[Output]:
    """Each email is parsed completely before any of it is in an output."""
    output, size, kinds = Output(), 0, kinds_taken(job.reader)
    inline: list[ParsedEmail] = []
    split: deque[Email | BadEmail] = deque()
    for place, original in enumerate(job.emails):
        if not split:
            split += _split_ahead(job, place, starting)
        starting(place)
        output.emails += 1
        try:
            if email := _parse_one(job, kinds, original, split.popleft(), output):
                size += (weight := _weight(email))
                if weight <= _INLINE_BYTES:
                    inline.append(email)
                else:
                    output.parcels.append((EmailRef(*original[:3]), parcels.pack(email)))
        except Exception as error:
            output.failed.append((EmailRef(*original[:3]), _verdict(error, job.reader)))
        if size >= _MESSAGE_BYTES or place == len(job.emails) - 1:
            if inline or output.parcels:
                output.message = RecordsParsed.model_construct(
                    reader=job.name,
                    parsed_at=datetime.now(UTC),
                    emails=inline,
                    by_reference=[email for email, _ in output.parcels],
                ).to_json()
            yield output
            output, size, inline = Output(), 0, []


def _split_ahead(job: Job, first: int, starting: Callable[[int], None]) -> Iterator[Email | BadEmail]:
    """Taking many emails through one step before the next keeps that step's code in the processor's caches."""
    for place, original in enumerate(job.emails[first : first + _AHEAD], first):
        starting(place)
        try:
            yield _split(original[-1], job.reader)
        except Exception as error:
            yield _verdict(error, job.reader)


def _split(content: bytes | None, reader: Reader) -> Email:
    if content is None:
        raise BadEmail("original_missing", "the ledger has no original of this email. Replay it to download it again.")
    return parse_email(parcels.decompress(content), reader.limits)


def _parse_one(
    job: Job, kinds: frozenset[RecordKind], original: tuple[Any, ...], split: Email | BadEmail, output: Output
) -> ParsedEmail | None:
    email_id, import_id, dispatch, uidl, uidvalidity, arrived_at, _ = original
    if isinstance(split, BadEmail):
        raise split
    reader = job.reader
    extraction = extract_email(
        split,
        reader,
        uidl=uidl,
        read_state=read_state(job.name, uidvalidity, uidl),
        kinds=kinds,
        hash_files=reader.skip_resent_within is not None,
    )
    if extraction.skipped:
        output.skipped.append((EmailRef(email_id, import_id, dispatch), extraction.skipped))
        return None
    for at, digest in enumerate(extraction.digests):
        extraction.tables[at].sha256 = digest.hex()
    for row in extraction.set_aside:
        output.set_aside.append((email_id, row.attachment, row.row_number, row.reason, row.cells))
    return ParsedEmail(email_id, import_id, dispatch, arrived_at, extraction.eml, extraction.tables, extraction.notes)


def _weight(email: ParsedEmail) -> int:
    eml = email.eml
    weight = 400 + 3 * len(eml.header) + len(eml.body) + sum(map(len, email.notes))  # the header's fields come twice
    for table in email.tables:
        weight += 200 + len(table.rows) + len(table.attachment) + 2 * sum(map(len, table.columns))
    return weight


def _verdict(error: Exception, reader: Reader) -> BadEmail:
    if isinstance(error, BadEmail):
        return BadEmail(error.code, error.reason)
    if isinstance(error, MemoryError):
        limit = reader.limits.parse_memory
        return BadEmail(
            "limit_parse_memory", f"parsing needs more than limits.parse_memory ({limit:,} bytes). Raise it."
        )
    return BadEmail("unexpected_error", f"parsing failed with {describe_unexpected(error)}. Please report the fault.")
