"""Address headers (RFC 5322 section 3.4). Structure is read before decoding, so no name can pose as an address."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from mailferry.extract.header_text import header_text, plain_text

_QUOTED = r'"(?>[^"\\]++|\\.?)*+'
# An encoded word is one token, whatever punctuation its sender left in it.
_TOKEN = re.compile(rf'{_QUOTED}"?|=\?[^?\s]*+\?[bBqQ]\?[^?]*+\?=|[(<>,:;]|\s++|[^"(<>,:;\s=]++|=', re.ASCII)
_COMMENT_MARK = re.compile(r"\\.|[()]")
_ADDRESS = re.compile(rf'(?>{_QUOTED}"|[^\s@"<>]++)++(?:@[^\s@"<>]++)?', re.ASCII)
_QUOTED_PAIR = re.compile(r"\\(.)")
_LONGEST_REMEMBERED = 500


class Mailbox(NamedTuple):
    name: str
    address: str
    spelled: str
    """`"Name" <address>`, or the bare address when there is no name."""


NOBODY = Mailbox("", "", "")


@dataclass(slots=True)
class _Entry:
    """What lies between two commas."""

    words: list[str] = field(default_factory=lambda: [""])
    brackets: list[str] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)


def mailboxes(raw: str) -> tuple[Mailbox, ...]:
    """The mailboxes of a raw header value, with groups flattened."""
    return _remembered(raw) if len(raw) <= _LONGEST_REMEMBERED else _parse(raw)


def spelled(raw: str) -> str:
    found = mailboxes(raw)
    return found[0].spelled if len(found) == 1 else ", ".join([mailbox.spelled for mailbox in found])


def _parse(raw: str) -> tuple[Mailbox, ...]:
    found = []
    names: list[str] = []  # an unquoted `Doe, John <j@x>` is one mailbox
    for entry in _entries(raw):
        words = [word for word in entry.words if word]
        if entry.brackets:
            found.append(_mailbox(", ".join([*names, _phrase(words)]), _only_address(entry.brackets)))
        elif address := _only_address([word for word in words if _has_domain(word)]):
            rest = [word for word in words if word != address]
            found.append(_mailbox(_phrase(rest) or " ".join(entry.comments), address))
        else:
            names.extend([_phrase(words)] if words else entry.comments)
            continue
        names = []
    if names and not found:
        name = ", ".join(names)
        local = name == raw and re.fullmatch(r"[\w.+-]+", name)  # such as MAILER-DAEMON
        found.append(_mailbox("", name) if local else _mailbox(name, ""))
    return tuple(mailbox for mailbox in found if mailbox.spelled)


_remembered = lru_cache(maxsize=2048)(_parse)


def _entries(raw: str) -> list[_Entry]:
    entries = [_Entry()]
    pieces: list[str] = []  # of the word or bracket being read
    bracketed = False
    position = 0
    while match := _TOKEN.match(raw, position):
        token, position, entry = match[0], match.end(), entries[-1]
        if token == "(":
            position = _comment_end(raw, position)
            entry.comments.append(raw[match.end() : position].removesuffix(")"))
        elif token == "<" or token == ">" or (not bracketed and (token in ",:;" or token[0] in " \t")):
            (entry.brackets if bracketed else entry.words).append("".join(pieces).strip(" \t"))
            pieces, bracketed = [], token == "<"
            if token == ":" and not entry.brackets:  # what came before names a group
                entries[-1] = _Entry()
            elif token in ",;":
                entries.append(_Entry())
        elif token == ":":  # what came before is an obsolete route, or `mailto`
            pieces = []
        else:
            pieces.append(token)
    (entries[-1].brackets if bracketed else entries[-1].words).append("".join(pieces).strip(" \t"))
    return entries


def _comment_end(raw: str, position: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(raw, position):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if not depth:
            return mark.end()
    return len(raw)


def _has_domain(word: str) -> bool:
    return "@" in word.rpartition('"')[2].rpartition("?=")[2] and _ADDRESS.fullmatch(word) is not None


def _only_address(candidates: list[str]) -> str:
    """Of two addresses in one mailbox nobody can say which sent the email, so neither is believed."""
    distinct = {candidate for candidate in candidates if "@" in candidate} or set(candidates[-1:])
    address = distinct.pop() if len(distinct) == 1 else ""
    return address if _has_domain(address) or ("@" not in address and _ADDRESS.fullmatch(address)) else ""


def _phrase(words: list[str]) -> str:
    return " ".join(
        _QUOTED_PAIR.sub(r"\1", word[1:].removesuffix('"')) if word.startswith('"') else word for word in words
    )


def _mailbox(raw_name: str, raw_address: str) -> Mailbox:
    name, address = header_text(raw_name).strip(), plain_text(raw_address)
    escaped = name.replace("\\", "\\\\").replace('"', '\\"')
    return Mailbox(name, address, f'"{escaped}" <{address}>' if name else address)
