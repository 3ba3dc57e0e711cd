"""Saves attachments under their own names, in a folder for each email."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import count
from pathlib import Path, PurePosixPath

import pybase64
from msgspec.structs import replace

from mailferry.contracts.records import ParsedEmail, Table
from mailferry.contracts.rows import decode_rows, encode_cell
from mailferry.errors import BadEmail, ConfigError
from mailferry.store.database import Database
from mailferry.writers.disk.folders import sync
from mailferry.writers.disk.per_email import FilePerEmailWriter
from mailferry.writers.feed import Feed
from mailferry.writers.threads import in_thread

PATH_COLUMN = "AttachmentFile"
_LONGEST_STEM = 200
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


class AttachmentWriter(FilePerEmailWriter):
    def __init__(self, feed: Feed, folder: Path, ledger: Database) -> None:
        super().__init__(feed, folder / "email", self._save_attachments, ledger)

    def path_for(self, email: ParsedEmail) -> Path:
        return self._path.with_name(self._tag(email))

    async def write(self, emails: Sequence[ParsedEmail]) -> dict[int, BadEmail]:
        refused = await super().write(emails)
        await in_thread(self._report_paths, [email for email in emails if email.id not in refused])
        return refused

    def _save_attachments(self, email: ParsedEmail, folder: Path) -> None:
        folder.mkdir()
        taken: set[str] = set()
        for table in self._feed.tables(email):
            for name, content in zip(_names(table, taken), _cells(table, "AttachmentRaw"), strict=True):
                (folder / name).write_bytes(b"" if content == b"\\N" else pybase64.b64decode(content, validate=True))
                sync(folder / name)

    def _report_paths(self, emails: list[ParsedEmail]) -> None:
        """Adds the column that later writers store."""
        for email in emails:
            folder, taken = self.path_for(email), set[str]()
            for at, table in enumerate(email.tables):
                if table.kind == "attachments" and table.count and PATH_COLUMN not in table.columns:
                    paths = [f"\t{encode_cell(str(folder / name))}\n".encode() for name in _names(table, taken)]
                    pairs = zip((memoryview(row)[:-1] for row in BytesIO(table.rows)), paths, strict=True)
                    rows = b"".join([part for pair in pairs for part in pair])
                    email.tables[at] = replace(table, columns=(*table.columns, PATH_COLUMN), rows=rows)


def _cells(table: Table, column: str) -> Iterator[bytes]:
    if column not in table.columns:
        raise ConfigError(f"the reader's records have no {column} field. Keep it in the reader's fields.")
    rows, start = table.rows, 0
    while (end := rows.find(b"\n", start)) >= 0:  # searched, not split: a row holds a whole file
        for _ in range(table.columns.index(column)):
            start = rows.index(b"\t", start) + 1
        yield rows[start : tab if (tab := rows.find(b"\t", start, end)) >= 0 else end]
        start = end + 1


def _names(table: Table, taken: set[str]) -> Iterator[str]:
    """Distinct even where the file system ignores case."""
    for cell in _cells(table, "Filename"):
        name = PurePosixPath(safe_name(next(decode_rows(cell + b"\n"))[0] or ""))
        # Starting from the count keeps a thousand files of one name from taking a thousand tries each.
        numbered = (f"{name.stem} ({number}){name.suffix}" for number in count(len(taken) + 1))
        free = name.name
        while free.casefold() in taken:
            free = next(numbered)
        taken.add(free.casefold())
        yield free


def safe_name(given: str) -> str:
    """A name that stays in its folder, shows as what it is, and suits Windows shares too."""
    last = unicodedata.normalize("NFC", given).replace("\\", "/").rpartition("/")[2]
    name = "".join("_" if c in '<>:"|?*' or unicodedata.category(c) in ("Cc", "Cf") else c for c in last)
    name = name.strip().rstrip(". ") or "attachment"
    if name.startswith((".", "-")) or _WINDOWS_DEVICE.match(name):
        name = f"_{name}"
    suffix = PurePosixPath(name).suffix
    suffix = suffix if len(suffix.encode()) <= 20 else ""
    return name.removesuffix(suffix).encode()[:_LONGEST_STEM].decode(errors="ignore") + suffix
