"""Undoes a Content-Transfer-Encoding. Each decoder gives the bytes, and whether they are surely what was sent."""

import binascii
import re

import pybase64

_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_SPACE = b" \t\r\n"
_NOT_BASE64 = bytes(set(range(256)) - set(_ALPHABET + b"="))
# Clean base64, then the blank line or padding after which a list server or virus scanner put its own words.
_BEFORE_FOOTER = re.compile(rb"(?>[A-Za-z0-9+/]++=*+[ \t]*+\r?\n)++(?:(?<==\n)|(?<==\r\n)|(?=\r?\n))")
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]++(?=\r?\n)")
_UU_BEGIN = re.compile(rb"^begin(-base64)? [0-7]{3,4} +(\S.*)\n", re.MULTILINE)
_UU_END = re.compile(rb"^(?:end|====)[ \t]*\r?$", re.MULTILINE)


def decode_content(encoded: memoryview, encoding: str) -> tuple[bytes, bool]:
    if encoding == "base64":
        return decode_base64(encoded)
    if encoding == "quotedprintable":
        return binascii.a2b_qp(_PADDED_SOFT_BREAK.sub(b"=", encoded)), True
    data = bytes(encoded)
    if "uue" in encoding:
        return next(((content, sound) for _, content, sound in uuencoded_files(data)), (data, False))
    return data, True


def decode_base64(encoded: bytes | memoryview) -> tuple[bytes, bool]:
    try:
        return pybase64.b64decode(encoded, ignorechars=_SPACE), True
    except binascii.Error:
        return _salvage_base64(bytes(encoded).lstrip())


def _salvage_base64(encoded: bytes) -> tuple[bytes, bool]:
    """Skips junk (RFC 2045 section 6.8), supplies missing padding, and joins chunks that were encoded separately."""
    if (clean := _BEFORE_FOOTER.match(encoded)) and _is_prose(encoded[clean.end() :]):
        encoded = clean[0]
    letters = encoded.translate(None, _NOT_BASE64)
    junk = len(encoded.translate(None, _SPACE)) - len(letters)
    chunks = [chunk for chunk in letters.split(b"=") if chunk]
    whole = [chunk[:-1] if len(chunk) % 4 == 1 else chunk for chunk in chunks]
    # Junk that stands in for a letter shifts everything after it.
    sound = whole == chunks and junk * 20 <= len(letters) and (not junk or len(letters) % 4 == 0)
    return b"".join(pybase64.b64decode(chunk + b"=" * (-len(chunk) % 4)) for chunk in whole), sound


def _is_prose(text: bytes) -> bool:
    """Base64 comes in lines of one long word each; the last may be short."""
    words = text.split(None, 3)
    return bool(words) and len(words[0]) < 60 and (len(words) > 1 or bool(words[0].translate(None, _ALPHABET + b"=")))


def uuencoded_files(text: bytes) -> list[tuple[bytes, bytes, bool]]:
    """The name, bytes and soundness of each file that `uuencode` wrote into a text."""
    files = []
    position = 0
    while begin := _UU_BEGIN.search(text, position):
        end = _UU_END.search(text, begin.end())
        position = end.start() if end else len(text)
        encoded = text[begin.end() : position]
        data, sound = decode_base64(encoded) if begin[1] else _decode_uu(encoded)
        files.append((begin[2].rstrip(), data, sound and end is not None))
    return files


def _decode_uu(encoded: bytes) -> tuple[bytes, bool]:
    try:
        # Some encoders put more on a line than its first character says.
        lines = [line[: (((line[0] - 32) & 63) * 4 + 5) // 3] for line in encoded.splitlines() if line]
        return b"".join(map(binascii.a2b_uu, lines)), True
    except binascii.Error:
        return encoded, False
