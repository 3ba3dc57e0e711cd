"""The one place where bytes become text."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress

import webencodings

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Mail clients put these labels on everything, so they say nothing about the bytes.
_HABITUAL_LABELS = {"", "us-ascii", "ascii", "utf-8", "utf8"}
# Encodings whose bytes are valid UTF-8 as well, so that only a label can tell.
_SEVEN_BIT = ("utf-16", "utf-32", "utf-7", "iso2022", "hz")
_NON_ASCII_LINE = re.compile(rb"[^\n]{0,200}?[\x80-\xff][^\n]{0,2000}")
_SAMPLE_BYTES = 32_000


def decode_text(data: bytes, *, configured: tuple[str, ...] = (), declared: str = "") -> tuple[str, str]:
    """The text and the encoding used. The last candidate, a guess, always succeeds."""
    for encoding in _candidates(data, configured, declared):
        with suppress(UnicodeError, LookupError):
            return data.decode(encoding), encoding
    return data.decode("iso-8859-1"), "iso-8859-1"


def _candidates(data: bytes, configured: tuple[str, ...], declared: str) -> Iterator[str]:
    yield from (encoding for mark, encoding in _MARKS if data.startswith(mark))
    yield "utf-8"
    yield from configured
    if declared.lower() not in _HABITUAL_LABELS:
        yield declared
    from chardetng_py import detect

    found = webencodings.lookup(detect(data[:_SAMPLE_BYTES]))
    if found:
        yield found.codec_info.name
