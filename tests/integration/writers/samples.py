"""Parsed emails, as the parser hands them to writers."""

from datetime import UTC, datetime, timedelta
from uuid import NAMESPACE_OID, uuid5

from pydantic import TypeAdapter

from mailferry.config.reading import Reading
from mailferry.config.writers import WriterOptions
from mailferry.contracts.records import EmlFields, ParsedEmail, Table
from mailferry.contracts.rows import encode_rows

OPTIONS = TypeAdapter(WriterOptions)
USUAL_EML = [
    *("EML.Uidl", "EML.ReadState", "EML.FromAddress", "EML.ToAddresses", "EML.CCAdresses", "EML.Subject"),
    "EML.Attachment",
]


def table(columns, *rows, attachment="orders.csv", **more):
    columns = tuple(columns.split(",")) if isinstance(columns, str) else tuple(columns)
    return Table(attachment, columns, encode_rows(rows), len(rows), **more)


def email(number, *tables, arrived=None, subject="Orders", body="See attached."):
    eml = EmlFields(
        str(number),
        f"orders:7:{number}",
        "Subject: Orders\n",
        '"Web Orders" <orders@shop.example>',
        "intake@example.com",
        "",
        subject,
        body,
    )
    arrived_at = datetime(2026, 9, 13, tzinfo=UTC) + timedelta(minutes=number if arrived is None else arrived)
    return ParsedEmail(number, str(uuid5(NAMESPACE_OID, str(number))), 1, arrived_at, eml, list(tables), [])


async def nobody_is_earlier(_email_id):
    pass


def open_writer(destinations, options, wait=nobody_is_earlier, **reading):
    return destinations.open("orders", Reading(**reading), OPTIONS.validate_python(options), wait)
