"""Opens what holds other files: zip, gzip, bzip2, xz, tar, winmail.dat and S/MIME, each known by its content."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING, Any, NamedTuple

from mailferry.errors import BadEmail
from mailferry.extract.files import is_workbook
from mailferry.extract.header_text import header_text, plain_text, storable
from mailferry.extract.limits import Allowance

if TYPE_CHECKING:
    from tarfile import TarFile, TarInfo
    from zipfile import ZipFile, ZipInfo

_SIGNATURE = re.compile(
    rb"""(?P<zip>PK\x03\x04|PK\x05\x06|PK\x07\x08PK) | (?P<gzip>\x1f\x8b\x08) | (?P<bzip2>BZh[1-9]1AY&SY)
    | (?P<xz>\xfd7zXZ\0) | (?P<tnef>\x78\x9f\x3e\x22) | (?P<sevenzip>7z\xbc\xaf\x27\x1c) | (?P<rar>Rar!\x1a\x07)
    | (?P<smime>\x30(?:[\0-\x80]|[\x81-\x84].{1,4})\x06[\x09\x0b]\x2a\x86\x48\x86\xf7\x0d\x01(?:\x07|\x09\x10\x01))
    | (?P<pgp>-----BEGIN\ PGP\ MESSAGE-----) | (?P<ole>\xd0\xcf\x11\xe0) | (?P<tar>.{257}ustar(?:\x0000|\ \ \0))""",
    re.VERBOSE | re.DOTALL,
)
_COMPRESSED_ENDING = re.compile(r"\.(?:gz|gzip|bz2|xz)$", re.IGNORECASE)
_UNOPENABLE = {"sevenzip": "a 7z archive", "rar": "a RAR archive", "pgp": "encrypted", "ole": "an Outlook .msg file"}
_ZIP_METHODS = (0, 8, 12, 14, 93)  # stored, Deflate, bzip2, LZMA, Zstandard
_CHUNK = 1 << 16


class Unopenable(BadEmail):
    """A sound container that mailferry has no way into."""

    def __init__(self, name: str, what: str) -> None:
        reason = f'"{name}" is {what}, which cannot be opened. Ask the sender for a plain file or an unencrypted zip.'
        super().__init__("unsupported_container", reason)


class Member(NamedTuple):
    name: str
    """Empty for the email inside an S/MIME signature."""
    read: Callable[[], bytes]


def open_container(name: str, data: bytes, allowance: Allowance) -> list[Member] | None:
    """The files inside, or None if this is no container."""
    signature = _SIGNATURE.match(data)
    kind = signature.lastgroup if signature else None
    if kind is None or (kind == "ole" and not name.lower().endswith(".msg")):
        return None
    if kind in _UNOPENABLE:
        raise Unopenable(name, _UNOPENABLE[kind])
    with _as_damage(name):
        if kind == "zip":
            return _zip_members(name, data, allowance)
        if kind == "tar":
            return _tar_members(name, data, allowance)
        if kind == "tnef":
            return _tnef_members(data, allowance)
        if kind == "smime":
            return _signed_content(name, data, allowance)
    return [Member(_unpacked_name(name, data), partial(_decompress, name, data, kind, allowance))]


@contextmanager
def _as_damage(name: str) -> Iterator[None]:
    """Each of these libraries raises a dozen kinds of error on damaged input."""
    try:
        yield
    except BadEmail, MemoryError:
        raise
    except Exception:
        raise BadEmail("damaged_container", f'"{name}" is damaged or cut short. Ask the sender for it again.') from None


def _zip_members(name: str, data: bytes, allowance: Allowance) -> list[Member] | None:
    from zipfile import ZipFile

    # Listing a huge directory is slow in itself, so the count in its last record comes first.
    last_record = data.rfind(b"PK\x05\x06", -66_000)
    declared = int.from_bytes(data[last_record + 10 : last_record + 12], "little") if last_record >= 0 else 0
    if declared > allowance.limits.members:
        allowance.count_members(declared)
    if is_workbook(data):
        return None
    archive = ZipFile(BytesIO(data))
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        return None  # an Office or OpenDocument file, whose XML is not the sender's data
    allowance.count_members(len(archive.infolist()))
    entries = [(_zip_name(entry), entry) for entry in archive.infolist()]
    return [
        Member(path, partial(_read_zipped, name, archive, entry, allowance))
        for path, entry in entries
        if not path.endswith("/")
    ]


def _zip_name(entry: ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & 0x800:  # macOS writes UTF-8 without saying so
        try:
            name = name.encode("cp437").decode()
        except UnicodeError:
            name = entry.filename
    return storable(name.replace("\\", "/"))


def _read_zipped(name: str, archive: ZipFile, entry: ZipInfo, allowance: Allowance) -> bytes:
    if entry.flag_bits & 1:
        raise Unopenable(name, "protected by a password")
    if entry.compress_type not in _ZIP_METHODS:
        raise Unopenable(name, "a zip with unusual compression, such as Deflate64")
    allowance.count_bytes(entry.file_size)
    with _as_damage(name), archive.open(entry) as member:
        return member.read(entry.file_size + 1)  # with no size, zipfile inflates all that a lying entry holds


def _tar_members(name: str, data: bytes, allowance: Allowance) -> list[Member]:
    from tarfile import TarFile

    archive = TarFile(fileobj=BytesIO(data))
    members = []
    for entry in archive:
        allowance.count_members(1)
        if entry.isfile():
            path = storable(entry.name).removeprefix("./")
            members.append(Member(path, partial(_read_tarred, name, archive, entry, allowance)))
    if not data.startswith(bytes(512), archive.offset):  # tarfile stops quietly at a damaged header
        raise EOFError
    return members


def _read_tarred(name: str, archive: TarFile, entry: TarInfo, allowance: Allowance) -> bytes:
    allowance.count_bytes(entry.size)
    with _as_damage(name):
        member = archive.extractfile(entry)
        return member.read() if member else b""


def _unpacked_name(name: str, data: bytes) -> str:
    """As gunzip would name it; failing a telling extension, the name stored inside (RFC 1952 section 2.3.1)."""
    stem = _COMPRESSED_ENDING.sub("", name)
    if "." not in stem and data.startswith(b"\x1f\x8b\x08\x08"):
        return plain_text(data[10:266].partition(b"\0")[0].decode("latin-1")) or stem
    return re.sub(r"(?i)\.tgz$", ".tar", stem) or name


def _decompressor(kind: str) -> Any:
    import bz2
    import lzma
    import zlib

    if kind == "gzip":
        return zlib.decompressobj(wbits=31)
    return bz2.BZ2Decompressor() if kind == "bzip2" else lzma.LZMADecompressor()


def _decompress(name: str, data: bytes, kind: str, allowance: Allowance) -> bytes:
    """Unlike the standard library's readers, allows the line end that senders add after the stream."""
    unpacked = BytesIO()
    position, end = 0, len(data.rstrip(b"\0\r\n \t"))
    with _as_damage(name):
        while position < end:
            allowance.count_members(1)
            stream = _decompressor(kind)
            while not stream.eof:
                if position >= len(data):
                    raise EOFError
                piece = stream.decompress(data[position : position + _CHUNK], allowance.bytes_left + 1)
                allowance.count_bytes(len(piece))
                unpacked.write(piece)
                position = min(position + _CHUNK, len(data))
            position -= len(stream.unused_data)
    return unpacked.getvalue()


