"""Header values as text: raw 8-bit bytes, RFC 2047 encoded words, and RFC 2231 parameters.

A *raw* value holds the header's bytes one to a character (Latin-1), so that its structure can be read before its
text is decoded.
"""

import binascii
import re
from itertools import groupby
from operator import itemgetter
from urllib.parse import unquote_to_bytes

from mailferry.extract.mime_encodings import decode_base64
from mailferry.extract.text import decode_text

# Some senders leave a question mark unescaped. Only a few are allowed, to keep the search linear.
_ENCODED_WORD = re.compile(r"=\?([^?\s]*+)\?([bq])\?((?:[^?]*+\?(?!=)){0,8}[^?]*+)\?=", re.IGNORECASE | re.ASCII)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_LINE_BREAKS = re.compile(r"[\r\n]+")
_PARAMETER = re.compile(
    r"""(?<![^\s;"]) ([^\s=;"]++) \s*+ = \s*+
    (?: " ((?> [^"\\]++ | \\.? | "(?! \s*+ (?: [;(] | $ | [\w*-]++= )) )*+) "?
      | ((?> [^;\s]++ | \s++(?! (?:name|filename|charset|boundary|format)[*\d]*+= ) )*+) )""",
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)
# Other backslashes are kept, since they are more often part of a Windows path than an escape.
_QUOTED_PAIR = re.compile(r'\\([\\"])')
_SEGMENT = re.compile(r"(\w+)\*(?:(\d{1,4})\*?)?", re.ASCII)


def storable(text: str) -> str:
    """Replaces what Postgres and JSON refuse: NUL and lone surrogates."""
    if text.isascii() and "\0" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def plain_text(raw: str) -> str:
    """The text of a raw value in which encoded words have no meaning."""
    if raw.isascii():
        return raw.replace("\0", "\ufffd")
    return storable(decode_text(raw.encode("latin-1"))[0])


def header_text(raw: str) -> str:
    """The text of a raw value, on one line."""
    if raw.isascii() and "=?" not in raw and raw.isprintable():
        return raw
    pieces: list[tuple[str, bytes]] = []
    position = 0
    for word in _ENCODED_WORD.finditer(raw):
        between = raw[position : word.start()]
        if between.strip(" \t\r\n") or not position:
            pieces.append(("", between.encode("latin-1")))
        encoded = word[3].encode("latin-1")
        data = decode_base64(encoded)[0] if word[2] in "bB" else binascii.a2b_qp(encoded, header=True)
        pieces.append((word[1].partition("*")[0].lower(), data))
        position = word.end()
    pieces.append(("", raw[position:].encode("latin-1")))
    # Neighbours are joined before decoding, because senders split words in the middle of a character.
    runs = [(charset, b"".join([data for _, data in run])) for charset, run in groupby(pieces, key=itemgetter(0))]
    return _one_line("".join([_decode(data, charset) for charset, data in runs if data]))


def _decode(data: bytes, charset: str) -> str:
    if not charset and b"\x1b$" in data:  # Japanese mailers write ISO-2022-JP with no label
        charset = "iso-2022-jp"
    return decode_text(data, declared=charset)[0]


def _one_line(text: str) -> str:
    return storable(_LINE_BREAKS.sub(" ", text))


def parameters(raw: str) -> dict[str, str]:
    """The raw parameters of a Content-Type or Content-Disposition. An unquoted value may hold spaces."""
    found: dict[str, str] = {}
    for key, quoted, bare in _PARAMETER.findall(raw):
        found.setdefault(key.lower(), _QUOTED_PAIR.sub(r"\1", quoted) if "\\" in quoted else quoted or bare.rstrip())
    return found


def parameter_text(found: dict[str, str], name: str) -> str:
    """One parameter's text, put together from its RFC 2231 segments if it has any."""
    segments = []
    for key, value in found.items():
        if "*" in key and (segment := _SEGMENT.fullmatch(key)) and segment[1] == name:
            segments.append((int(segment[2] or 0), key.endswith("*"), value))
    if not segments:
        return header_text(found.get(name, "")).strip()
    charset = ""
    data: list[bytes] = []
    for _, escaped, value in sorted(segments):
        if escaped and not data and value.count("'") >= 2:
            charset, _language, value = value.split("'", 2)
        data.append(unquote_to_bytes(value.encode("latin-1")) if escaped else value.encode("latin-1"))
    whole = b"".join(data)
    return (_one_line(_decode(whole, charset)) if charset else header_text(whole.decode("latin-1"))).strip()


def file_name(found: dict[str, str]) -> str:
    return parameter_text(found, "filename") or parameter_text(found, "name")
