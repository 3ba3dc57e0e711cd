"""The types and names of an email's parts, from its BODYSTRUCTURE (RFC 3501, section 7.4.2)."""

import re

from mailferry.extract.header_text import file_name
from mailferry.sources.imap.syntax import QUOTED, by_shape, parenthesised, unquoted

_PIECES = {b"string": QUOTED, b"pairs": rb"(?:\((?>%s[ ]%s[ ]?)*+\)|NIL)" % (QUOTED, QUOTED), b"list": parenthesised(4)}
_PART = re.compile(
    rb"""
    \(+ "([^"]*+)" [ ] "([^"]*+)" [ ] (%(pairs)s)            # type, subtype, parameters
    (?: [ ] (?:NIL|%(string)s) ){3} (?> [ ] \d++ ){1,2}+      # id, description, encoding, size, lines
    [ ] (?:NIL|%(string)s) [ ] (?: NIL | \( %(string)s [ ] (%(pairs)s) \) )  # MD5, disposition
    (?: (?> [^()"]++ | %(string)s | %(list)s )*+ \) )         # further extensions
    (?> [ ]? %(string)s (?> [^()"]++ | %(string)s | %(list)s )*+ \) )*+ [ ]?  # the multiparts that end here
    | (?P<not_understood>.+)
    """
    % _PIECES,
    re.VERBOSE | re.DOTALL,
)
_PAIR = re.compile(rb"(%s) (%s)" % (QUOTED, QUOTED))


def leaves(structure: bytes) -> list[tuple[str, str]] | None:
    """Each leaf's content type and file name.

    None if only a download can tell: for an attached email, or a description that is malformed or has no dispositions.
    """
    found = []
    for kind, subtype, parameters in _leaf_places(structure):
        names = {}
        for key, value in parameters:
            if "name" in (name := structure[key].decode("latin-1").lower()):
                names[name] = unquoted(structure[value]).decode("latin-1")
        content_type = (structure[kind] + b"/" + structure[subtype]).lower().decode("latin-1")
        found.append((content_type, file_name(names) if names else ""))
    return found or None


@by_shape
def _leaf_places(structure: bytes) -> list[tuple[slice, slice, list[tuple[slice, slice]]]]:
    """Where each leaf has its type, its subtype, and the keys and values of its parameters and its disposition's."""
    places = []
    for part in _PART.finditer(structure):
        if part["not_understood"]:
            return []
        pairs = [pair for group in (3, 4) if part[group] for pair in _PAIR.finditer(structure, *part.span(group))]
        parameters = [(slice(pair.start() + 1, pair.end(1) - 1), slice(*pair.span(2))) for pair in pairs]
        places.append((slice(*part.span(1)), slice(*part.span(2)), parameters))
    return places
