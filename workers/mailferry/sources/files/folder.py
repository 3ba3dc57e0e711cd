"""A folder of .eml files. Everything here blocks."""

import errno
import os
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mailferry.config.readers import Reader
from mailferry.errors import BadEmail
from mailferry.sources.files.saved import Saved, Stamp, is_unfinished, modified_at, read_saved
from mailferry.sources.intake import fingerprint


class File(NamedTuple):
    stamp: Stamp
    name: str


def bookmark(files: Sequence[File], changed_by: int) -> list[int]:
    """Stands for exactly the files last changed by that time, so one that turns up with an old time is noticed."""
    return [changed_by, fingerprint(repr([file for file in files if file.stamp.changed <= changed_by]).encode())]


class Folder:
    def __init__(self, path: Path, reader: Reader) -> None:
        self._path = path
        self._reader = reader
        self.uidls: dict[File, str] = {}
        """Of the files that this process has read."""

    def files(self) -> list[File]:
        """Oldest first. Hidden files are by custom still being written, and an empty one is not an email yet."""
        files = []
        with os.scandir(self._path) as entries:
            for entry in entries:
                if entry.name.lower().endswith(".eml") and not entry.name.startswith((".", "~$")):
                    with suppress(FileNotFoundError):
                        if entry.is_file() and (stamp := Stamp.of(entry.stat())).size:
                            files.append(File(stamp, entry.name))
        self.uidls = {file: self.uidls[file] for file in files if file in self.uidls}
        return sorted(files)

    def read(self, files: Iterable[File], *, whole: bool = True) -> dict[File, Saved]:
        """Leaves out those that have gone, or are still being written."""
        found = {}
        for file in files:
            try:
                descriptor = os.open(os.path.join(self._path, file.name), os.O_RDONLY | os.O_NONBLOCK)  # noqa: PTH118
            except FileNotFoundError, BlockingIOError:
                continue
            except PermissionError:
                found[file] = _unreadable(file)
                continue
            try:
                largest = self._reader.limits.email_size if whole else 0
                saved = read_saved(descriptor, 0, file.stamp.size, file.stamp, largest)
                if whole and is_unfinished(descriptor, saved, file.stamp, self._reader):
                    continue
                if whole or Stamp.of(os.fstat(descriptor)) == file.stamp:
                    found[file], self.uidls[file] = saved, saved.uidl
            finally:
                os.close(descriptor)
        return found

    def delete(self, uidls: set[str]) -> None:
        """Every file with such content, and never one that has taken its name since."""
        if not self._delete_known(uidls):
            for file in self.files():
                if file not in self.uidls:
                    self.read([file], whole=False)
            self._delete_known(uidls)

    def _delete_known(self, uidls: set[str]) -> bool:
        """Whether that was all of them."""
        deleted = set()
        for file in [file for file, uidl in self.uidls.items() if uidl in uidls]:
            uidl = self.uidls.pop(file)
            with suppress(FileNotFoundError):
                if self._unlink(file):
                    deleted.add(uidl)
        return deleted == uidls

    def _unlink(self, file: File) -> bool:
        path = self._path / file.name
        if Stamp.of(before := path.stat()) != file.stamp:
            return False
        # Under a name of our own nobody can replace it. If somebody just did, theirs stays there, to be imported.
        aside = path.rename(path.with_name(f"{secrets.token_hex(8)}.eml"))
        after = aside.stat()
        if (after.st_ino, after.st_mtime_ns, after.st_size) != (before.st_ino, before.st_mtime_ns, before.st_size):
            return False
        aside.unlink()
        return True


def _unreadable(file: File) -> Saved:
    """A dead letter, so that it is seen and holds up no other."""
    name = os.fsencode(file.name).decode(errors="replace")
    reason = f'"{name}" cannot be read: {os.strerror(errno.EACCES)}. Once it can, it is imported; then discard this.'
    return Saved(f"unreadable:{name}", 0, b"", modified_at(file.stamp), BadEmail("unreadable_file", reason))
