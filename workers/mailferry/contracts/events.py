"""The five events. Each is a batch of one reader's emails."""

from typing import Annotated, Literal, Self

from msgspec import DecodeError, Meta, Struct, json

from mailferry.contracts.records import EmailRef, Moment, ParsedEmail

Stage = Literal["poller", "parser", "writer", "acknowledger"]


class Unreadable(Exception):
    """The message does not fit the contract."""


class Event(Struct, kw_only=True):
    type: str
    version: Literal[1] = 1
    reader: str

    def to_json(self) -> bytes:
        return json.encode(self)

    @classmethod
    def from_json(cls, message: bytes) -> Self:
        try:
            return json.decode(message, type=cls)
        except DecodeError, UnicodeError, RecursionError:  # whose text may quote the message
            raise Unreadable(f"it is no {cls.__name__} of a version that is known here") from None


class EmailMatched(Event, kw_only=True):
    """These emails passed the reader's filters, and their originals are in the ledger."""

    type: Literal["email.matched"] = "email.matched"
    emails: list[EmailRef]


class RecordsParsed(Event, kw_only=True):
    """These emails were parsed completely."""

    type: Literal["records.parsed"] = "records.parsed"
    parsed_at: Moment
    emails: list[ParsedEmail]
    by_reference: Annotated[list[EmailRef], Meta(description="Emails whose records wait in the ledger.")]


class FileSummary(Struct, gc=False):
    attachment: str
    encoding: str
    records: int


class Summary(Struct, gc=False):
    files: list[FileSummary]
    notes: list[str]


class WrittenEmail(EmailRef):
    records: int
    summary: Summary


class RecordsWritten(Event, kw_only=True):
    """Each of `writers` has stored each of these emails."""

    type: Literal["records.written"] = "records.written"
    parsed_at: Moment
    written_at: Moment
    writers: list[str]
    emails: list[WrittenEmail]


class SettledEmail(EmailRef, kw_only=True):
    uidl: str = ""
    message_id: Annotated[str, Meta(description="The Message-ID header.")] = ""
    upstream_message_id: Annotated[str | None, Meta(description="Given by the queue the email came from.")] = None
    upstream_correlation_id: str | None = None


class AcknowledgedEmail(SettledEmail, kw_only=True):
    records: int


class EmailAcknowledged(Event, kw_only=True):
    """These emails are imported."""

    type: Literal["email.acknowledged"] = "email.acknowledged"
    position: Annotated[int | None, Meta(description="The reader's position afterwards; null unless IMAP.")]
    emails: list[AcknowledgedEmail]


class FailedEmail(SettledEmail, kw_only=True):
    stage: Stage
    code: Annotated[str, Meta(description="Stable, for programs.")]
    reason: Annotated[str, Meta(description="For people.")]
    written_by: Annotated[list[str], Meta(description="The writers that had stored the email.")]


class EmailFailed(Event, kw_only=True):
    """These emails are dead letters. A stage's own report, in its dead-letter queue, names them by `id` alone."""

    type: Literal["email.failed"] = "email.failed"
    emails: list[FailedEmail]
