"""An mbox (RFC 4155), or a flat file with a delimiter, read a stretch at a time. Everything here blocks."""

import codecs
import fcntl
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mailferry.config.readers import Reader
from mailferry.errors import ConfigError, Outage
from mailferry.sources.files.saved import BLOCK, Saved, Stamp, is_unfinished, read_saved
from mailferry.sources.intake import BATCH_BYTES, fingerprint

_LOOK_AHEAD = 4096
_SAMPLE = 65_536
_LOCK_WAIT = 2
_STALE_LOCK = 300
_FIELD = rb"[A-Za-z][\w-]{0,76}:"
# Not every program quotes a body's "From ", so the line must have a postmark's date, or lead into a header.
_POSTMARK = re.compile(
    rb"From (?<![^\n]From )(?:"
    rb".{0,400}?\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) [A-Z][a-z][a-z] +\d\d? +\d\d?:\d\d.{0,60}\n"
    rb"|(?:-|MAILER-DAEMON|\S{1,300}@\S{1,300})?(?: .{0,60}\d:\d\d.{0,60})? ?\r?\n(?=%b))" % _FIELD
)
_QUOTED_FROM = re.compile(rb"\n>(?=>*From )")
_LEADING_SPACE = re.compile(rb"(?:\xef\xbb\xbf)?\s*")


class Place(NamedTuple):
    """How far a file has been read, and what shows that it is still the same file up to there."""

    offset: int = 0
    sample: int = 0
    size: int = 0
    modified: int = 0
    at_end: int = 0


class Stretch(NamedTuple):
    emails: list[Saved]
    place: Place
    more: bool


def _delimiting(delimiter: str) -> re.Pattern[bytes]:
    """A line of its own, or just before the next header. Only the former for a ruled line, which mail is full of."""
    mark = re.escape(delimiter.encode()).replace(b"\\\r", b"").replace(b"\\\n", rb"\r?\n")
    first = re.escape(delimiter.encode()[:1])
    alone = rb"%b(?<![^\n]%b)%b[ \t]{0,80}(?:\r?\n|\Z)" % (first, first, mark.removeprefix(first))
    if not delimiter.strip("-=_*. "):
        return re.compile(alone)
    return re.compile(rb"%b|%b\s{0,80}(?=%b|\Z)" % (alone, mark, _FIELD))


class FlatFile:
    def __init__(self, path: Path, delimiter: str | None, reader: Reader) -> None:
        self._path = path
        self._reader = reader
        self._is_mbox = delimiter is None
        self._opening = (delimiter or "From ").encode()
        self._separator = _POSTMARK if delimiter is None else _delimiting(delimiter)

    def stretch(self, bookmark: Sequence[int], settled: Stamp, most: int) -> Stretch:
        """The next emails. The file's last is among them only if the file is still as `settled` found it."""
        with self._path.open("rb", buffering=0) as file:
            descriptor = file.fileno()
            self._wait_for_lock(descriptor)
            stamp = Stamp.of(os.fstat(descriptor))
            offset = _resume(descriptor, stamp, bookmark) or self._beginning(descriptor)
            emails: list[Saved] = []
            size, more, at_end = 0, False, True
            for start, end, following in self._spans(descriptor, offset, stamp.size):
                if len(emails) >= most or (emails and size + end - start > BATCH_BYTES):
                    more, at_end = offset < settled.size, False
                    break
                if saved := self._email(descriptor, start, end, stamp):
                    if following is None and is_unfinished(descriptor, saved, settled, self._reader, self._opening):
                        at_end = False
                        break
                    emails.append(saved)
                    size += saved.size
                offset = following or offset  # the last email is looked at again once the file has grown
            return Stretch(emails, Place(offset, _sample(descriptor, offset), stamp.size, stamp.modified, at_end), more)

    def _wait_for_lock(self, descriptor: int) -> None:
        """Honours both ways in which mail programs keep readers from a file that they are rewriting."""
        deadline = time.monotonic() + _LOCK_WAIT
        while self._has_lock_file() or not _share(descriptor):
            if time.monotonic() > deadline:
                raise Outage(f"{self._path} is locked by a mail program.")
            time.sleep(0.05)

    def _has_lock_file(self) -> bool:
        with suppress(OSError):
            return time.time() - Path(f"{self._path}.lock").stat().st_mtime < _STALE_LOCK
        return False

    def _beginning(self, descriptor: int) -> int:
        head = os.pread(descriptor, _LOOK_AHEAD, 0)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ConfigError(f"{self._path} is saved as UTF-16, which mail never is. Save it as UTF-8.")
        start = _leading_space(head)
        if not self._is_mbox or b"From ".startswith(head[start:]):
            return start
        if not head.startswith(b"From ", start):
            raise ConfigError(
                f'{self._path} is not an mbox, which starts with a "From " line. Set delimiter to what stands between '
                "its emails, or for .eml files set path to their folder."
            )
        return start + head[start:].find(b"\n") + 1

    def _spans(self, descriptor: int, start: int, size: int) -> Iterator[tuple[int, int, int | None]]:
        """Each email's start and end, and where the next starts: None if more may yet be written to this one."""
        position = start
        while position < size:
            before = b"\n" if position == start else os.pread(descriptor, 1, position - 1)
            window = before + os.pread(descriptor, min(BLOCK + _LOOK_AHEAD, size - position), position)
            for found in self._separator.finditer(window, 1):
                if found.start() > BLOCK:
                    break
                following = position + found.end() - 1
                if following == size and not found[0].endswith(b"\n"):
                    yield start, position + found.start() - 1, None
                    return
                yield start, position + found.start() - 1, following
                start = following
            position = max(position + BLOCK, start)
        yield start, size, None

    def _email(self, descriptor: int, start: int, end: int, stamp: Stamp) -> Saved | None:
        start += _leading_space(os.pread(descriptor, min(256, end - start), start))
        saved = read_saved(descriptor, start, end, stamp, self._reader.limits.email_size)
        if not saved.content or saved.content.isspace():
            return None
        if not self._is_mbox:
            return saved
        content = _QUOTED_FROM.sub(b"\n", saved.content)
        padding = 2 if content.endswith(b"\n\r\n") else content.endswith(b"\n\n")
        return saved._replace(content=content[: len(content) - padding])


def _resume(descriptor: int, stamp: Stamp, bookmark: Sequence[int]) -> int:
    """The bookmark's offset if the file has at most been appended to, else 0. Reading again imports nothing twice."""
    place = Place(*bookmark) if len(bookmark) == len(Place._fields) else Place()
    appended = stamp.size > place.size or (stamp.size, stamp.modified) == (place.size, place.modified)
    return place.offset if appended and place.sample == _sample(descriptor, place.offset) else 0


def _sample(descriptor: int, offset: int) -> int:
    length = min(offset, _SAMPLE)
    ends = os.pread(descriptor, length, 0) + os.pread(descriptor, length, offset - length)
    return fingerprint(b"%d %b" % (os.fstat(descriptor).st_ino, ends))


def _share(descriptor: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:  # a file system without locks has none to honour
        return not isinstance(error, BlockingIOError | PermissionError)
    return True


def _leading_space(text: bytes) -> int:
    space = _LEADING_SPACE.match(text)
    return space.end() if space else 0
