"""What a reader would make of its recent mail, whatever its position. Changes nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Literal

from mailferry.config.configuration import Configuration
from mailferry.config.readers import Reader
from mailferry.contracts.records import EML_FIELD_NAMES, FieldType, read_state
from mailferry.contracts.rows import decode_rows
from mailferry.errors import BadEmail
from mailferry.extract.emails import Extraction, extract_email
from mailferry.operations.mailboxes import opened_source
from mailferry.selection.emails import kinds_taken
from mailferry.sources.source import Previewed

_ONLY_ON_REQUEST = ("EML.Header", "EML.Body")


@dataclass
class PreviewedEmail:
    uidl: str
    arrived_at: datetime
    read: bool | None
    sender: str
    subject: str
    outcome: Literal["matched", "rejected", "failed"] = "matched"
    rejected_by: str | None = None
    reason: str | None = None
    records: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass
class Preview:
    reader: str
    window: float | None
    """None for a queue, whose messages are shown whatever their age."""
    read_state: str | None = None
    """The EML.ReadState of the newest email in the window, matching or not."""
    fields: dict[str, FieldType] = field(default_factory=dict)
    emails: list[PreviewedEmail] = field(default_factory=list)
    records: list[dict[str, str | None]] = field(default_factory=list)


async def preview(
    configuration: Configuration, name: str, most_records: int | None, advance: Callable[[int], None]
) -> Preview:
    reader = configuration.reader(name)
    is_queue = configuration.servers[reader.server].protocol == "amqp"
    result = Preview(name, None if is_queue else reader.preview_window)
    async with opened_source(configuration, name) as source:
        async for found in source.preview():
            arrival = found.email
            email = PreviewedEmail(arrival.uidl, arrival.arrived_at, found.read, arrival.sender, arrival.subject)
            result.read_state = read_state(name, found.uidvalidity, arrival.uidl) or None
            try:
                extraction = None if found.rejected_by else _extract(found, reader, result.read_state or "")
            except BadEmail as error:
                email.outcome, email.reason = "failed", error.reason
            else:
                if extraction and not extraction.skipped:
                    _take(extraction, email, result, most_records)
                else:
                    email.outcome, email.rejected_by = "rejected", found.rejected_by or "attachment"
                    email.reason = extraction.skipped if extraction else arrival.reason
            result.emails.append(email)
            advance(1)
    return result


def _extract(found: Previewed, reader: Reader, state: str) -> Extraction:
    if found.content is None:
        raise found.email.failure or BadEmail("not_fetchable", found.email.reason or "the server did not hand it over.")
    return extract_email(found.content, reader, uidl=found.email.uidl, read_state=state, kinds=kinds_taken(reader))


def _take(extraction: Extraction, email: PreviewedEmail, result: Preview, most_records: int | None) -> None:
    email.notes = list(extraction.notes)
    if extraction.set_aside:
        first = extraction.set_aside[0]
        email.notes.append(f"{len(extraction.set_aside):,} row(s) set aside; row {first.row_number}: {first.reason}")
    for table in extraction.tables:
        email.records += table.count
        result.fields |= {column: table.types.get(column, "text") for column in table.columns}
        eml = dict(zip(EML_FIELD_NAMES, extraction.eml.values_for(table), strict=True))
        shared = {key: value for key, value in eml.items() if key not in _ONLY_ON_REQUEST}
        room = most_records and most_records - len(result.records)
        for row in islice(decode_rows(table.rows), room):
            result.records.append(dict(zip(table.columns, row, strict=True)) | shared)
