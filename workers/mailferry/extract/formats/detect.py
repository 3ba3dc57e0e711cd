"""Telling what a file is from its content. The name only settles whether plain text or a web page is meant as data."""

import re
import zlib
from io import BytesIO
from typing import Literal
from zipfile import BadZipFile, ZipFile

from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import NotData

TextKind = Literal["csv", "fixed_width", "xml", "json", "html"]

DATA_ENDINGS = (
    ".csv",
    ".tsv",
    ".tab",
    ".psv",
    ".xls",
    ".xlsx",
    ".xlsm",
    ".xlsb",
    ".ods",
    ".json",
    ".jsonl",
    ".ndjson",
    ".xml",
)
_OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_OLE_WORKBOOK = re.compile(
    b"|".join(f"{name}\0".encode("utf-16-le") for name in ("Workbook", "Book", "EncryptedPackage")), re.I
)
_OTHER = re.compile(
    rb"(?P<an_image>\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0\0\0\0)"
    rb"|(?P<a_PDF>\s*%PDF-)|(?P<a_document>\{\\rtf|%!PS)"
    rb"|(?P<a_signature_or_key>\s*-----BEGIN |0[\x80-\x83].{0,3}\x06\x09)"
    rb"|(?P<a_contact_card_or_calendar>(?:\xef\xbb\xbf)?\s*(?i:BEGIN:V(?:CARD|CALENDAR)))",
    re.DOTALL,
)
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x19]")
_WIDE = re.compile(rb"[\0-\6]?(?:[^\0][\0-\6]){4}")
_MARKUP = re.compile(
    rb"\s*+(?:(?P<json>\{\s*+[\"'}]|\[\s*+(?:[\[{\]\"]|(?:-?\d[\d.eE+-]*|true|false|null)\s*[,\]])"
    rb"|(?://.*\s*|/\*.*?\*/\s*)[\[{])"
    rb"|(?><\?.*?\?>\s*+|<!--(?s:.*?)-->\s*+)*+"
    rb"(?:(?P<html><(?i:!doctype\s+html|html|head|body|meta|style|div|span|br|p|h[1-6]|font|center|link)[\s/>]"
    rb"|<(?i:table)\b[^>]*>\s*<(?i:t[rdh]|thead|tbody|caption|col|colgroup)[\s>])"
    rb"|(?P<xml><(?:!DOCTYPE|[^\s<>!?,;@]+(?:\s[^<>]*)?>(?![,;\t|]))))"
    rb")"
)
_FENCE = re.compile(rb"\s*```\w*[ \t]*\r?\n(.*\n)```\s*", re.DOTALL)
_DECLARED = re.compile(rb"""<\?xml[^>]*encoding=["']([\w.-]+)|<meta[^>]*charset=["']?([\w.-]+)""", re.IGNORECASE)


def is_workbook(data: bytes) -> bool:
    """Whether a zip is an xlsx, xlsb or ods rather than an archive."""
    if not data.startswith(b"PK"):
        return False
    try:
        with ZipFile(BytesIO(data)) as package:
            names = {name.replace("\\", "/").lower() for name in package.namelist()}
            if {"mimetype", "content.xml"} <= names:
                return b"opendocument.spreadsheet" in package.open("mimetype").read(100)
    except BadZipFile, OSError, ValueError, KeyError, RuntimeError, EOFError, zlib.error:
        return b"xl/w" in data[:20_000]  # Cut short: say that of the workbook, not of an archive.
    return not names.isdisjoint(("xl/workbook.xml", "xl/workbook.bin"))


def is_binary_workbook(data: bytes, named_as_data: bool) -> bool:
    """Raises for any other binary content."""
    if other := _OTHER.match(data):
        raise NotData("not_data", f"it is {str(other.lastgroup).replace('_', ' ')}, not a data file.")
    if data.startswith(_OLE):
        if _OLE_WORKBOOK.search(data) and (named_as_data or "WordDocument".encode("utf-16-le") not in data):
            return True
    elif data.startswith(b"PK\x03\x04"):
        if is_workbook(data):
            return True
    else:
        return False
    raise unreadable(named_as_data)


def unreadable(named_as_data: bool) -> BadEmail:
    if named_as_data:
        return BadEmail("unreadable", "it is named as a data file, but is damaged or in no format that can be read.")
    return NotData("not_data", "it is not a data file.")


def is_text(data: bytes) -> bool:
    """Exports do leave the odd NUL, or pad with them; binary files have control bytes of every kind."""
    controls = _CONTROL.findall(data, 0, 4096)
    return len(set(controls)) <= 2 and len(controls) < 0.8 * min(len(data), 4096)


def is_garbled_utf16(data: bytes) -> bool:
    """UTF-16 read as single bytes. Dropping its NULs gives the right text only if it is all ASCII."""
    if not _WIDE.match(data) or not (b"\n\0" in data or b"\0\n" in data):
        return False
    return not data.isascii() or (any(data[::2]) and any(data[1::2]))


def declared_encoding(data: bytes) -> str:
    found = _DECLARED.search(data, 0, 2048)
    return (found[1] or found[2]).decode() if found else ""


def without_wrapping(data: bytes) -> bytes:
    """Drops a repeated byte-order mark, DOS's end-of-file mark, and a Markdown fence around the whole."""
    data = data.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\x1a")
    fenced = _FENCE.fullmatch(data)
    return fenced[1] if fenced else data


def text_kind(data: bytes) -> TextKind:
    markup = _MARKUP.match(data, 0, 20_000)
    if not markup:
        return "xml" if data.startswith(b"<?xml") else "csv"
    return "json" if markup["json"] else "html" if markup["html"] else "xml"
