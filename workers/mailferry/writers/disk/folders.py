"""What all file writers need of the file system."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mailferry.errors import ConfigError, Outage
from mailferry.writers.feed import Feed


@contextmanager
def disk_errors(feed: Feed, path: Path) -> Iterator[None]:
    with feed.named_in_errors():
        try:
            yield
        except IsADirectoryError, NotADirectoryError, FileExistsError:
            raise ConfigError(f"{path} has a file where a folder is needed, or the reverse. Correct path.") from None
        except OSError as error:
            raise Outage(f"cannot write {path}: {error.strerror}. Check its free space and permissions.") from None


def sync(path: Path) -> None:
    """Makes a file's content, or a folder's list of names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def check_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError
    check_writable(nearest)


def check_writable(path: Path) -> None:
    if not os.access(path, os.W_OK):
        raise Outage(f"this user may not write to {path}. Change its permissions, or the writer's path.")
