"""Header blocks: where one ends, its fields, and the envelope that the filters look at."""

import re

from msgspec import Struct

from mailferry.extract.addresses import NOBODY, mailboxes
from mailferry.extract.header_text import header_text, plain_text

_LINE_FEED = 10
_TIDY_BLOCK = re.compile(rb"((?>[\w-]++:.*+\n(?>[ \t].*+\n)*+)*+)\r?\n")
_BLANK_LINE = re.compile(rb"^\r?\n", re.MULTILINE)
_LINE = re.compile(rb".+\n?")
_FIELD_START = re.compile(rb"[\w.!#$%&*+/^`|~-]++[ \t]*+:")
_PARAMETER_START = re.compile(rb"[\w*-]++=")
_PREFIX = re.compile(rb"(?:\xef\xbb\xbf)?[\r\n]*+(?:>?From (?![ \t]*+:).*+\n)?")


class Envelope(Struct):
    name: str
    address: str
    from_address: str
    subject: str
    message_id: str


def read_envelope(header: bytes) -> Envelope:
    """Who sent an email and about what, from the whole email or any of its header lines."""
    return envelope_of(fields_of(_header_of(header)))


def envelope_of(fields: dict[str, str]) -> Envelope:
    senders = mailboxes(fields.get("from", ""))
    name, address, from_address = senders[0] if senders else NOBODY
    subject = header_text(fields.get("subject", "")).strip(" \t")
    return Envelope(name, address, from_address, subject, plain_text(fields.get("message-id", "")))


def fields_of(header: str) -> dict[str, str]:
    """The first raw value of each field of an unfolded header, by lower-case name."""
    fields = {}
    for line in reversed(header.split("\n")):
        name, colon, value = line.partition(":")
        if colon:
            fields[name.rstrip().lower()] = value.strip(" \t")
    return fields


def values_in(header: str, name: str) -> list[str]:
    """The values of every header of that name, in order. Encoded words stay encoded."""
    lines = (line.partition(":") for line in header.split("\n"))
    return [value.strip(" \t") for key, colon, value in lines if colon and key.rstrip().lower() == name.lower()]


def unfold(block: bytes) -> str:
    """One raw `Name: value` to a line."""
    return block.decode("latin-1").replace("\r", "").replace("\n ", " ").replace("\n\t", " ").rstrip("\n")


def trim_email(raw: bytes) -> tuple[bytes, int]:
    """The email with usable line ends, and where it starts: after any BOM, blank lines or mbox `From ` line."""
    if _LINE_FEED not in raw:
        raw = raw.replace(b"\r", b"\n")
    prefix = _PREFIX.match(raw)
    return raw, prefix.end() if prefix else 0


def split_header(raw: bytes, start: int, end: int) -> tuple[bytes, int]:
    """The header block at `start`, and where its body begins."""
    if tidy := _TIDY_BLOCK.match(raw, start, end):
        return tidy[1], tidy.end()
    blank = _BLANK_LINE.search(raw, start, end)
    stop, body = blank.span() if blank else (end, end)
    # A junk line among headers is dropped, so that it hides none of them. But junk that runs to the end of the
    # block is a body whose sender forgot the blank line.
    lines: list[bytes] = []
    junk_start = junk_lines = 0
    for match in _LINE.finditer(raw, start, stop):
        line = match[0]
        if _FIELD_START.match(line) or (line[0] in b" \t" and lines and not junk_lines):
            lines.append(line)
            junk_lines = 0
        elif lines and not junk_lines and lines[-1].rstrip().endswith(b";") and _PARAMETER_START.match(line):
            lines.append(b" " + line)
        else:
            junk_start = junk_start if junk_lines else match.start()
            junk_lines += 1
            if junk_lines > 20 or line.startswith(b"--"):
                return b"".join(lines), junk_start
    if junk_lines > 1 or (junk_lines and (not lines or not raw[body : min(end, body + 80)].strip())):
        body = junk_start
    return b"".join(lines), body


def _header_of(raw: bytes) -> str:
    raw, start = trim_email(raw)
    return unfold(split_header(raw, start, len(raw))[0])
