"""HTML parsed as a browser would, so that sloppy mark-up loses nothing."""

import re
from typing import TYPE_CHECKING

from mailferry.extract.limits import over_limit

if TYPE_CHECKING:
    from selectolax.lexbor import LexborHTMLParser

_DEEPEST = 10_000
# XML tools write these, and a browser would take the rest of the page for their text.
_SELF_CLOSED = re.compile(rb"<(?:title|script|style|textarea|iframe)\b[^<>]*/>", re.IGNORECASE)
_NESTING_TAG = re.compile(rb"<(/?)(tr|table|div|blockquote|[uod]l|center|section|span|font|[biu])[\s>]", re.IGNORECASE)


def parse_html(utf8: bytes) -> LexborHTMLParser:
    from selectolax.lexbor import LexborHTMLParser

    if utf8.count(b"<") > _DEEPEST:
        _check_depth(utf8)
    return LexborHTMLParser(_SELF_CLOSED.sub(b"", utf8))


def _check_depth(utf8: bytes) -> None:
    """The parser's time grows with the square of the depth."""
    depth = 0
    tables: list[int] = []
    for found in _NESTING_TAG.finditer(utf8):
        closes, tag = found[1], found[2].lower()
        if tag == b"tr":  # A row closes whatever the one before left open.
            depth = tables[-1] if tables else depth
        elif closes:
            depth = tables.pop() - 1 if tag == b"table" and tables else max(depth - 1, 0)
        else:
            depth += 1
            if tag == b"table":
                tables.append(depth)
            if depth > _DEEPEST:
                raise over_limit("nesting", f"its HTML elements lie more than {_DEEPEST:,} deep", settable=False)
