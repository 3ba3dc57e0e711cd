"""An email on a disk: what identifies it, and whether its writer has finished."""

import fcntl
import hashlib
import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from mailferry.config.readers import Reader
from mailferry.errors import BadEmail
from mailferry.extract.mime import parse_email

BLOCK = 262_144
CUT_SHORT_PATIENCE = 60
"""Seconds after which an email that stops short counts as damaged, and no longer as being written."""

_BLANK_LINE = re.compile(rb"\n\r?\n")
# Mail programs keep their flags in these, and rewrite them when a person so much as opens an mbox.
_BOOKKEEPING = re.compile(
    rb"\n(?:Status|X-Status|X-Keywords|X-UID|X-IMAP(?:base)?|X-Mozilla-\w+|X-Evolution|Content-Length|Lines):"
    rb".*(?:\n[ \t].*)*",
    re.IGNORECASE,
)


class Stamp(NamedTuple):
    """Differs once a file has been written to, renamed or replaced."""

    modified: int
    changed: int
    size: int

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        return cls(status.st_mtime_ns, status.st_ctime_ns, status.st_size)

    def time_to_settle(self, settle_time: float) -> float:
        return min(max(self.changed / 1e9 + settle_time - time.time(), 0), settle_time)


class Saved(NamedTuple):
    uidl: str
    size: int
    content: bytes
    """Only its beginning, if it is over the size limit."""
    modified: datetime
    failure: BadEmail | None = None


def read_saved(descriptor: int, start: int, end: int, stamp: Stamp, largest: int) -> Saved:
    """An email is known by its content, which outlives any name, mount point or place in a file."""
    whole = end - start <= largest
    blocks = _blocks(descriptor, start, end)
    kept = [next(blocks, b"")]
    blank = _BLANK_LINE.search(kept[0])
    header_end = blank.start() if blank else 0
    digest = hashlib.sha256(_BOOKKEEPING.sub(b"", b"\n" + kept[0][:header_end]))
    block: bytes | None = kept[0][header_end:]
    line_ends = 0  # those at the very end do not count: an append may add some
    while block is not None:
        if text := block.rstrip(b"\r\n"):
            digest.update(b"\n" * min(line_ends, BLOCK) + text)
            line_ends = 0
        line_ends += len(block) - len(text)
        if (block := next(blocks, None)) and whole:
            kept.append(block)
    return Saved(digest.hexdigest()[:32], end - start, b"".join(kept), modified_at(stamp))


def modified_at(stamp: Stamp) -> datetime:
    return datetime.fromtimestamp(min(max(stamp.modified / 1e9, 0), time.time()), UTC)


def is_unfinished(descriptor: int, saved: Saved, stamp: Stamp, reader: Reader, separator: bytes = b"") -> bool:
    """For an email that runs to the end of its file. A writer may stall for longer than any settling time."""
    if Stamp.of(os.fstat(descriptor)) != stamp:
        return True
    age = abs(time.time() - stamp.modified / 1e9)
    has_writer = age < reader.fetch_deadline and _is_open_for_writing(descriptor)
    if saved.size > reader.limits.email_size or not (has_writer or age < CUT_SHORT_PATIENCE):
        return has_writer
    last_line = saved.content[saved.content.rfind(b"\n") + 1 :]
    if separator and last_line and (separator.startswith(last_line) or last_line.startswith(separator)):
        return True  # half a separator would count as content, and so make this another email
    try:
        email = parse_email(saved.content, reader.limits)
    except BadEmail:
        return has_writer
    if email.truncated or not _BLANK_LINE.search(saved.content):
        return True
    # Only a multipart says where it ends, and some programs keep an mbox open for good.
    return has_writer and not (
        email.fields.get("content-type", "").lower().startswith("multipart/") and not email.doubt
    )


def _blocks(descriptor: int, start: int, end: int) -> Iterator[bytes]:
    while start < end and (block := os.pread(descriptor, min(BLOCK, end - start), start)):
        start += len(block)
        yield block


def _is_open_for_writing(descriptor: int) -> bool:
    """Linux refuses a read lease on such a file. It tells only the file's owner, or root, and only on a local disk."""
    if sys.platform != "linux":
        return False
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease's usual signal would end the process
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError) and _is_local(descriptor)
    return False


def _is_local(descriptor: int) -> bool:
    """NFS and SMB refuse a lease in the same words whenever their server has not delegated the file."""
    device = os.fstat(descriptor).st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}".encode()
    with open("/proc/self/mountinfo", "rb") as mounts:  # noqa: PTH123
        kinds = [line.rpartition(b" - ")[2] for line in mounts if line.split()[2] == wanted]
    return not any(kind.startswith((b"nfs", b"cifs", b"smb")) for kind in kinds)
