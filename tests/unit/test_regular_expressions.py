"""Before Python 3.11.5, a possessive repeat keeps what a failed last round consumed, unless its group is atomic.

Debian 12 has 3.11.2, where `(?:ab?c)*+` matches all of "aca".
"""

import re
from pathlib import Path

import mailferry

_ESCAPE_OR_CLASS = re.compile(r"\\.|\[\^?(?:\\.|[^\]\[\n])*\]")
_POSSESSIVE_GROUP_END = re.compile(r"\)(?:[*+?]|\{+[\d,]+\}+)\+")


def unsafe_groups(source):
    """Where they open, in a text of the same length as `source`."""
    text = _ESCAPE_OR_CLASS.sub(lambda found: "_" * len(found[0]), source)
    for end in _POSSESSIVE_GROUP_END.finditer(text):
        place, depth = end.start(), 1
        while depth:
            place -= 1
            depth += {")": 1, "(": -1}.get(text[place], 0)
        if not text.startswith("(?>", place):
            yield place


def test_every_possessive_group_is_atomic():
    assert list(unsafe_groups(r"(?>a(?:[(]\))*+)++")) == [4]
    sources = {path: path.read_text() for path in Path(mailferry.__file__).parent.rglob("*.py")}
    assert not [(path.name, text[at : at + 40]) for path, text in sources.items() for at in unsafe_groups(text)]
