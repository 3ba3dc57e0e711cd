"""Turns a queue's message into an email."""

import base64
import hashlib
import re
from datetime import UTC, datetime
from email.utils import format_datetime
from urllib.parse import quote

from aiormq.abc import DeliveredMessage
from pydantic import ValidationError

from mailferry.contracts.envelope import Envelope
from mailferry.errors import BadEmail
from mailferry.extract.finding import looks_like_email
from mailferry.extract.header_text import storable
from mailferry.sources.intake import Screen
from mailferry.store.arrivals import Arrival

_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*+([{\[])")
_STRUCTURAL = re.compile(r"content-|mime-version$", re.IGNORECASE)
_TRACEPARENT = re.compile(r"[0-9a-f-]{55}")
_BOUNDARY = b"=_mailferry"  # base64 cannot hold it, and a fixed one makes a redelivery come out the same


def read_message(message: DeliveredMessage, screen: Screen) -> tuple[Arrival, str | None, bytes]:
    """The email, the setting that rejects it if one does, and its original. A malformed one has a `failure`."""
    properties, now = message.header.properties, datetime.now(UTC)
    upstream = {
        key: storable(value) if (value := getattr(properties, key)) else None
        for key in ("message_id", "correlation_id", "reply_to")
    }
    uidl = upstream["message_id"] or hashlib.sha256(message.body).hexdigest()
    arrived_at = min(properties.timestamp or now, now)
    try:
        content = _email_in(message.body)
        arrival, rejected_by = screen(uidl, content, len(content), arrived_at)
    except BadEmail as malformed:
        content, rejected_by = message.body, None
        arrival = Arrival(uidl, "", "", "", arrived_at, len(content), failure=malformed)
    arrival.upstream = upstream
    traceparent = (properties.headers or {}).get("traceparent")
    if isinstance(traceparent, str) and _TRACEPARENT.fullmatch(traceparent):
        arrival.traceparent = traceparent
    return arrival, rejected_by, content


def _email_in(body: bytes) -> bytes:
    if opening := _JSON.match(body):
        try:
            return _compose(Envelope.model_validate_json(body[opening.start(1) :]))
        except ValidationError as error:
            faults = (
                f"{'.'.join(map(str, fault['loc']))[:80] or 'the body'}: {fault['msg']}"
                for fault in error.errors(include_input=False)[:5]
            )
            reason = f"the message is not a valid JSON envelope ({'; '.join(faults)})"
    elif looks_like_email(body):
        return body
    else:
        reason = "the message is neither an email with its headers nor a JSON envelope"
    raise BadEmail("malformed_message", f"{reason}. Have the producer send it again, and discard this one.")


def _compose(envelope: Envelope) -> bytes:
    """By hand, as the standard library takes longer over one email than the rest of the pipeline does."""
    subject = envelope.subject
    if not subject.isprintable() or "=?" in subject:
        subject = f"=?utf-8?b?{base64.b64encode(subject.encode()).decode()}?="
    headers = [
        ("From", envelope.sender),
        ("To", ", ".join(envelope.to)),
        ("Cc", ", ".join(envelope.cc)),
        ("Subject", subject),
        ("Date", envelope.date and format_datetime(envelope.date)),
        ("Message-ID", envelope.message_id),
        *((name, value) for name, value in envelope.headers.items() if not _STRUCTURAL.match(name)),
        ("MIME-Version", "1.0"),
    ]
    bodies = [
        _leaf(f"text/{kind}; charset=utf-8", "inline", text.encode())
        for kind, text in (("plain", envelope.text), ("html", envelope.html))
        if text is not None
    ]
    parts = [_multipart(b"alternative", bodies)] if len(bodies) > 1 else bodies
    for each in envelope.attachments:
        content_type = each.content_type + (f"; charset={each.charset}" if each.charset else "")
        parts.append(_leaf(content_type, f"attachment; filename*=utf-8''{quote(each.filename, safe='')}", each.content))
    header = "".join(f"{name}: {value}\r\n" for name, value in headers if value).encode()
    return header + _multipart(b"mixed", parts or [_leaf("text/plain", "inline", b"")])


def _leaf(content_type: str, disposition: str, content: bytes) -> bytes:
    label = f"Content-Type: {content_type}\r\nContent-Disposition: {disposition}\r\nContent-Transfer-Encoding: base64"
    return label.encode() + b"\r\n\r\n" + base64.encodebytes(content).replace(b"\n", b"\r\n")


def _multipart(kind: bytes, parts: list[bytes]) -> bytes:
    boundary = b"%b_%b" % (_BOUNDARY, kind)
    inside = b"".join(b"--%b\r\n%b\r\n" % (boundary, part) for part in parts)
    return b'Content-Type: multipart/%b; boundary="%b"\r\n\r\n%b--%b--\r\n' % (kind, boundary, inside, boundary)
