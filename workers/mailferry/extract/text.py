"""The one place where bytes become text."""

import codecs
from collections.abc import Iterator
from functools import lru_cache

import webencodings
from chardetng_py import detect  # type: ignore[import-untyped, unused-ignore]

from mailferry.config.formats import codec_name

UNDECODABLE = "undecodable"
"""The encoding reported when none fits every byte. The text is then UTF-8's, with U+FFFD for the bytes left over."""

_ASCII = bytes(range(128))


def decode_text(data: bytes, *, configured: tuple[str, ...] = (), declared: str = "") -> tuple[str, str]:
    """The text and the encoding used: that of a byte-order mark, or else the first candidate that fits every byte."""
    for candidate in _candidates(data, configured, declared):
        try:
            text, used = webencodings.decode(data, candidate, errors="strict")
        except UnicodeError:
            continue
        return text, used.codec_info.name
    return data.decode("utf-8", "replace"), UNDECODABLE


def as_utf8(data: bytes, configured: tuple[str, ...], declared: str) -> tuple[bytes, str]:
    """As decode_text, for readers that work on bytes."""
    text, encoding = decode_text(data, configured=configured, declared=declared)
    unchanged = encoding == "utf-8" and not data.startswith(codecs.BOM_UTF8)
    return data if unchanged else text.encode(errors="replace"), encoding


def _candidates(data: bytes, configured: tuple[str, ...], declared: str) -> Iterator[webencodings.Encoding]:
    yield from _named((*configured, declared), 0 in data)
    # With few letters to go by, the guesser reads `£5` as Polish unless it is told to expect Western text.
    yield from _named((detect(data, tld=b"fr" if len(set(data.translate(None, _ASCII))) <= 8 else None),), False)


@lru_cache(256)
def _named(labels: tuple[str, ...], could_be_wide: bool) -> list[webencodings.Encoding]:
    """UTF-8 goes before any label but those of encodings that can pass for it. Mail clients call anything ASCII."""
    names = [name for label in labels if "ascii" not in label.lower() and (name := codec_name(label))]
    names = [name for name in names if could_be_wide or not name.startswith(("utf-16", "utf-32"))]
    first = [name for name in names if name.startswith(("utf-16", "utf-32", "utf-7", "iso2022"))]
    return [webencodings.Encoding(name, codecs.lookup(name)) for name in dict.fromkeys([*first, "utf-8", *names])]
