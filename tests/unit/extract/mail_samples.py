"""Builds emails byte by byte, since a mail library would repair the faults under test."""

import base64
import io
import zipfile

from mailferry.config.reading import Reading
from mailferry.contracts.rows import decode_rows
from mailferry.extract.emails import extract_email

CSV = b"sku,quantity\r\nA-1,2\r\nB-2,30\r\n"
ROWS = [["A-1", "2"], ["B-2", "30"]]
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(40)
HEADER = (
    b"From: Web Orders <orders@shop.example>\r\nTo: intake@example.com\r\nSubject: Orders\r\nMessage-ID: <1@shop>\r\n"
)
TEXT = b"Content-Type: text/plain\r\n\r\nHere it is."


def attachment(
    name="orders.csv", data=CSV, content_type="application/octet-stream", *, encoded=None, encoding="base64"
):
    disposition = f'Content-Disposition: attachment; filename="{name}"\r\n' if name else ""
    header = f"Content-Type: {content_type}\r\n{disposition}Content-Transfer-Encoding: {encoding}\r\n\r\n"
    return header.encode() + (base64.encodebytes(data).replace(b"\n", b"\r\n") if encoded is None else encoded)


def multipart(*parts, boundary=b"outer", subtype=b"mixed"):
    body = b"".join(b"--%s\r\n%s\r\n" % (boundary, part) for part in parts)
    return b'Content-Type: multipart/%s; boundary="%s"\r\n\r\n%s--%s--\r\n' % (subtype, boundary, body, boundary)


def mail(*parts, boundary=b"outer"):
    return HEADER + multipart(TEXT, *parts, boundary=boundary)


def forward(*parts):
    return b"Content-Type: message/rfc822\r\n\r\n" + mail(*parts, boundary=b"inner")


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def extract(raw, **options):
    return extract_email(raw, Reading(**options))


def rows_by_file(extraction):
    return [(table.attachment, list(decode_rows(table.rows))) for table in extraction.tables]


def records(extraction):
    tables = extraction.tables
    return [dict(zip(table.columns, row, strict=True)) for table in tables for row in decode_rows(table.rows)]
