"""Splits an email into its leaf parts (RFC 2046), copying and decoding nothing until it is asked for.

No library does this job: the standard one is slow and cannot give an attached email's bytes back, and the fast ones
cannot tell a truncated email from a whole one.
"""

import os
import re
from functools import lru_cache

from msgspec import Struct, field
from msgspec.structs import replace

from mailferry.config.reading import Limits
from mailferry.extract.header_text import file_name, parameter_text, parameters
from mailferry.extract.headers import fields_of, split_header, trim_email, unfold
from mailferry.extract.limits import over_limit
from mailferry.extract.mime_encodings import decode_content

_DEEPEST_MULTIPART = 50
_LONGEST_REMEMBERED = 500
_BODY_TYPES = ("text/plain", "text/html")
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_WORD = re.compile(r"[\w.:-]+", re.ASCII)
_DELIMITER_END = re.compile(rb"(--)(?![\w-]).*\n?|[ \t\r]*+(?:\n|\Z)")
_NAMED_PART = re.compile(rb"\bfilename[*\d]*+=|;\s*+name[*\d]*+=", re.IGNORECASE)
_PLAIN_NAME = re.compile(rb'name="([\w.-]++(?> [\w.-]++)*+)"')
_STAND_IN = os.urandom(8).hex()  # which no sender can know
_NAMED_STAND_IN = f'name="{_STAND_IN}"'.encode()
_VISIBLE = re.compile(rb"\S")


class Label(Struct, frozen=True):
    """What a part's headers say about it."""

    content_type: str = ""
    name: str = ""
    charset: str = ""
    disposition: str = ""
    encoding: str = ""
    flowed: bool = False
    delete_space: bool = False


class Part(Struct):
    label: Label
    encoded: memoryview
    alternative: bool
    """Whether it is one of several renderings of the same text."""
    is_body: bool

    def decode(self) -> tuple[bytes, bool]:
        return decode_content(self.encoded, self.label.encoding)


class Email(Struct):
    raw: bytes
    header: str
    fields: dict[str, str]
    parts: list[Part] = field(default_factory=list)
    truncated: bool = False
    """Whether it stops before its end. Its last part is then incomplete, and others may be missing."""
    doubt: str = ""
    """Damage that may hide an attachment."""
    hides_a_file: bool = False
    """Whether it evidently does."""


def parse_email(raw: bytes, limits: Limits) -> Email:
    raw, start = trim_email(raw)
    block, body = split_header(raw, start, len(raw))
    header = unfold(block)
    email = Email(raw, header, fields_of(header))
    label, boundary = _read_label(email.fields, "text/plain")
    if boundary:
        email.truncated = not _split(email, label, boundary, body, len(raw), False, 1, limits)
        return email
    part = _add_leaf(email, label, body, len(raw), False)
    if label.encoding == "base64" and not part.is_body:
        email.truncated = _stops_within_base64(raw, body)
    if not block:
        email.doubt = "it has no headers"
    elif body == len(raw) and (not raw.endswith(b"\n") or not part.is_body):
        email.doubt = "it stops after its headers"
        email.truncated = not part.is_body
    return email


def _split(
    email: Email, label: Label, boundary: bytes, start: int, end: int, alternative: bool, depth: int, limits: Limits
) -> bool:
    """Adds a multipart's leaves to the email. Returns whether it was properly closed."""
    if depth > _DEEPEST_MULTIPART:
        raise over_limit("nesting", f"its multiparts lie more than {_DEEPEST_MULTIPART} deep", settable=False)
    raw = email.raw
    alternative = alternative or label.content_type == "multipart/alternative"
    default_type = "message/rfc822" if label.content_type == "multipart/digest" else "text/plain"
    spans, closed = _spans(raw, boundary, start, end, limits)
    if not spans:
        _add_leaf(email, label, start, end, alternative)
        return True
    for part_start, part_end in spans:
        block, body = split_header(raw, part_start, part_end)
        part_label, inner_boundary = _recall_label(block, default_type)
        if inner_boundary:
            # Senders forget to close an inner multipart; the outer one's next delimiter shows where it ends.
            _split(email, part_label, inner_boundary, body, part_end, alternative, depth + 1, limits)
        elif block or body < part_end:
            _add_leaf(email, part_label, body, part_end, alternative)
    if len(email.parts) > limits.members:
        raise over_limit("members", f"it has more than {limits.members:,} parts")
    if closed is None and depth == 1:
        email.doubt = "its last boundary is not a closing one"
    return closed is not False


