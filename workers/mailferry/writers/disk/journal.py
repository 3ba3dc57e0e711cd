"""Appending to a file exactly once.

A journal beside the file is both its lock and a note of the append in hand: where it starts, how long it is and whose
records it holds. Whoever next takes the lock keeps a complete append and cuts off a torn one. The lock is the kernel's,
not a lease, because a suspended writer could not be stopped from appending when it wakes.
"""

import asyncio
import fcntl
import json
import os
import shutil
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import asdict, dataclass
from io import BytesIO
from pathlib import Path
from typing import IO

from mailferry.errors import Outage
from mailferry.writers.disk.folders import make_folder, sync
from mailferry.writers.threads import in_thread

LOCK_WAIT = 15
_BLOCK = 1024 * 1024
_COMPLETE = b"complete"


@dataclass
class Append:
    writer: str
    import_ids: list[str]
    inode: int
    offset: int
    length: int
    checksum: int


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._own_path = path.with_name(f".{path.name}.journal")
        # A second name for the file, by which it is found even if its user has moved or deleted it since.
        self._link = path.with_name(f".{path.name}.appending")
        self._descriptor: int = -1
        self._seen: os.stat_result | None = None

    def try_to_lock(self) -> bool:
        make_folder(self.path.parent)
        descriptor = os.open(self._own_path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder removes the journal, and a lock on a removed one is worth nothing.
            if os.path.samestat(os.fstat(descriptor), self._own_path.stat()):
                self._descriptor = descriptor
        except BlockingIOError, FileNotFoundError:
            pass
        finally:
            if self._descriptor < 0:
                os.close(descriptor)
        return self._descriptor >= 0

    def unlock(self) -> None:
        if self._descriptor < 0:
            return
        try:
            if not os.fstat(self._descriptor).st_size:
                self._link.unlink(missing_ok=True)
                self._own_path.unlink(missing_ok=True)
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            os.close(self._descriptor)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file as it is now, to read. What follows is refused if the path has come to name another file."""
        try:
            file: IO[bytes] = self.path.open("rb")
            self._seen = os.fstat(file.fileno())
        except FileNotFoundError:
            file, self._seen = BytesIO(), None
        with file:
            yield file

    def _refuse_if_changed(self, now: os.stat_result) -> None:
        if now.st_size != (self._seen.st_size if self._seen else 0) or (
            self._seen and not os.path.samestat(now, self._seen)
        ):
            raise Outage(f"{self.path} was moved or changed just as records were to be added. They will be retried.")

    def rewrite(self, content: Iterable[bytes]) -> None:
        draft = self.path.with_name(f".{self.path.name}.rewriting")
        with draft.open("wb") as file:
            file.writelines(content)
        shutil.copymode(self.path, draft)
        sync(draft)
        self._refuse_if_changed(self.path.stat())
        self._seen = draft.stat()
        draft.replace(self.path)

    def append(self, content: IO[bytes], writer: str, import_ids: list[str]) -> None:
        """The note stays until `forget`, which must follow the receipts."""
        length = content.tell()
        with self.path.open("ab", buffering=0) as file:
            self._link.unlink(missing_ok=True)
            with suppress(OSError):  # not every file system has hard links
                os.link(self.path, self._link)
            self._refuse_if_changed(status := os.fstat(file.fileno()))
            note = Append(writer, import_ids, status.st_ino, status.st_size, length, _checksum(content, 0, length))
            _write_all(self._descriptor, json.dumps(asdict(note)).encode() + b"\n")
            os.fsync(self._descriptor)
            sync(self.path.parent)
            try:
                for block in _blocks(content, 0, length):
                    _write_all(file.fileno(), block)
                os.fsync(file.fileno())
            except OSError:
                file.truncate(note.offset)
                raise
        _write_all(self._descriptor, _COMPLETE)

    def recover(self) -> Append | None:
        """Returns an append that is complete but may lack its receipts. Undoes an incomplete one."""
        line, ended, mark = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0).partition(b"\n")
        if not ended:
            return None
        note = Append(**json.loads(line))
        if mark == _COMPLETE:
            return note
        with suppress(FileNotFoundError), (self._link if self._link.exists() else self.path).open("r+b") as file:
            status = os.fstat(file.fileno())
            end = note.offset + note.length
            if status.st_size >= end and _checksum(file, note.offset, note.length) == note.checksum:
                os.fsync(file.fileno())
                return note
            if status.st_ino == note.inode and note.offset < status.st_size <= end:
                file.truncate(note.offset)
                os.fsync(file.fileno())
        return None

    def forget(self) -> None:
        os.ftruncate(self._descriptor, 0)


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[Journal]:
    journal = Journal(path.resolve())
    deadline = asyncio.get_running_loop().time() + LOCK_WAIT
    try:
        while not await in_thread(journal.try_to_lock):
            if asyncio.get_running_loop().time() > deadline:
                raise Outage(f"another worker has {path} locked. If this lasts, resume or stop the paused worker.")
            await asyncio.sleep(0.01)
        yield journal
    finally:
        await in_thread(journal.unlock)


def _blocks(file: IO[bytes], start: int, length: int) -> Iterator[bytes]:
    file.seek(start)
    for done in range(0, length, _BLOCK):
        yield file.read(min(_BLOCK, length - done))


def _checksum(file: IO[bytes], start: int, length: int) -> int:
    checksum = 0
    for block in _blocks(file, start, length):
        checksum = zlib.crc32(block, checksum)
    return checksum


def _write_all(descriptor: int, content: bytes) -> None:
    while content:
        content = content[os.write(descriptor, content) :]
