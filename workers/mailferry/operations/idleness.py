"""Watches a `run --until-idle`, and decides its exit code."""

import asyncio
import logging
import time
from collections.abc import Sequence
from datetime import datetime, timedelta

from mailferry.config.file import ConfigFile
from mailferry.errors import ExitCode, Outage
from mailferry.store import readers
from mailferry.store.backlog import ReaderBacklog, backlog
from mailferry.store.database import Database
from mailferry.store.migrate import migrate

log = logging.getLogger(__name__)

PATIENCE = 60


class IdleWatch:
    """`began` is the monotonic time at which the run began, before any of its workers."""

    def __init__(self, database: Database, file: ConfigFile, only: Sequence[str], began: float) -> None:
        self._database = database
        self._file = file
        self._configuration = file.configuration()
        self._names = list(only or self._configuration.readers)
        self._began = began
        self._since: datetime | None = None

    async def exit_code(self) -> ExitCode:
        progress: object = None
        progressed_at, unfinished = time.monotonic(), 0
        while True:
            try:
                backlogs = await self._backlogs()
            except Outage as outage:
                trouble = str(outage)
            else:
                if all(map(self._finished, backlogs)):
                    return _verdict(backlogs)
                trouble = next((each.trouble for each in backlogs if each.trouble), "see the warnings above")
                unfinished = sum(each.unfinished for each in backlogs)
                before, progress = progress, [unfinished, *(each.progress for each in backlogs)]
                if progress != before or any(each.working for each in backlogs):
                    progressed_at = time.monotonic()
            if time.monotonic() > progressed_at + PATIENCE:
                log.error("no progress for %d s, so giving up; nothing is lost. The cause: %s", PATIENCE, trouble)
                return ExitCode.OUTAGE
            # Looking costs Postgres time for each reader and each unfinished email.
            await asyncio.sleep(0.05 + len(self._names) / 200 + min(unfinished / 20_000, 5))

    async def _backlogs(self) -> list[ReaderBacklog]:
        database = self._database
        if self._since is None:
            await migrate(database)
            await readers.enrol(database, self._names)
            await readers.ask_for_poll(database, self._names)  # a poller of another run may hold the lease
            self._configuration = self._file.configuration(await readers.stored_settings(database))
            self._since = await database.value("SELECT now()") - timedelta(seconds=time.monotonic() - self._began)
        groups = (names for names in self._configuration.readers_by_mailbox.values() if set(names) & set(self._names))
        since = self._since
        assert since
        return [each for names in groups for each in await backlog(database, names, since) if each.name in self._names]

    def _finished(self, reader: ReaderBacklog) -> bool:
        configuration = self._configuration
        closed = not configuration.readers[reader.name].window_open and reader.mailbox == configuration.mailbox(
            reader.name
        )
        return bool(reader.misconfiguration) or ((reader.polled or closed) and not reader.unfinished)


def _verdict(backlogs: list[ReaderBacklog]) -> ExitCode:
    if any(each.misconfiguration for each in backlogs):
        return ExitCode.MISCONFIGURED
    if failed := sum(each.failed for each in backlogs):
        log.error("%d email(s) failed in this run. See why: mailferry dead-letters list", failed)
        return ExitCode.FAILED
    return ExitCode.OK
