"""A reader's folder, mbox or flat file."""

import asyncio
import logging
import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from mailferry.config.readers import OnSuccess, Reader
from mailferry.config.servers import FilesServer
from mailferry.errors import BadEmail, ConfigError, Outage
from mailferry.extract.finding import looks_like_email
from mailferry.sources.files.flat import FlatFile, Place, Stretch
from mailferry.sources.files.folder import File, Folder, bookmark
from mailferry.sources.files.saved import Saved, Stamp
from mailferry.sources.intake import Intake, Screen, arrival_time, batches, keep_without_blocking, skip
from mailferry.sources.source import Action, Previewed, from_the_beginning
from mailferry.store.arrivals import Arrival, Progress
from mailferry.store.readers import Start

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.5


class FilesSource:
    def __init__(self, reader: Reader, server: FilesServer) -> None:
        self._reader = reader
        self._server = server
        self._label = f'server "{reader.server}"'
        self._folder = Folder(server.path, reader)
        self._flat = FlatFile(server.path, server.delimiter, reader)
        self._unfinished: list[Path] = []

    async def starting_point(self, start: Literal["now", "beginning"] | None = None) -> Start:
        return from_the_beginning(self._reader, start)

    async def poll(self, intake: Intake) -> None:
        with self._explaining():
            is_folder, stamp = await self._look(deleting=bool(self._reader.on_success.delete))
            # A replay that needs its original again could be anywhere.
            waiting = set(await intake.waiting())
            marked = [] if waiting else intake.bookmark
            unfinished = await (
                self._poll_folder(intake, marked) if is_folder else self._poll_flat(intake, marked, stamp)
            )
        if unfinished and unfinished != self._unfinished:
            log.info("%s: leaving %d email(s) that seem still to be being written.", self._label, len(unfinished))
        self._unfinished = unfinished
        if waiting and not unfinished:
            await intake.give_up_on(list(waiting.intersection(await intake.waiting())))

    async def watch(self, wake: Callable[[], None]) -> None:
        """A folder's own time changes when a file comes or goes, and asking for it works on any file system."""
        before = None
        while True:
            if before != (before := await asyncio.to_thread(_stamps, [self._server.path, *self._unfinished[:100]])):
                wake()
            await asyncio.sleep(_LOOK_EVERY)

    async def apply(self, action: Action, uidvalidity: int | None, uidls: Sequence[str]) -> bool:
        if isinstance(action, OnSuccess) and action.delete:
            with self._explaining():
                await self._look(deleting=True)
                await asyncio.to_thread(self._folder.delete, set(uidls))
        return True

    async def preview(self) -> AsyncIterator[Previewed]:
        since = datetime.now(UTC) - timedelta(seconds=self._reader.preview_window)
        async for saved, email, rejected_by in self._everything():
            if email.arrived_at >= since:
                yield Previewed(email, None, rejected_by, None if rejected_by or email.failure else saved.content)

    async def listing(self) -> AsyncIterator[Previewed]:
        async for _, email, rejected_by in self._everything():
            yield Previewed(email, None, rejected_by, None)

    async def check(self, passed: Callable[[str], None]) -> None:
        with self._explaining():
            is_folder, stamp = await self._look(deleting=bool(self._reader.on_success.delete))
            if is_folder:
                count = len(await asyncio.to_thread(self._folder.files))
            else:
                count = sum([len(stretch.emails) async for stretch in self._stretches([], stamp, 1000)])
        passed(f"read {self._server.path}, which holds {count} email(s)")

    async def _poll_folder(self, intake: Intake, marked: list[int]) -> list[Path]:
        folder = self._folder
        new = files = await asyncio.to_thread(folder.files)
        if marked and marked == await asyncio.to_thread(bookmark, files, marked[0]):
            new = [file for file in files if file.stamp.changed > marked[0]]
        if remembered := [folder.uidls[file] for file in new if file in folder.uidls]:
            known = await intake.known(remembered)
            new = [file for file in new if folder.uidls.get(file) not in known]
        await asyncio.sleep(max((file.stamp.time_to_settle(self._server.settle_time) for file in new), default=0))
        left: list[File] = []
        for batch in batches(new, lambda file: file.stamp.size, intake.batch_size):
            began = time.time_ns()
            found = await asyncio.to_thread(folder.read, batch)
            left += (file for file in batch if file not in found)
            await self._admit(intake, found.values(), None, began)
        newest = max((file.stamp.changed for file in files), default=0)
        reached = await asyncio.to_thread(
            bookmark, files, min((file.stamp.changed - 1 for file in left), default=newest)
        )
        if reached != intake.bookmark:
            await intake.admit((), intake.marking(reached))
        return [self._server.path / file.name for file in left]

    async def _poll_flat(self, intake: Intake, marked: list[int], stamp: Stamp) -> list[Path]:
        if marked[2:] == [stamp.size, stamp.modified, True]:
            return []
        await asyncio.sleep(stamp.time_to_settle(self._server.settle_time))
        began, place = time.time_ns(), Place()
        async for emails, place, _ in self._stretches(marked, stamp, intake.batch_size):
            await self._admit(intake, emails, intake.marking([int(each) for each in place]), began)
            began = time.time_ns()
        return [] if place.at_end else [self._server.path]

    async def _stretches(self, marked: Sequence[int], stamp: Stamp, most: int) -> AsyncIterator[Stretch]:
        while True:
            yield (stretch := await asyncio.to_thread(self._flat.stretch, marked, stamp, most))
            if not stretch.more:
                return
            marked = stretch.place

    async def _admit(self, intake: Intake, emails: Iterable[Saved], progress: Progress | None, began: int) -> None:
        distinct = {saved.uidl: saved for saved in emails}
        known = await intake.known(list(distinct))
        arrivals = []
        for saved in distinct.values():
            if saved.uidl not in known:
                email, rejected_by = _judge(intake.screen, saved)
                if rejected_by:
                    skip(email, rejected_by)
                elif not email.failure:
                    await keep_without_blocking(email, saved.content)
                arrivals.append(email)
        opened = [email.size for email in arrivals if email.original]
        await intake.wait_for_room(len(opened), sum(opened))
        await intake.admit(arrivals, progress, began)

    async def _everything(self) -> AsyncIterator[tuple[Saved, Arrival, str | None]]:
        screen = Screen(self._reader)
        with self._explaining():
            is_folder, stamp = await self._look(deleting=False)
            if is_folder:
                for batch in batches(await asyncio.to_thread(self._folder.files), lambda file: file.stamp.size, 500):
                    for saved in (await asyncio.to_thread(self._folder.read, batch)).values():
                        yield saved, *_judge(screen, saved)
            else:
                async for stretch in self._stretches([], stamp, 500):
                    for saved in stretch.emails:
                        yield saved, *_judge(screen, saved)

    async def _look(self, *, deleting: bool) -> tuple[bool, Stamp]:
        """Whether the path is a folder. No mail is taken that could not be deleted afterwards."""
        path = self._server.path
        status = await asyncio.to_thread(path.stat)
        is_folder = stat.S_ISDIR(status.st_mode)
        if not (is_folder or stat.S_ISREG(status.st_mode)):
            raise ConfigError(f"{self._label}: {path} is neither a folder nor an ordinary file. Correct path.")
        if is_folder and self._server.delimiter:
            raise ConfigError(f"{self._label}: {path} is a folder. Remove delimiter, or name a flat file.")
        if deleting and not is_folder:
            raise ConfigError(
                f"{self._label}: delete needs a folder of .eml files, since rewriting {path.name} could lose mail that "
                "is being added to it. Remove delete: the ledger remembers what was imported."
            )
        if deleting and not os.access(path, os.W_OK):
            raise ConfigError(f"{self._label}: files cannot be deleted from {path}. Grant that, or remove delete.")
        return is_folder, Stamp.of(status)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise ConfigError(
                f"{self._label}: cannot use {self._server.path}: {error.strerror}. Check path, its mount and its owner."
            ) from None
        except OSError as error:
            raise Outage(f"{self._label}: cannot use {self._server.path}: {error.strerror}.") from None


def _judge(screen: Screen, saved: Saved) -> tuple[Arrival, str | None]:
    email, rejected_by = screen(saved.uidl, saved.content, saved.size, arrival_time(saved.content, saved.modified))
    if saved.failure:
        email.failure, rejected_by = saved.failure, None
    elif rejected_by and not (email.sender or email.subject or looks_like_email(saved.content)):
        # With no headers to judge, skipping it as somebody else's mail would lose it without a word.
        advice = "If it is UTF-16 or an Outlook .msg, save it again as a plain .eml; then discard this."
        email.failure, rejected_by = BadEmail("damaged_email", f"it has no headers. {advice}"), None
    return email, rejected_by


def _stamps(paths: list[Path]) -> list[Stamp]:
    stamps = []
    for path in paths:
        with suppress(OSError):
            stamps.append(Stamp.of(path.stat()))
    return stamps