def _spans(
    raw: bytes, boundary: bytes, start: int, end: int, limits: Limits
) -> tuple[list[tuple[int, int]], bool | None]:
    """Where each part lies, and whether the last is closed: None if by an ordinary delimiter, as scripts often do."""
    marker = b"\n--" + boundary
    spans = []
    opened = -1
    position = start - 1
    # The search goes on past a closing delimiter, which some scripts write after every part.
    while (found := raw.find(marker, position, end)) >= 0:
        position = found + len(marker)
        if rest := _DELIMITER_END.match(raw, position, end):
            if opened >= 0:
                spans.append((opened, max(opened, found - (raw[found - 1] == 13))))
                if len(spans) > limits.members:
                    raise over_limit("members", f"it has more than {limits.members:,} parts")
            opened = -1 if rest[1] else rest.end()
            position = rest.end() - 1
    if opened < 0:
        return spans, True
    if spans and raw[opened - 1] == 10 and not _VISIBLE.search(raw, opened, end):
        return spans, None
    return [*spans, (opened, end)], False


def _add_leaf(email: Email, label: Label, start: int, end: int, alternative: bool) -> Part:
    if label.content_type.startswith("multipart/") and not label.name:
        email.doubt = "it declares several parts but its boundary marks none"
        email.hides_a_file |= _NAMED_PART.search(email.raw, start, end) is not None
        label = replace(label, content_type="text/plain")
    is_body = not label.name and label.content_type in _BODY_TYPES and label.disposition != "attachment"
    part = Part(label, memoryview(email.raw)[start:end], alternative, is_body)
    email.parts.append(part)
    return part


def _stops_within_base64(raw: bytes, body: int) -> bool:
    """With no boundary to close it, a part's only sign of being cut is a last line that does not add up."""
    *before, last = raw[max(body, len(raw) - 1000) :].split() or [b""]
    whole_line_before = len(before[-1]) % 4 == 0 if before else len(raw) - body <= 1000
    return whole_line_before and len(last) % 4 != 0 and last.replace(b"+", b"A").replace(b"/", b"A").isalnum()


def _part_label(block: bytes, default_type: str) -> tuple[Label, bytes]:
    return _read_label(fields_of(unfold(block)), default_type)


_remembered_label = lru_cache(maxsize=512)(_part_label)


def _recall_label(block: bytes, default_type: str) -> tuple[Label, bytes]:
    """As _part_label. The parts of one program's emails mostly differ in nothing but a file's name."""
    if len(block) > _LONGEST_REMEMBERED:
        return _part_label(block, default_type)
    if named := _PLAIN_NAME.search(block):
        label, boundary = _remembered_label(block.replace(named[0], _NAMED_STAND_IN), default_type)
        if label.name == _STAND_IN:
            return replace(label, name=named[1].decode()), boundary
    return _remembered_label(block, default_type)


def _read_label(fields: dict[str, str], default_type: str) -> tuple[Label, bytes]:
    """The label, and the boundary if it is that of a multipart."""
    declared = fields.get("content-type", "")
    media_type = _MEDIA_TYPE.search(declared.partition(";")[0])
    content_type = media_type[0].lower() if media_type else default_type
    found = parameters(declared) if "=" in declared else {}
    if content_type.startswith("multipart/") and (
        boundary := found.get("boundary") or parameter_text(found, "boundary")
    ):
        return Label(content_type), boundary.rstrip().encode("latin-1", "replace")
    disposition = fields.get("content-disposition", "")
    label = Label(
        content_type,
        file_name(found | parameters(disposition)),
        _first_word(found.get("charset", "")),
        _first_word(disposition),
        _first_word(fields.get("content-transfer-encoding", "")).replace("-", ""),
        found.get("format", "").lower() == "flowed",
        found.get("delsp", "").lower() == "yes",
    )
    return label, b""


def _first_word(raw: str) -> str:
    word = _WORD.search(raw)
    return word[0].lower() if word else ""
