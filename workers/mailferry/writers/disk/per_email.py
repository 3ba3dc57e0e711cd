"""A file, or a folder, for each email.

Any writer may prepare an email's file in the staging folder, under a name of its own. The first to offer its file to
the ledger wins, and then anyone may rename that one file into place. So it appears once, even if its user takes it
away at once, and no writer waits for another.
"""

import secrets
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from uuid import UUID, uuid5

from mailferry.contracts.records import ParsedEmail
from mailferry.errors import BadEmail
from mailferry.store import receipts
from mailferry.store.database import Database
from mailferry.writers.disk.folders import check_folder, disk_errors, make_folder, sync
from mailferry.writers.feed import Feed
from mailferry.writers.threads import in_thread


class FilePerEmailWriter:
    def __init__(self, feed: Feed, path: Path, save: Callable[[ParsedEmail, Path], None], ledger: Database) -> None:
        self.name = feed.writer
        self._feed, self._path, self._save, self._ledger = feed, path, save, ledger
        self._staging = path.parent / ".mailferry-staging"

    def path_for(self, email: ParsedEmail) -> Path:
        return self._path.with_stem(f"{self._path.stem}-{self._tag(email)}")

    def _tag(self, email: ParsedEmail) -> str:
        return f"{email.arrived_at.astimezone(UTC):%Y%m%dT%H%M%SZ}-{email.id}-{self._key(email)[:8]}"

    def _key(self, email: ParsedEmail) -> str:
        return uuid5(UUID(email.import_id), self.name).hex

    async def write(self, emails: Sequence[ParsedEmail]) -> dict[int, BadEmail]:
        with disk_errors(self._feed, self._path.parent):
            by_import = {email.import_id: email for email in emails}
            if (left := await self._winners(by_import)) and not await in_thread(self._staging.is_dir):
                # The folder was taken away, perhaps with files never put in place. Better twice than not at all.
                await receipts.withdraw_staged(self._ledger, self.name, left)
            refused = await self._offer(emails)
            found = await receipts.find(self._ledger, self.name, by_import)
            winners = {import_id: file for import_id, file in found.items() if file}
            await in_thread(self._place, {file: by_import[import_id] for import_id, file in winners.items()})
            await in_thread(self._clear_losers, {self._key(by_import[import_id]) for import_id in found})
            if winners:
                await receipts.mark_placed(self._ledger, self.name, winners)
            return refused

    async def _winners(self, import_ids: Collection[str]) -> dict[str, str]:
        return {key: file for key, file in (await receipts.find(self._ledger, self.name, import_ids)).items() if file}

    async def _offer(self, emails: Sequence[ParsedEmail]) -> dict[int, BadEmail]:
        emails = await receipts.unwritten(self._ledger, self.name, emails)
        with_records = [email for email in emails if self._feed.tables(email)]
        try:
            staged, refused = await in_thread(self._stage, with_records) if with_records else ({}, {})
        except OSError:
            # A writer that finished one of these emails first has cleared our draft away.
            if await receipts.find(self._ledger, self.name, [email.import_id for email in emails]):
                return await self._offer(emails)
            raise
        if staged:
            await receipts.offer_staged(self._ledger, self.name, staged)
        await receipts.record(self._ledger, self.name, [e.import_id for e in emails if not self._feed.tables(e)])
        return refused

    def _stage(self, emails: list[ParsedEmail]) -> tuple[dict[str, str], dict[int, BadEmail]]:
        make_folder(self._staging)
        staged, refused = {}, {}
        drafts = [self._staging / f"{self._key(email)}.{secrets.token_hex(8)}" for email in emails]
        try:
            for email, draft in zip(emails, drafts, strict=True):
                try:
                    self._save(email, draft)
                    sync(draft)
                    staged[email.import_id] = draft.name
                except BadEmail as error:
                    refused[email.id] = error
                    _remove(draft)
        except OSError:
            for draft in drafts:
                _remove(draft)
            raise
        sync(self._staging)
        return staged, refused

    def _place(self, winners: dict[str, ParsedEmail]) -> None:
        for file, email in winners.items():
            with suppress(FileNotFoundError):  # renamed already, by another writer or before a crash
                (self._staging / file).rename(self.path_for(email))
        if winners:
            sync(self._path.parent)

    def _clear_losers(self, keys: Collection[str]) -> None:
        with suppress(FileNotFoundError):
            for draft in self._staging.iterdir():
                if draft.stem in keys:
                    _remove(draft)

    async def check(self) -> None:
        with disk_errors(self._feed, self._path.parent):
            check_folder(self._path.parent)


def _remove(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.unlink(missing_ok=True)
