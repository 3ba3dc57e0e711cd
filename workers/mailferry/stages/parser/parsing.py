"""Parses a batch into messages. This is the CPU work, and runs in a child process."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from mailferry.config.readers import Reader
from mailferry.contracts import parcels
from mailferry.contracts.events import RecordsParsed
from mailferry.contracts.records import EmailRef, ParsedEmail, RecordKind, read_state
from mailferry.errors import BadEmail
from mailferry.extract.emails import Extraction, extraction_steps
from mailferry.extract.mime import parse_email
from mailferry.selection.emails import kinds_taken
from mailferry.stages.parser.lockstep import in_lockstep
from mailferry.telemetry.logs import describe_unexpected

if TYPE_CHECKING:
    from mailferry.store.parsed import SetAside

# JSON can spell one byte as six, and a message must stay under RabbitMQ's 16 MiB even then.
_MESSAGE_BYTES = 2_000_000
_INLINE_BYTES = 200_000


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
    set_aside: list[SetAside] = field(default_factory=list)
    skipped: list[tuple[EmailRef, str]] = field(default_factory=list)
    failed: list[tuple[EmailRef, BadEmail]] = field(default_factory=list)


def parse(job: Job, turn_to: Callable[[int], None]) -> Iterator[Output]:
    """Each email is parsed completely before any of it is in an output."""
    output, size, kinds = Output(), 0, kinds_taken(job.reader)
    inline: list[ParsedEmail] = []
    outcomes: dict[int, Extraction | BadEmail] = {}
    for place in in_lockstep(len(job.emails), partial(_steps, job, kinds, outcomes), turn_to):
        original = job.emails[place]
        output.emails += 1
        try:
            if email := _parsed(original, outcomes.pop(place), output):
                size += (weight := _weight(email))
                if weight <= _INLINE_BYTES:
                    inline.append(email)
                else:
                    output.parcels.append((EmailRef(*original[:3]), parcels.pack(email)))
        except Exception as error:
            output.failed.append((EmailRef(*original[:3]), _verdict(error, job.reader)))
        if size >= _MESSAGE_BYTES or place == len(job.emails) - 1:
            if inline or output.parcels:
                output.message = RecordsParsed(
                    reader=job.name,
                    parsed_at=datetime.now(UTC),
                    emails=inline,
                    by_reference=[email for email, _ in output.parcels],
                ).to_json()
            yield output
            output, size, inline = Output(), 0, []


def _steps(
    job: Job, kinds: frozenset[RecordKind], outcomes: dict[int, Extraction | BadEmail], place: int
) -> Iterator[int]:
    reader, (_, _, _, uidl, uidvalidity, _, content) = job.reader, job.emails[place]
    try:
        if content is None:
            advice = "Replay it to download it again."
            raise BadEmail("original_missing", f"the ledger has no original of this email. {advice}")
        email = parse_email(parcels.decompress(content), reader.limits)
        yield 0
        state, hash_files = read_state(job.name, uidvalidity, uidl), reader.skip_resent_within is not None
        outcomes[place] = yield from extraction_steps(email, reader, uidl, state, kinds, hash_files)
    except Exception as error:
        outcomes[place] = _verdict(error, reader)


def _parsed(original: tuple[Any, ...], extraction: Extraction | BadEmail, output: Output) -> ParsedEmail | None:
    email_id, import_id, dispatch, _, _, arrived_at, _ = original
    if isinstance(extraction, BadEmail):
        raise extraction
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
