"""The types and names of an email's parts, from its BODYSTRUCTURE (RFC 3501, section 7.4.2)."""

import re

from mailferry.extract.headers import part_name
from mailferry.sources.imap.syntax import QUOTED, parenthesised, unquoted

_PIECES = {b"string": QUOTED, b"pairs": rb"(?:\((?>%s[ ]%s[ ]?)*+\)|NIL)" % (QUOTED, QUOTED), b"list": parenthesised(4)}
_PART = re.compile(
    rb"""
    \(+ "([^"]*+)" [ ] "([^"]*+)" [ ] (%(pairs)s)            # type, subtype, parameters
    (?: [ ] (?:NIL|%(string)s) ){3} (?> [ ] \d++ ){1,2}+      # id, description, encoding, size, lines
    [ ] (?:NIL|%(string)s) [ ] (?: NIL | \( %(string)s [ ] (%(pairs)s) \) )  # MD5, disposition
    (?: (?> [^()"]++ | %(string)s | %(list)s )*+ \) )         # further extensions
    (?> [ ]? %(string)s (?> [^()"]++ | %(string)s | %(list)s )*+ \) )*+ [ ]?  # the multiparts that end here
    | (.+)
    """
    % _PIECES,
    re.VERBOSE | re.DOTALL,
)
_PAIR = re.compile(rb"(%s) (%s)" % (QUOTED, QUOTED))


def leaves(structure: bytes | None) -> list[tuple[str, str]] | None:
    """Each leaf's content type and file name.

    None if only a download can tell: for an attached email, or a description that is malformed or has no dispositions.
    """
    found = []
    for kind, subtype, parameters, disposition, not_understood in _PART.findall(structure or b""):
        if not_understood:
            return None
        found.append(((kind + b"/" + subtype).lower().decode("latin-1"), _name(parameters, disposition)))
    return found or None


def _name(*parameters: bytes) -> str:
    names = {}
    for pairs in parameters:
        for key, value in _PAIR.findall(pairs) if b"name" in pairs.lower() else ():
            names[key[1:-1].lower()] = unquoted(value)
    return part_name(names) if names else ""
