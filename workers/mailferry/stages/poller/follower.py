"""Polls one reader's mailbox for as long as this poller holds its lease."""

import asyncio
import logging
from contextlib import suppress

from mailferry.broker.topology import work_queue
from mailferry.contracts.events import EmailMatched
from mailferry.errors import MailferryError, Outage
from mailferry.selection.emails import filters_digest
from mailferry.sources.intake import Intake
from mailferry.sources.source import Source
from mailferry.stages.member import Member
from mailferry.stages.patience import back_off, complain, rest
from mailferry.store import arrivals, readers
from mailferry.store.readers import Scan, Superseded

log = logging.getLogger(__name__)


class Follower:
    def __init__(self, member: Member, name: str, source: Source, revision: int, *, once: bool) -> None:
        self.reader = member.reader(name)
        self._member = member
        self._name = name
        self._source = source
        self._revision = revision
        self._once = once
        self._wake = asyncio.Event()
        self._polled = asyncio.Event()
        self._tasks = [asyncio.create_task(self._follow())]
        if self.reader.window_open and not once:
            self._tasks.append(asyncio.create_task(self._watch()))

    def notice(self, revision: int) -> None:
        if revision != self._revision:
            self._revision = revision
            self._wake.set()

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _follow(self) -> None:
        setbacks = 0
        while True:
            setbacks += 1
            try:
                complete = await self._poll()
            except Superseded:
                pause = back_off(setbacks, 5)
            except Exception as error:
                pause = await self._note(error, setbacks)
            else:
                if complete and self._once:
                    return
                self._polled.set()
                setbacks *= not complete
                pause = self.reader.poll_interval if complete else back_off(setbacks, self.reader.poll_interval)
            await rest(pause, self._wake)

    async def _poll(self) -> bool:
        """False if an email is still waiting for its server to hand it over."""
        database = self._member.database
        scan = await self._prepare(await readers.begin_scan(database, self._name, self._member.id))
        if not self.reader.window_open:
            await readers.finish_scan(database, scan, reached_end=False)
            return True
        intake = Intake(database, self.reader, scan, self._publish)
        await self._source.poll(intake)
        complete = True
        if await arrivals.any_waiting(database, self._name):
            await arrivals.skip_outdated(database, intake.scan)
            await intake.fail_overdue()
            complete = not await intake.waiting()
        await readers.finish_scan(database, intake.scan, reached_end=True)
        return complete

    async def _prepare(self, scan: Scan) -> Scan:
        database, mailbox = self._member.database, self._member.configuration.mailbox(self._name)
        if scan.mailbox != mailbox:
            if scan.mailbox:
                log.warning(
                    'reader "%s": it now reads %s, not %s, so it starts afresh.', self._name, mailbox, scan.mailbox
                )
            scan = await readers.establish(database, scan, mailbox, await self._source.starting_point())
        if scan.filters != (filters := filters_digest(self.reader)):
            scan = await readers.reconsider(database, scan, filters)
        return scan

    async def _publish(self, event: EmailMatched) -> None:
        await self._member.broker.send(work_queue("parser"), event)

    async def _note(self, error: Exception, setbacks: int) -> float:
        """Puts the error where `status` finds it. Returns how long to wait."""
        text = complain(error, f'reader "{self._name}"')
        code = error.code if isinstance(error, MailferryError) else "unexpected_error"
        with suppress(Exception):  # or this reader would never be polled again
            await readers.record_error(self._member.database, self._name, code, text, isinstance(error, Outage))
        if isinstance(error, Outage):
            return max(back_off(setbacks, 10), error.retry_after)
        return back_off(setbacks + 2, 60)

    async def _watch(self) -> None:
        """Only ever a shortcut, so its failures just bring the next poll forward, which reports them."""
        setbacks = 0
        while True:
            await self._polled.wait()
            self._polled.clear()
            began = asyncio.get_running_loop().time()
            with suppress(Exception):
                return await self._source.watch(self._wake.set)
            setbacks = setbacks + 1 if asyncio.get_running_loop().time() < began + 60 else 0
            await asyncio.sleep(back_off(setbacks, 300))
            self._wake.set()
