"""Reading and writing IMAP's values (RFC 3501, section 9)."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from string import ascii_letters, digits
from typing import Any

from mailferry.sources.imap.protocol import Line

QUOTED = rb'"[^"\\]*+(?>\\.[^"\\]*+)*+"'
"""Replies are taken apart by regular expressions: a loop over their tokens would cost more than all else in a poll."""


def parenthesised(depth: int) -> bytes:
    """The pattern of a list, nested no deeper than this."""
    inner = b"|" + parenthesised(depth - 1) if depth > 1 else b""
    return rb'\((?>[^()"]++|' + QUOTED + inner + rb")*+\)"


# A list that is unbalanced or too deep takes the rest of the line, so that no text in it passes for an item.
_VALUE = rb'[^ ()"]++|' + QUOTED + b"|" + parenthesised(40) + rb"|\(.*+"
_VALUES = re.compile(_VALUE, re.DOTALL)
_ITEMS = re.compile(rb"([\w.-]++\[?)(?:(?<=\[)[^\]]*+\][^ ]*+)? ++(" + _VALUE + b")", re.DOTALL)
_STRINGS = re.compile(QUOTED + rb"|\{\d+\}")
_ESCAPE = re.compile(rb"\\(.)")
# Every session is told of each flag that an acknowledger sets, so those lines outnumber the answers.
_FETCH = re.compile(rb"\d+ FETCH \((?!FLAGS \([^)]*\)\)$)", re.IGNORECASE)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
MOST_UIDS = 1000
"""That every server allows in one command."""
_MOST_RANGES = 300  # keeps a command under 8 kB


_FREE = (ascii_letters + digits).encode().translate(None, b"NIL")
_MASK = bytes.maketrans(_FREE, b"0" * len(_FREE))
_LONGEST_REMEMBERED = 2000


def by_shape[Layout](find_layout: Callable[[bytes], Layout]) -> Callable[[bytes], Layout]:
    """Remembers where things lie in a text. Replies about one program's emails differ only in letters and digits.

    `find_layout` sees all of those as zeros, apart from the letters of NIL.
    """
    remembered = lru_cache(512)(find_layout)
    return lambda text: (remembered if len(text) <= _LONGEST_REMEMBERED else find_layout)(text.translate(_MASK))


def unquoted(string: bytes) -> bytes:
    return _ESCAPE.sub(rb"\1", string[1:-1]) if b"\\" in string else string[1:-1]


def _value(text: bytes, literals: Iterator[bytes]) -> bytes | None:
    """None for NIL. A list stays as text, with any literals in it turned into quoted strings."""
    first = text[0]
    if first == 40:  # (
        if b"{" in text:
            return _STRINGS.sub(lambda found: found[0] if found[0][0] == 34 else _requoted(next(literals, b"")), text)
        return text
    if first == 34:  # "
        return unquoted(text)
    if first == 123:  # {
        return next(literals, None)
    return None if text == b"NIL" else text


def _requoted(literal: bytes) -> bytes:
    return quoted(literal.decode("latin-1")).encode("latin-1")


def parse(line: Line, start: int = 0) -> list[Any]:
    """The values of a response whose lists hold only atoms."""
    literals = iter(line.literals)
    values = ((text[:1] == b"(", _value(text, literals)) for text in _VALUES.findall(line.text, start))
    return [value[1:-1].split() if is_list and value else value for is_list, value in values]


def fetched(lines: Iterable[Line]) -> dict[int, dict[bytes, Any]]:
    """FETCH items by UID. Any body section is under `BODY[`. Unsolicited responses, which have no UID, are dropped."""
    emails: dict[int, dict[bytes, Any]] = {}
    for line in lines:
        if opening := _FETCH.match(line.text):
            text, literals, items = line.text[opening.end() :], iter(line.literals), {}
            for name, value in _item_places(text):
                items[text[name].upper()] = _value(text[value], literals)
            if uid := items.get(b"UID"):
                number = int(uid)
                emails[number] = emails[number] | items if number in emails else items
    return emails


@by_shape
def _item_places(text: bytes) -> list[tuple[slice, slice]]:
    return [(slice(*item.span(1)), slice(*item.span(2))) for item in _ITEMS.finditer(text)]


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
        spelled = [str(low) if low == high else f"{low}:{high}" for low, high in ranges]
        yield from (",".join(spelled[at : at + _MOST_RANGES]) for at in range(0, len(spelled), _MOST_RANGES))
