"""How an email's records are stored when they are too big for a message: a JSON line, then each table's rows."""

import threading

import lz4.frame
import zstandard
from msgspec import json
from msgspec.structs import replace

from mailferry.contracts.records import ParsedEmail

_LABEL = json.Decoder(tuple[ParsedEmail, list[int]])


class _Codecs(threading.local):
    """Making one takes as long as using it on a small email, and one serves a single thread."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_CODECS = _Codecs()


def compress(content: bytes) -> bytes:
    """As an LZ4 frame if it is small, which spares the tables that Zstandard builds for each frame."""
    return lz4.frame.compress(content) if len(content) < 16_000 else _CODECS.compressor.compress(content)


def decompress(content: bytes) -> bytes:
    is_zstandard = content.startswith(zstandard.FRAME_HEADER)
    return _CODECS.decompressor.decompress(content) if is_zstandard else lz4.frame.decompress(content)


def pack(email: ParsedEmail) -> bytes:
    hollow = replace(email, tables=[replace(table, rows=b"") for table in email.tables])
    label = json.encode((hollow, [len(table.rows) for table in email.tables]))
    return compress(b"".join([label, b"\n", *(table.rows for table in email.tables)]))


def unpack(parcel: bytes) -> ParsedEmail:
    content = decompress(parcel)
    start = content.index(b"\n") + 1
    email, lengths = _LABEL.decode(content[:start])
    for table, length in zip(email.tables, lengths, strict=True):
        table.rows = content[start : start + length]
        start += length
    return email
