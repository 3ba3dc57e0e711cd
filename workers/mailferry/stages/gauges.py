"""Reads the ledger and the queues into the gauges."""

import asyncio
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import get_args

from mailferry.contracts.events import Stage
from mailferry.errors import MailferryError
from mailferry.stages.member import Member
from mailferry.stages.patience import every
from mailferry.store.reports import ReaderReport, live_workers, reader_reports, unreadable_messages
from mailferry.telemetry import metrics

_READ_EVERY = 5
# Two roles, so that the gauges go on showing the absence of either.
_REPORTERS = ("poller", "acknowledger")


class Gauges:
    def __init__(self, member: Member, *, exported: bool) -> None:
        self._member = member
        self._wanted = exported and member.role in _REPORTERS
        self._begun = False

    async def keep_fresh(self) -> None:
        if self._wanted:
            self._begun = True
            await asyncio.gather(every(_READ_EVERY, self._read_ledger), every(_READ_EVERY, self._read_queues))

    async def read_last(self) -> None:
        """So that the final export of a short run says how it ended."""
        if self._begun:
            with suppress(MailferryError, TimeoutError):
                await asyncio.wait_for(self._read_ledger(), 1)

    async def _read_ledger(self) -> None:
        database, configuration = self._member.database, self._member.configuration
        readers = [(report, {"reader": report.name}) for report in await reader_reports(database, configuration)]
        ownerless = await unreadable_messages(database)
        roles = Counter(worker.role for worker in await live_workers(database))
        metrics.OPEN_EMAILS.set((each.open, labels) for each, labels in readers)
        metrics.DEAD_LETTERS.set([*((each.failed, labels) for each, labels in readers), (ownerless, {})])
        metrics.OLDEST_OPEN_AGE.set((_age(each, each.oldest_open_at), labels) for each, labels in readers)
        metrics.POLL_AGE.set((_age(each, each.last_poll_at), labels) for each, labels in readers if each.last_poll_at)
        metrics.POLL_INTERVAL.set((configuration.readers[each.name].poll_interval, labels) for each, labels in readers)
        metrics.QUIET.set((int(each.quiet), labels) for each, labels in readers)
        metrics.READER_STATE.set((1, {**labels, "state": each.state}) for each, labels in readers)
        metrics.WORKERS.set((roles[role], {"role": role}) for role in get_args(Stage))

    async def _read_queues(self) -> None:
        depths = await self._member.broker.depths()
        metrics.QUEUE_DEPTH.set((depth.waiting, {"queue": queue}) for queue, depth in depths.items())


def _age(report: ReaderReport, moment: datetime | None) -> float:
    return max((report.as_of - moment).total_seconds(), 0) if moment else 0
