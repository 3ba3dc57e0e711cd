"""The one place where bytes become text."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress

from chardetng_py import detect  # type: ignore[import-untyped, unused-ignore]

from mailferry.config.formats import codec_name

DAMAGED_UTF8 = "damaged utf-8"
"""The encoding reported for UTF-8 with some invalid bytes, which become U+FFFD."""

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNMARKED_UTF16 = re.compile(rb"((?:[^\0]\0){3})|(?:\0[^\0]){3}")
_NON_ASCII = re.compile(rb"[\x80-\xff]")
# Rare in Western text but common in Polish and Turkish, which Windows-1252 reads as `Wa³êsa` and `Yýlmaz`.
_NOT_WESTERN = re.compile(
    rb"[\xdd\xfd]|[\xa3\xa5\xaf\xb3\xb9\xbe][a-z\xe0-\xff]{2}|[a-z][\xa3\xa5\xb3\xb9\xbe\xbf][a-z\xe0-\xff]"
)
_REST_OF_CELL = re.compile(rb"[^\t\n,;]{1,20000}[\t\n,;]?")
_SAMPLE_CELLS = 400
_SAMPLE_BYTES = 20_000


def decode_text(data: bytes, *, configured: tuple[str, ...] = (), declared: str = "") -> tuple[str, str]:
    """The text and the encoding used: the first candidate that fits every byte."""
    for encoding in _candidates(data, configured, declared):
        with suppress(UnicodeError):
            if encoding == DAMAGED_UTF8:
                return data.decode("utf-8-sig", "replace"), encoding
            return data.decode(encoding), encoding
    return data.decode("iso8859-1"), "iso8859-1"


def as_utf8(data: bytes, configured: tuple[str, ...], declared: str) -> tuple[bytes, str]:
    """As decode_text, for readers that work on bytes."""
    if data.isascii() and 0 not in data and 0x1B not in data and not configured and not declared.endswith("-7"):
        return data, "utf-8"
    text, encoding = decode_text(data, configured=configured, declared=declared)
    return (data if encoding == "utf-8" else text.encode(errors="replace")), encoding


def _candidates(data: bytes, configured: tuple[str, ...], declared: str) -> Iterator[str]:
    yield from (encoding for mark, encoding in _MARKS if data.startswith(mark))
    if unmarked := _UNMARKED_UTF16.match(data):
        yield "utf-16-le" if unmarked[1] else "utf-16-be"
    # Mail clients call anything US-ASCII, so that label says nothing.
    labels = [label for label in (*configured, declared) if label and "ascii" not in label.lower()]
    named = [name for name in map(codec_name, labels) if name and (0 in data or not name.startswith("utf-16"))]
    # Only these can pass for UTF-8. Any other label is wrong if the bytes are valid UTF-8.
    yield from (name for name in named if name.startswith(("utf-16", "utf-32", "utf-7", "iso2022")))
    yield "utf-8"
    sample = _sample(data)
    if data.startswith(codecs.BOM_UTF8) or _mostly_utf8(sample):
        yield from (name for name in named if configured or name != "cp1252")
        yield DAMAGED_UTF8
    yield from named
    yield from filter(None, [codec_name(detect(sample, tld=_hint(sample))), "cp1252"])


def _hint(sample: bytes) -> bytes | None:
    """With few letters to go by, the guesser reads `£5` as Polish. A French domain makes it lean to Western text."""
    few = len(set(_NON_ASCII.findall(sample))) <= 8
    return b"fr" if few and not _NOT_WESTERN.search(sample) else None


def _sample(data: bytes) -> bytes:
    """The guesser is slow, and learns only from the text around bytes that are not ASCII."""
    pieces: dict[bytes, None] = {}
    end = 0
    for _ in range(_SAMPLE_CELLS):
        found = _NON_ASCII.search(data, end)
        if not found or not (rest := _REST_OF_CELL.match(data, found.start())):
            break
        piece = data[max(end, found.start() - 8) : rest.end()]
        end = rest.end()
        if len(piece) > _SAMPLE_BYTES:  # Half a character would rule its encoding out.
            return b"".join(pieces) + (piece.rpartition(b" ")[0] or piece)
        pieces[piece] = None
        if len(piece) > 200 and sum(map(len, pieces)) > _SAMPLE_BYTES:
            break
    return b"".join(pieces)


def _mostly_utf8(sample: bytes) -> bool:
    text = sample.decode("utf-8", "replace")
    invalid = text.count("\ufffd")
    valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
    return valid >= 2 * max(invalid, 1)
