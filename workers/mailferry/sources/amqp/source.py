"""A reader's queue. A message is acknowledged to its broker only once the ledger holds it."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import groupby
from typing import Literal

from aiormq.abc import AbstractChannel, DeliveredMessage

from mailferry.config.readers import OnSuccess, Reader
from mailferry.errors import ConfigError, Outage
from mailferry.sources.amqp import replies
from mailferry.sources.amqp.messages import read_message
from mailferry.sources.amqp.upstream import Upstream
from mailferry.sources.intake import BATCH_BYTES, Intake, Screen, Unpublished, batches, keep_without_blocking, skip
from mailferry.sources.source import Action, Previewed, from_the_beginning
from mailferry.store.arrivals import Arrival
from mailferry.store.by_uidl import newest_rows
from mailferry.store.database import Database
from mailferry.store.readers import Start

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.2
_FIRST_ROUND = 16
_LARGEST_ROUND = 1000
_MOST_TRACES = 16
"""Up to this many traces in a round are each continued. More are linked from one, or batches would be of one email."""


class AmqpSource:
    def __init__(
        self, name: str, reader: Reader, upstream: Upstream, database: Database | None, sharing: Sequence[str]
    ) -> None:
        self._name = name
        self._reader = reader
        self._upstream = upstream
        self._database = database
        self._sharing = sharing
        self._drained = False

    async def starting_point(self, start: Literal["now", "beginning"] | None = None) -> Start:
        return from_the_beginning(self._reader, start)

    async def poll(self, intake: Intake) -> None:
        self._drained = False
        left = await self._depth()
        # A queue tells no sizes, so each round is sized by the one before.
        count, typical = _FIRST_ROUND, 0
        while left > 0:
            count = min(count, left, intake.batch_size, _LARGEST_ROUND)
            await intake.wait_for_room(count, count * typical)
            sizes = await self._round(intake, count)
            if not sizes:
                break
            left -= len(sizes)
            typical = sum(sizes) // len(sizes) + 1
            count = max(1, min(8 * len(sizes), 4 * BATCH_BYTES // typical))
        await intake.give_up_on(await intake.waiting())  # replayed without an original, which no queue gives twice
        self._drained = True

    async def watch(self, wake: Callable[[], None]) -> None:
        """Looks rather than consumes, so that nothing is ever held outside a poll, with its lease and its limits."""
        async with self._upstream.channel() as channel:
            while True:
                if self._drained and await self._upstream.depth(channel):  # a failing poll keeps to its back-off
                    wake()
                await asyncio.sleep(_LOOK_EVERY)

    async def apply(self, action: Action, uidvalidity: int | None, uidls: Sequence[str]) -> bool:
        """The message has long left its queue. What remains is to answer its producer."""
        succeeded = isinstance(action, OnSuccess)
        if isinstance(action, OnSuccess) and action.delete:
            raise ConfigError(f"{self._upstream.label} is a queue, from which single emails cannot be deleted.")
        if self._database:
            states = ("open", "acknowledged", "skipped") if succeeded else ("failed", "discarded")
            rows = (await newest_rows(self._database, self._name, uidls)).values()
            due = [replies.reply(self._name, row, row) for row in rows if row["reply_to"] and row["state"] in states]
            await replies.send(self._upstream, due)
        return True

    async def preview(self) -> AsyncIterator[Previewed]:
        """The first `batch_size` messages, of any age. They return to the queue when the channel closes."""
        upstream, screen = self._upstream, Screen(self._reader)
        if not (upstream.server.preview_any_queue or await upstream.is_classic()):
            raise ConfigError(
                f'{upstream.label}: queue "{upstream.server.queue}" may be a quorum queue, which counts each look as '
                "a delivery and drops a message at its delivery limit. To look anyway, set preview_any_queue = true."
            )
        async with upstream.channel() as channel:
            for _ in range(min(await upstream.depth(channel), self._reader.batch_size)):
                message = await channel.basic_get(upstream.server.queue, timeout=upstream.server.read_timeout)
                if message.delivery_tag is None:
                    break
                email, rejected_by, content = read_message(message, screen)
                yield Previewed(email, None, rejected_by, None if rejected_by or email.failure else content)

    async def listing(self) -> AsyncIterator[Previewed]:
        async for each in self.preview():
            yield Previewed(each.email, None, each.rejected_by, None)

    async def check(self, passed: Callable[[str], None]) -> None:
        server = self._upstream.server
        async with self._upstream.channel():
            passed(f"connect to {server.host}:{server.address[1]} and log in as {server.username}")
        passed(f"find queue {server.queue}, which holds {await self._depth()} message(s)")

    async def _depth(self) -> int:
        if len(self._sharing) > 1:
            raise ConfigError(
                f"readers {', '.join(self._sharing)} have the same queue, which gives each message to only one of "
                "them. Give each a queue of its own."
            )
        async with self._upstream.channel() as channel:
            return await self._upstream.depth(channel)

    async def _round(self, intake: Intake, count: int) -> list[int]:
        """Takes, stores and acknowledges up to `count` messages, and returns their sizes."""
        began = time.time_ns()
        async with self._upstream.channel() as channel:
            messages = await self._upstream.take(channel, count)
            if not messages:
                return []
            arrivals = [await self._arrival(message, intake.screen) for message in messages]
            unpublished = await self._store_patiently(channel, intake, arrivals, began)
            await channel.basic_ack(messages[-1].delivery_tag or 0, multiple=True)
        if unpublished:
            raise unpublished
        return [len(message.body) for message in messages]

    async def _arrival(self, message: DeliveredMessage, screen: Screen) -> Arrival:
        """Whatever its fate, its original is kept: the queue will not have it any more."""
        arrival, rejected_by, content = read_message(message, screen)
        if rejected_by:
            skip(arrival, rejected_by)
        await keep_without_blocking(arrival, content)
        return arrival

    async def _store_patiently(
        self, channel: AbstractChannel, intake: Intake, arrivals: list[Arrival], began: int
    ) -> Unpublished | None:
        """Holds the messages through an outage. Taking them anew at each try would use up their delivery limit."""
        names, pause = [arrival.uidl for arrival in arrivals], 0.25
        while True:
            try:
                unpublished = await self._store(intake, arrivals, began)
                break
            except Outage as outage:
                if channel.is_closed:
                    raise
                if pause < 0.5:
                    log.warning('reader "%s": holding %d message(s): %s', self._name, len(arrivals), outage)
            await asyncio.sleep(pause := min(pause * 2, 5))
            for arrival, name in zip(arrivals, names, strict=True):
                arrival.uidl = name
        if reused := sum(arrival.uidl != name for arrival, name in zip(arrivals, names, strict=True)):
            log.warning(
                'reader "%s": %d message(s) reuse a message id for other content, and count as emails of their own.',
                self._name, reused,
            )  # fmt: skip
        return unpublished

    async def _store(self, intake: Intake, arrivals: list[Arrival], began: int) -> Unpublished | None:
        fresh = await intake.unseen(arrivals)
        apart = len({arrival.traceparent for arrival in fresh}) <= _MOST_TRACES
        unpublished = None
        for _, run in groupby(fresh, lambda arrival: apart and arrival.traceparent):
            for batch in batches(run, lambda arrival: arrival.size, intake.batch_size):
                try:
                    await intake.admit(batch, began=began)
                except Unpublished as error:
                    unpublished = error
        await self._answer_settled(arrivals, fresh)
        return unpublished

    async def _answer_settled(self, arrivals: list[Arrival], fresh: list[Arrival]) -> None:
        """Skipped messages, and repeats of settled ones, never reach the acknowledger, who answers the rest."""
        bound_onward = {id(arrival) for arrival in fresh if arrival.state != "skipped"}
        asking = [
            (each.uidl, asker)
            for each in arrivals
            if id(each) not in bound_onward and (asker := each.upstream) and asker["reply_to"]
        ]
        if asking and self._database:
            rows = await newest_rows(self._database, self._name, [uidl for uidl, _ in asking])
            settled = [(rows[uidl], asker) for uidl, asker in asking if rows[uidl]["state"] not in ("open", "waiting")]
            await replies.send(self._upstream, [replies.reply(self._name, *each) for each in settled])
