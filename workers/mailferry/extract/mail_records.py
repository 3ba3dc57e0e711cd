"""The records of the `email` and `attachments` formats."""

from email.utils import parsedate_to_datetime
from functools import cache
from hashlib import sha256
from mimetypes import MimeTypes

import pybase64

from mailferry.contracts.records import EmlFields, Table
from mailferry.contracts.rows import encode_cell, encode_rows
from mailferry.extract.finding import File
from mailferry.extract.header_text import header_text
from mailferry.extract.headers import values_in
from mailferry.extract.mime import Email
from mailferry.selection.attachments import extension

_EMAIL_COLUMNS = ("MessageID", "From", "To", "Cc", "Subject", "Date", "Body")
_ATTACHMENT_COLUMNS = (
    *("MessageID", "ContentType", "Charset", "Disposition"),
    *("Filename", "Size", "Sha256", "AttachmentRaw"),
)


def email_table(email: Email, eml: EmlFields, message_id: str, body: str, headers: tuple[str, ...]) -> Table:
    extra = _extra_fields(email, headers, _EMAIL_COLUMNS)
    date = _iso_date(header_text(email.fields.get("date", "")))
    row = (message_id, eml.from_address, eml.to_addresses, eml.cc_addresses, eml.subject, date, body, *extra.values())
    return Table("", (*_EMAIL_COLUMNS, *extra), encode_rows([row]), 1, kind="email")


def attachment_table(email: Email, file: File, message_id: str, headers: tuple[str, ...]) -> Table:
    label = file.label
    extra = _extra_fields(email, headers, _ATTACHMENT_COLUMNS)
    content_type = label.content_type or _types().get("." + extension(label.name), "application/octet-stream")
    facts = (message_id, content_type, label.charset, label.disposition, label.name)
    cells = [encode_cell(cell).encode() for cell in (*facts, str(len(file.data)), sha256(file.data).hexdigest())]
    # Base64 needs no escaping, which saves copying a large file several times over.
    cells += [pybase64.b64encode(file.data), *(encode_cell(value).encode() for value in extra.values())]
    pieces = [piece for cell in cells for piece in (cell, b"\t")]
    row = b"".join([*pieces[:-1], b"\n"])
    columns = (*_ATTACHMENT_COLUMNS, *extra)
    return Table(label.name, columns, row, 1, {"Size": "integer", "AttachmentRaw": "binary"}, "attachments")


@cache
def _types() -> dict[str, str]:
    return MimeTypes().types_map[True]


def _extra_fields(email: Email, headers: tuple[str, ...], taken: tuple[str, ...]) -> dict[str, str | None]:
    """A repeated header gives a line for each value, a missing one null."""
    extra: dict[str, str | None] = {}
    for given in headers:
        name = column = given.strip().removesuffix(":")
        if name.lower() in map(str.lower, taken) or name.lower().startswith("eml."):
            column = f"Header.{name}"
        values = values_in(email.header, name)
        if name and column.lower() not in map(str.lower, extra):
            extra[column] = "\n".join(map(header_text, values)) if values else None
    return extra


def _iso_date(date: str) -> str:
    try:
        return parsedate_to_datetime(date).isoformat()
    except ValueError, OverflowError, IndexError:
        return date
