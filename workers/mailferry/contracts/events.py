"""The five events. Each is a batch of one reader's emails."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from mailferry.contracts.records import EmailRef, ParsedEmail

Stage = Literal["poller", "parser", "writer", "acknowledger"]


class Event(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)

    type: str
    version: Literal[1] = 1
    reader: str

    def to_json(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self)


class EmailMatched(Event):
    """These emails passed the reader's filters, and their originals are in the ledger."""

    type: Literal["email.matched"] = "email.matched"
    emails: list[EmailRef]


class RecordsParsed(Event):
    """These emails were parsed completely."""

    type: Literal["records.parsed"] = "records.parsed"
    parsed_at: datetime
    emails: list[ParsedEmail]
    by_reference: Annotated[list[EmailRef], Field(description="Emails whose records wait in the ledger.")]


@dataclass(slots=True)
class FileSummary:
    attachment: str
    encoding: str
    records: int


@dataclass(slots=True)
class Summary:
    files: list[FileSummary]
    notes: list[str]


@dataclass(slots=True)
class WrittenEmail(EmailRef):
    records: int
    summary: Summary


class RecordsWritten(Event):
    """Each of `writers` has stored each of these emails."""

    type: Literal["records.written"] = "records.written"
    parsed_at: datetime
    written_at: datetime
    writers: list[str]
    emails: list[WrittenEmail]


@dataclass(slots=True, kw_only=True)
class SettledEmail(EmailRef):
    uidl: str = ""
    message_id: Annotated[str, Field(description="The Message-ID header.")] = ""
    upstream_message_id: Annotated[str | None, Field(description="Given by the queue the email came from.")] = None
    upstream_correlation_id: str | None = None


@dataclass(slots=True, kw_only=True)
class AcknowledgedEmail(SettledEmail):
    records: int


class EmailAcknowledged(Event):
    """These emails are imported."""

    type: Literal["email.acknowledged"] = "email.acknowledged"
    position: Annotated[int | None, Field(description="The reader's position afterwards; null unless IMAP.")]
    emails: list[AcknowledgedEmail]


@dataclass(slots=True, kw_only=True)
class FailedEmail(SettledEmail):
    stage: Stage
    code: Annotated[str, Field(description="Stable, for programs.")]
    reason: Annotated[str, Field(description="For people.")]
    written_by: Annotated[list[str], Field(description="The writers that had stored the email.")]


class EmailFailed(Event):
    """These emails are dead letters. A stage's own report, in its dead-letter queue, names them by `id` alone."""

    type: Literal["email.failed"] = "email.failed"
    emails: list[FailedEmail]
