"""The records of one email. Structs, because a pydantic model costs too much to build per email."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

FieldType = Literal["text", "integer", "decimal", "date", "datetime", "boolean", "binary"]
"""Cells spell these canonically: `-12`, `1532.60`, `2016-03-11`, `2016-03-11T09:30:00`, `true`, base64."""

RecordKind = Literal["data", "email", "attachments"]
Moment = Annotated[datetime, Meta(tz=True)]

# `CCAdresses` has one d, as existing integrations spell it.
EML_FIELD_NAMES = (
    "EML.Uidl",
    "EML.ReadState",
    "EML.Header",
    "EML.FromAddress",
    "EML.ToAddresses",
    "EML.CCAdresses",
    "EML.Subject",
    "EML.Body",
    "EML.Attachment",
)


def read_state(reader: str, uidvalidity: int | None, uidl: str) -> str:
    """EML.ReadState, which only IMAP has."""
    return "" if uidvalidity is None else f"{reader}:{uidvalidity}:{uidl}"


class Table(Struct, gc=False):
    """The records of one attachment, of the body, or about the email itself."""

    attachment: Annotated[str, Meta(description="EML.Attachment: the file these records came from, or empty.")]
    columns: tuple[str, ...]
    rows: Annotated[bytes, Meta(description="Base64 of a line per record, in Postgres's COPY text format.")]
    count: int
    types: Annotated[dict[str, FieldType], Meta(description="The columns that are not text.")] = field(
        default_factory=dict
    )
    kind: RecordKind = "data"
    sparse: Annotated[bool, Meta(description="Columns come and go with the data, as in JSON and XML.")] = False
    encoding: Annotated[str, Meta(description="How the file's bytes were decoded; empty for workbooks.")] = ""
    sha256: Annotated[str, Meta(description="Of the file, when the reader skips re-sent files.")] = ""


class EmlFields(Struct, gc=False):
    """The EML fields that all of an email's records share."""

    uidl: str
    read_state: str
    header: str
    from_address: str
    to_addresses: str
    cc_addresses: str
    subject: str
    body: str

    def values_for(self, table: Table) -> tuple[str, ...]:
        """In the order of EML_FIELD_NAMES."""
        return (
            self.uidl,
            self.read_state,
            self.header,
            self.from_address,
            self.to_addresses,
            self.cc_addresses,
            self.subject,
            self.body,
            table.attachment,
        )


class EmailRef(Struct, gc=False):
    """Names one dispatch of one import of an email."""

    id: Annotated[int, Meta(description="The email's ledger row.")]
    import_id: Annotated[str, Meta(description="The UUID that keys receipts and idempotency keys.")]
    dispatch: Annotated[int, Meta(description="Goes up at each retry; an older dispatch is ignored.")]


class ParsedEmail(EmailRef):
    """An email with all of its records. Of two emails, the older has the lower (arrived_at, id)."""

    arrived_at: Moment
    eml: EmlFields
    tables: list[Table]
    notes: Annotated[list[str], Meta(description="What was passed over, such as a logo or another sheet.")]
