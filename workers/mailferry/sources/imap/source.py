"""A reader's IMAP folder."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from datetime import UTC, date, datetime, timedelta
from typing import Literal

from mailferry.config.readers import OnSuccess, Reader
from mailferry.errors import ConfigError
from mailferry.sources.imap import actions, scanning
from mailferry.sources.imap.account import ImapAccount
from mailferry.sources.imap.connection import ImapConnection, Selected
from mailferry.sources.imap.fetching import Fetcher
from mailferry.sources.imap.folders import Folder, Folders
from mailferry.sources.imap.syntax import MOST_UIDS, search_date
from mailferry.sources.intake import Intake, batches
from mailferry.sources.source import Action, Previewed
from mailferry.store.readers import Start

log = logging.getLogger(__name__)

_BURST = 200  # emails in one action, at which the poller is probably still fetching


class ImapSource:
    def __init__(self, name: str, reader: Reader, account: ImapAccount) -> None:
        self._name = name
        self._reader = reader
        self._account = account
        self._folders: Folders | None = None
        self._emails_announced = 0
        """How many the folder holds, by IDLE."""
        self._polled = Selected(reader.folder, writable=False, uidvalidity=0, highest_uid=0, emails=0)
        """The folder as the last poll found it."""
        self._in_backlog, self._backlog_over = asyncio.Event(), asyncio.Event()

    async def starting_point(self, start: Literal["now", "beginning"] | None = None) -> Start:
        reader = self._reader
        chosen = start or reader.start or ("beginning" if reader.earliest_date() else "now")
        async with self._connected() as (connection, folders):
            selected = await connection.select(self._check_folders(folders).on_server)
            if chosen != "now":
                day = chosen if isinstance(chosen, date) else None
                return Start(selected.uidvalidity, 0, selected.highest_uid, start_date=day)
            existing = await connection.search_range(1, selected.highest_uid)
        if existing:
            log.info(
                'reader "%s": leaving %d existing email(s) in %s alone. To import them too: '
                "mailferry position reset %s --to zero",
                self._name, len(existing), reader.folder, self._name,
            )  # fmt: skip
        # A renumbering must not sweep these up. The newest are remembered one by one, and the rest by their age.
        newest = await self._fetcher(selected).describe(existing[-MOST_UIDS:])
        dates = [each.email.arrived_at for each in newest]
        return Start(
            selected.uidvalidity,
            position=max(existing, default=0),
            left_alone=[each.fingerprint for each in newest],
            left_alone_before=(
                min(max(dates) + timedelta(seconds=1), datetime.now(UTC))
                if dates and len(existing) > MOST_UIDS
                else None
            ),
        )

    async def poll(self, intake: Intake) -> None:
        new, self._emails_announced = self._emails_announced - self._polled.emails, 0
        # A poll that must log in does so alone, in case the password has changed.
        further = self._account.allowance.working - 1 if new > MOST_UIDS and self._account.has_spare else 0
        opening = [asyncio.create_task(self._open_folder()) for _ in range(further)]
        try:
            await self._poll(intake)
            await asyncio.gather(*opening, return_exceptions=True)  # cancelling one would close the spare ones too
        finally:
            for task in opening:
                task.cancel()
            await asyncio.gather(*opening, return_exceptions=True)

    async def _open_folder(self) -> None:
        """Readies a connection that the poll is about to want. If it fails, the poll opens its own."""
        async with self._connected() as (connection, folders):
            await connection.select(folders.require(self._reader.folder).on_server)

    async def _poll(self, intake: Intake) -> None:
        async with self._connected() as (connection, folders):
            self._polled = selected = await connection.select(self._check_folders(folders).on_server)
            if selected.uidvalidity != intake.scan.uidvalidity:
                log.warning(
                    'reader "%s": the server renumbered %s (UIDVALIDITY %s, was %s). Restating the position: '
                    "unread and recent mail is considered again, and what was imported is recognised by its content.",
                    self._name, self._reader.folder, selected.uidvalidity, intake.scan.uidvalidity,
                )  # fmt: skip
                await intake.restate(selected.uidvalidity, selected.highest_uid)
            found = await scanning.find(connection, selected.highest_uid, self._reader, intake)
        if len(found.new) > MOST_UIDS:  # IDLE rests, or the server would wake its session for each email marked
            self._in_backlog.set()
            self._backlog_over.clear()
        try:
            await scanning.Scanner(self._fetcher(selected), self._account.allowance, intake, self._reader).take(found)
        finally:
            self._in_backlog.clear()
            self._backlog_over.set()

    async def watch(self, wake: Callable[[], None]) -> None:
        while True:
            async with self._connected(to_watch=True) as (connection, folders):
                if "IDLE" not in connection.capabilities:
                    return
                folder = folders.require(self._reader.folder).on_server
                await connection.select(folder)
                rested = await self._idle(connection, folder, wake, rested=False)
                while connection.usable:  # until its token is due for renewal
                    rested = await self._idle(connection, folder, wake, rested=rested)

    async def _idle(self, connection: ImapConnection, folder: str, wake: Callable[[], None], *, rested: bool) -> bool:
        """Wakes at its start, to cover the time before. Not after a rest: a failed poll would skip its back-off."""

        def hear(emails: int) -> None:
            self._emails_announced = emails
            wake()

        cut_short = await connection.idle(hear, self._in_backlog, wake_at_start=not rested)
        if not cut_short:
            return False
        await self._backlog_over.wait()
        if connection.usable:
            selected = await connection.select(folder)  # afresh, or the server would tell of each email marked
            if selected.may_have_news_since(self._polled):
                hear(selected.emails)
        return True

    async def apply(self, action: Action, uidvalidity: int | None, uidls: Sequence[str]) -> bool:
        mark_read, delete = (action.mark_read, action.delete) if isinstance(action, OnSuccess) else (False, False)
        if not uidls or not (mark_read or delete or action.move_to):
            return True
        uids = sorted(set(map(int, uidls)))
        async with self._connected() as (connection, folders):
            folder = folders.require(self._reader.folder).on_server
            same_numbering = connection.selected and connection.selected.uidvalidity == uidvalidity
            seeing = uids[-1] if same_numbering else None
            # Opening a maildir for writing renames each new email's file. A FETCH meanwhile lists it over and over.
            disturbs = len(uids) >= _BURST and not connection.sees(folder, True, seeing)
            async with self._account.allowance.hushing_pollers() if disturbs else nullcontext():
                selected = await connection.select(folder, writable=True, seeing=seeing)
            if selected.uidvalidity != uidvalidity:
                return False
            if action.move_to and self._reader.create_folders and not folders.find(action.move_to):
                folders = self._folders = await folders.create(connection, action.move_to)
            destination = self._destination(action, folders)
            if mark_read:
                await actions.mark_read(connection, uids)
            if destination:
                await actions.move(connection, uids, destination)
            elif delete:
                await actions.expunge(connection, uids)
        return True

    async def preview(self) -> AsyncIterator[Previewed]:
        since = (datetime.now(UTC) - timedelta(seconds=self._reader.preview_window)).date()
        async with self._connected() as (connection, folders):
            selected = await connection.select(folders.require(self._reader.folder).on_server)
            uids = await connection.search_range(1, selected.highest_uid, f"SINCE {search_date(since)}")
        fetcher = self._fetcher(selected)
        for batch in batches(await fetcher.describe(uids), lambda each: each.email.size, MOST_UIDS):
            contents = await fetcher.download([each.uid for each in batch if each.wanted])
            for each in batch:
                yield Previewed(each.email, each.read, each.rejected_by, contents.get(each.uid), selected.uidvalidity)

    async def listing(self, uids: Sequence[int] | None = None) -> AsyncIterator[Previewed]:
        async with self._connected() as (connection, folders):
            selected = await connection.select(folders.require(self._reader.folder).on_server)
            if uids is None:
                present = await connection.search_range(1, selected.highest_uid)
            else:
                present = await connection.search_among(sorted(uids))
        fetcher = self._fetcher(selected)
        for start in range(0, len(present), MOST_UIDS):
            for each in await fetcher.describe(present[start : start + MOST_UIDS]):
                yield Previewed(each.email, each.read, each.rejected_by, None, selected.uidvalidity)

    async def rehearse(self, action: Action) -> int:
        """Raises if the action has nowhere to put mail. Returns the folder's UIDVALIDITY, and changes nothing."""
        async with self._connected() as (connection, folders):
            self._destination(action, folders)
            return (await connection.select(folders.require(self._reader.folder).on_server)).uidvalidity

    async def check(self, passed: Callable[[str], None]) -> None:
        connection = ImapConnection(self._account.name, self._account.server, self._account.login)
        try:
            await connection.open(passed)
            folders = await Folders.list_on(connection, self._name, self._account.name)
            folder = folders.require(self._reader.folder)
            selected = await connection.select(folder.on_server)
            passed(f"open {folder.name}, which holds {selected.emails} email(s)")
            self._check_folders(folders)
            passed("find the destination folders")
        finally:
            connection.close()

    @asynccontextmanager
    async def _connected(self, *, to_watch: bool = False) -> AsyncIterator[tuple[ImapConnection, Folders]]:
        try:
            async with self._account.connection(to_watch=to_watch) as connection:
                folders = self._folders or await Folders.list_on(connection, self._name, self._account.name)
                self._folders = folders
                yield connection, folders
        except Exception:
            self._folders = None  # a folder may have been renamed or removed
            raise

    def _fetcher(self, selected: Selected) -> Fetcher:
        return Fetcher(self._account, self._reader, selected.folder, selected.uidvalidity)

    def _check_folders(self, folders: Folders) -> Folder:
        """The reader's own folder. No mail is taken while there is nowhere to put it afterwards."""
        folder = folders.require(self._reader.folder)
        for action in (self._reader.on_success, self._reader.on_failure):
            self._destination(action, folders)
        # Readers wait for each other only if the configuration shows that they share a folder.
        spelling = self._reader.folder.casefold()
        self._account.folder_names.pop(self._name, None)
        for other, (on_server, spelled) in self._account.folder_names.items():
            if on_server == folder.on_server and spelled != spelling:
                raise ConfigError(
                    f'reader "{self._name}": reader "{other}" reads the same folder under another name, so one could '
                    f'take mail from the other. Give both folder = "{folder.name}".'
                )
        self._account.folder_names[self._name] = folder.on_server, spelling
        return folder

    def _destination(self, action: Action, folders: Folders) -> str | None:
        own = folders.find(self._reader.folder)
        if action.move_to and self._reader.create_folders and not folders.find(action.move_to):
            return folders.names_for_new(action.move_to)[0]
        if action.move_to:
            destination = folders.require(action.move_to, advice=" Create it, or set create_folders = true.")
        elif isinstance(action, OnSuccess) and action.delete is True:
            destination = folders.trash()
        elif isinstance(action, OnSuccess) and action.delete and folders.labels and folders.trash() != own:
            destination = folders.trash()  # the only way out of a Gmail account
        else:
            return None
        if destination == own:
            advice = (
                "Move mail elsewhere" if action.move_to else 'It is the trash: only delete = "permanently" can work'
            )
            raise ConfigError(f'reader "{self._name}": mail would be moved into {destination.name} itself. {advice}.')
        return destination.on_server
