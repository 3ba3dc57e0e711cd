"""Reading and writing IMAP's values (RFC 3501, section 9)."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any

from mailferry.sources.imap.protocol import Line

_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[()]|BODY\[[^\]]*\][^ ()]*|[^ ()"]+', re.IGNORECASE)
_ESCAPE = re.compile(rb"\\(.)")
_FETCH = re.compile(rb"\d+ FETCH ", re.IGNORECASE)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
MOST_UIDS = 500
"""In one command, which keeps it under the 8 kB and 1,000 emails that servers allow."""


def parse(line: Line, start: int = 0) -> list[Any]:
    """A response as nested lists of bytes, with None for NIL."""
    top: list[Any] = []
    current, parents = top, []
    literals = iter(line.literals)
    for token in _TOKEN.findall(line.text, start):
        first = token[0]
        if first == 34:  # "
            current.append(_ESCAPE.sub(rb"\1", token[1:-1]) if 92 in token else token[1:-1])
        elif first == 40:  # (
            parents.append(current)
            current = []
            parents[-1].append(current)
        elif first == 41:  # )
            current = parents.pop() if parents else top
        elif first == 123:  # {
            current.append(next(literals, None))
        else:
            current.append(None if token == b"NIL" else token)
    return top


def fetched(lines: Iterable[Line]) -> dict[int, dict[bytes, Any]]:
    """FETCH items by UID. Any body section is under `BODY[`. Unsolicited responses, which have no UID, are dropped."""
    emails: dict[int, dict[bytes, Any]] = {}
    for line in lines:
        if (opening := _FETCH.match(line.text)) and (values := parse(line, opening.end())):
            pairs = iter(values[0])
            items = {_item_name(name): value for name, value in zip(pairs, pairs, strict=False) if type(name) is bytes}
            if uid := items.get(b"UID"):
                emails.setdefault(int(uid), {}).update(items)
    return emails


@lru_cache(64)
def _item_name(name: bytes) -> bytes:
    head, bracket, _ = name.upper().partition(b"[")
    return head + bracket


@lru_cache(256)
def internal_date(text: bytes | None) -> datetime:
    try:
        moment = parsedate_to_datetime((text or b"").decode().replace("-", " ", 2))
    except ValueError:
        return datetime.now(UTC)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def search_date(day: date) -> str:
    return f"{day.day}-{_MONTHS[day.month - 1]}-{day.year:04}"


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def uid_sets(uids: Sequence[int]) -> Iterator[str]:
    """Ascending UIDs as sets of ranges, one set for each command."""
    for start in range(0, len(uids), MOST_UIDS):
        ranges: list[list[int]] = []
        for uid in uids[start : start + MOST_UIDS]:
            if ranges and ranges[-1][1] == uid - 1:
                ranges[-1][1] = uid
            else:
                ranges.append([uid, uid])
        yield ",".join(str(low) if low == high else f"{low}:{high}" for low, high in ranges)
