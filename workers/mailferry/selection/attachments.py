"""The attachment filter, and what names and declared types say about a part before anyone has seen its content."""

from collections.abc import Callable, Sequence
from functools import cache

from mailferry.config.reading import Reading
from mailferry.contracts.records import RecordKind
from mailferry.selection.patterns import matcher

DATA_EXTENSIONS = frozenset(
    {"csv", "tsv", "psv", "xlsx", "xlsm", "xlsb", "xls", "ods", "xml", "json", "jsonl", "ndjson"}
)
ARCHIVE_EXTENSIONS = frozenset({"zip", "gz", "gzip", "tgz", "bz2", "xz", "tar", "7z", "rar"})
_CONTAINER_EXTENSIONS = ARCHIVE_EXTENSIONS | {"eml", "msg", "tnef", "p7m", "pgp", "gpg"}
_PLAIN_EXTENSIONS = DATA_EXTENSIONS | {
    *("pdf", "doc", "docx", "odt", "rtf", "ppt", "pptx", "txt", "htm", "html", "ics", "vcf", "p7s", "sig"),
    *("png", "jpg", "jpeg", "gif", "bmp", "tif", "tiff", "webp", "heic", "svg", "mp3", "mp4", "mov", "wav"),
}
_EMAIL_TYPES = ("message/rfc822", "message/global")
_EXTENSION_OF_TYPE = {
    "text/plain": ".txt",
    "text/html": ".html",
    "text/csv": ".csv",
    "application/csv": ".csv",
    "text/comma-separated-values": ".csv",
    "text/tab-separated-values": ".tsv",
    "text/xml": ".xml",
    "application/xml": ".xml",
    "application/json": ".json",
    "application/x-ndjson": ".jsonl",
    "application/vnd.ms-excel": ".xls",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
    "application/vnd.oasis.opendocument.spreadsheet": ".ods",
    "application/pdf": ".pdf",
    "application/pkcs7-signature": ".p7s",
    "application/x-pkcs7-signature": ".p7s",
    "application/pgp-signature": ".sig",
} | dict.fromkeys(_EMAIL_TYPES, ".eml")


def kinds_of(reading: Reading) -> frozenset[RecordKind]:
    """The kind of record that a reader's format implies."""
    return _KINDS.get(reading.format, _DATA)


_DATA: frozenset[RecordKind] = frozenset({"data"})
_KINDS: dict[str, frozenset[RecordKind]] = {"email": frozenset({"email"}), "attachments": frozenset({"attachments"})}


def worth_downloading(
    parts: Sequence[tuple[str, str]], reading: Reading, kinds: frozenset[RecordKind] | None = None
) -> bool:
    """Whether an email with these leaves, each a content type and a name, could give the reader any record."""
    kinds = kinds or kinds_of(reading)
    if "email" in kinds or ("data" in kinds and reading.read == "body"):
        return True
    wanted = name_filter(reading.attachment)
    bodies = set()
    for content_type, declared_name in parts:
        # The first unnamed text of each type is the body; another may be a file.
        if not declared_name and content_type in ("text/plain", "text/html") and content_type not in bodies:
            bodies.add(content_type)
            continue
        name = declared_name or name_for_unnamed(content_type)
        if name and (wanted is None or wanted(name) or may_hold_files(content_type, name)):
            return True
    return False


@cache
def name_filter(patterns: tuple[str, ...]) -> Callable[[str], bool] | None:
    """Tests a file's name, with or without its folders. None for a blank filter, which names no file."""
    stripped = {pattern.strip() for pattern in patterns} - {""}
    if not stripped or stripped & {"*", "*.*"}:
        return None
    matches = matcher(patterns)
    return lambda name: matches(name) or (("/" in name or "\\" in name) and matches(base_name(name)))


def base_name(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def extension(name: str) -> str:
    _, dot, ending = name.rpartition(".")
    return ending.lower() if dot else ""


def name_for_unnamed(content_type: str) -> str:
    """What to call a part that has no name. Empty for pictures, delivery reports and the like."""
    if content_type in _EXTENSION_OF_TYPE or content_type.startswith(("application/", "multipart/")):
        return "unnamed" + _EXTENSION_OF_TYPE.get(content_type, "")
    return ""


def is_declared_email(content_type: str, name: str) -> bool:
    return content_type in _EMAIL_TYPES or extension(name) == "eml"


def may_hold_files(content_type: str, name: str) -> bool:
    """A known extension decides. Otherwise only a type that is plainly something else rules a container out."""
    ending = extension(name)
    # A forward is named after its subject, which may well end in ".pdf".
    if ending in _CONTAINER_EXTENSIONS or content_type in _EMAIL_TYPES:
        return True
    if ending in _PLAIN_EXTENSIONS or content_type in _EXTENSION_OF_TYPE:
        return False
    return not content_type.startswith(("image/", "audio/", "video/", "text/", "font/"))