def _tnef_members(data: bytes, allowance: Allowance) -> list[Member]:
    from tnefparse import TNEF

    tnef = TNEF(data)
    # The library reads a cut stream without complaint, up to the cut.
    leftover = data[6 + sum(item.length for item in tnef.objects) :]
    if leftover.strip(b"\0\r\n") or not all(item.good_checksum for item in tnef.objects[-1:]):
        raise EOFError
    if not all(item.good_checksum for item in tnef.objects if item.name == TNEF.ATTATTACHDATA):
        raise ValueError
    allowance.count_members(len(tnef.attachments))
    allowance.count_bytes(len(data))
    return [Member(_tnef_name(attachment), partial(bytes, attachment.data)) for attachment in tnef.attachments]


def _tnef_name(attachment: Any) -> str:
    if hasattr(attachment, "embed"):
        return "winmail.dat"
    try:
        name = attachment.long_filename()
    except UnicodeDecodeError as error:  # the library expects UTF-8 where Outlook writes its code page
        name = error.object
    text = header_text(name.rstrip(b"\0").decode("latin-1")) if isinstance(name, bytes) else name.rstrip("\0")
    return storable(text) or "unnamed"


def _signed_content(name: str, data: bytes, allowance: Allowance) -> list[Member] | None:
    """What an opaque signature wraps (RFC 8551 section 3.5.2). The signature is not verified."""
    from asn1crypto.cms import ContentInfo

    envelope = ContentInfo.load(data)
    if envelope["content_type"].native != "signed_data":
        raise Unopenable(name, "encrypted")
    content = envelope["content"]["encap_content_info"]["content"]
    if content.native is None:
        return None  # a detached signature
    allowance.count_members(1)
    allowance.count_bytes(len(data))
    stem = re.sub(r"(?i)\.p7m$", "", name)
    return [Member(stem if "." in stem else "", partial(bytes, bytes(content)))]
