"""One file that every email's records are appended to."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from mailferry.contracts.records import ParsedEmail
from mailferry.errors import BadEmail
from mailferry.store import receipts
from mailferry.store.database import Database
from mailferry.writers.disk.folders import check_folder, check_writable, disk_errors
from mailferry.writers.disk.journal import Journal, locked
from mailferry.writers.disk.text_formats import Csv, JsonLines
from mailferry.writers.feed import Feed, pair
from mailferry.writers.threads import in_thread

Columns = tuple[str, ...]
_SPOOL_IN_MEMORY = 16 * 1024 * 1024


class GrowingFileWriter:
    """Keeps nothing open and remembers nothing between batches: the file's user may take it away at any time."""

    def __init__(self, feed: Feed, path: Path, text: Csv | JsonLines, ledger: Database) -> None:
        self.name = feed.writer
        self._feed, self._path, self._text, self._ledger = feed, path, text, ledger

    async def write(self, emails: Sequence[ParsedEmail]) -> dict[int, BadEmail]:
        with disk_errors(self._feed, self._path):
            refused = await self._write(emails, may_start_file=isinstance(self._text, JsonLines))
            if refused is None:
                await self._feed.wait_to_set_columns(
                    min(email.id for email in emails), lambda: in_thread(self._has_content)
                )
                refused = await self._write(emails, may_start_file=True)
            return refused or {}

    async def _write(self, emails: Sequence[ParsedEmail], may_start_file: bool) -> dict[int, BadEmail] | None:
        """None if the file has no header yet and it may not be this batch's turn to set one."""
        async with locked(self._path) as journal:
            if earlier := await in_thread(journal.recover):
                await receipts.record(self._ledger, earlier.writer, earlier.import_ids)
            await in_thread(journal.forget)
            emails = await receipts.unwritten(self._ledger, self.name, emails)
            with_records = [email for email in emails if self._feed.tables(email)]
            if with_records and not may_start_file and not await in_thread(self._has_content):
                return None
            refused = await in_thread(self._append, journal, with_records) if with_records else {}
            await receipts.record(self._ledger, self.name, [e.import_id for e in emails if e.id not in refused])
            await in_thread(journal.forget)
            return refused

    def _has_content(self) -> bool:
        try:
            return self._path.stat().st_size > 0
        except FileNotFoundError:
            return False

    def _append(self, journal: Journal, emails: list[ParsedEmail]) -> dict[int, BadEmail]:
        refused: dict[int, BadEmail] = {}
        with SpooledTemporaryFile(_SPOOL_IN_MEMORY, dir=str(journal.path.parent)) as spool, journal.open() as file:
            header = self._text.read_header(file) if isinstance(self._text, Csv) else ()
            while True:
                columns, unfit = self._columns(header, [email for email in emails if email.id not in refused])
                fitting = [email for email in emails if email.id not in refused and email.id not in unfit]
                spool.seek(0)
                spool.write(self._opening(file, header, columns))
                refused |= (failed := self._render(spool, columns, fitting))
                # An email that failed just now may have set the columns by which others were judged.
                if not failed or columns == header:
                    break
            refused |= unfit
            if accepted := [email.import_id for email in emails if email.id not in refused]:
                if isinstance(self._text, Csv) and header and columns != header:
                    journal.rewrite(self._text.widened(file, columns[len(header) :]))
                journal.append(spool, self.name, accepted)
        return refused

    def _columns(self, columns: Columns, emails: list[ParsedEmail]) -> tuple[Columns, dict[int, BadEmail]]:
        """The header that the file needs for these emails, and those that do not fit."""
        refused: dict[int, BadEmail] = {}
        if not isinstance(self._text, Csv):
            return (), refused
        fitting = set()
        for email in emails:
            tables = self._feed.tables(email)
            shapes = [(table.columns, table.sparse) for table in tables]
            if (columns, *shapes) in fitting:
                continue
            try:
                before = wider = columns or self._feed.first_fields(tables)
                for table in tables:
                    found = pair(fields := self._feed.fields(table), wider)
                    wider += tuple(self._feed.to_add(table, [n for n in fields if n not in found], self._path.name))
                    self._feed.allow_missing(table, [n for n in before if n not in found.values()], self._path.name)
                self._text.heading_row(wider)
            except BadEmail as error:
                refused[email.id] = error
            else:
                if columns == wider:
                    fitting.add((columns, *shapes))
                columns = wider
        return columns, refused

    def _opening(self, file: IO[bytes], header: Columns, columns: Columns) -> bytes:
        """A new file's header, or the line break that an editor left off the last row."""
        if isinstance(self._text, Csv) and not header:
            return self._text.header(columns)
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        return b"" if file.read(1) in (b"", b"\n") else self._text.line_ending

    def _render(self, spool: IO[bytes], columns: Columns, emails: list[ParsedEmail]) -> dict[int, BadEmail]:
        refused = {}
        for email in emails:
            start = spool.tell()
            try:
                for piece in self._text.records(email, columns):
                    spool.write(piece)
            except BadEmail as error:
                refused[email.id] = error
                spool.seek(start)
        return refused

    async def check(self) -> None:
        with disk_errors(self._feed, self._path):
            check_folder(self._path.parent)
            if self._path.is_dir():
                raise IsADirectoryError
            if self._path.exists():
                check_writable(self._path)
