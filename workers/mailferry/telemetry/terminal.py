"""Showing senders' text on a terminal."""

import re

_OBEYED = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, lines: bool = False) -> str:
    """Spells out the control and direction characters that a terminal would obey."""
    return _OBEYED.sub(lambda found: "\n" if lines and found[0] == "\n" else ascii(found[0])[1:-1], text)
