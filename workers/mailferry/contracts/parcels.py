"""How an email's records are stored when they are too big for a message: a JSON line, then each table's rows."""

from dataclasses import replace

import zstandard
from pydantic import TypeAdapter

from mailferry.contracts.records import ParsedEmail

_LABEL = TypeAdapter(tuple[ParsedEmail, list[int]])


def compress(content: bytes) -> bytes:
    return zstandard.compress(content, level=1)


def decompress(content: bytes) -> bytes:
    return zstandard.decompress(content)


def pack(email: ParsedEmail) -> bytes:
    hollow = replace(email, tables=[replace(table, rows=b"") for table in email.tables])
    label = _LABEL.dump_json((hollow, [len(table.rows) for table in email.tables]))
    return compress(b"".join([label, b"\n", *(table.rows for table in email.tables)]))


def unpack(parcel: bytes) -> ParsedEmail:
    content = decompress(parcel)
    start = content.index(b"\n") + 1
    email, lengths = _LABEL.validate_json(content[:start])
    for table, length in zip(email.tables, lengths, strict=True):
        table.rows = content[start : start + length]
        start += length
    return email
