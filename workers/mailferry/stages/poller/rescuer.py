"""The only retry scheduler: sends again the emails whose retry is due, and those whose message was lost."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta

from msgspec import json
from opentelemetry.trace import SpanKind

from mailferry.broker.topology import work_queue
from mailferry.contracts.events import EmailMatched, Event, RecordsWritten, Summary, WrittenEmail
from mailferry.contracts.records import EmailRef
from mailferry.sources.intake import batches
from mailferry.stages.member import Member
from mailferry.store import dispatches
from mailferry.store.dispatches import Redispatch
from mailferry.telemetry.tracing import context_of, span

log = logging.getLogger(__name__)

_GRACE = timedelta(seconds=10)
_TIME_TO_SHOW = 2.5 * dispatches.TOUCH_EVERY


class Rescuer:
    def __init__(self, member: Member, readers: Collection[str]) -> None:
        self._member = member
        self._readers = readers

    async def send_due(self) -> None:
        await self._send(None)

    async def send_lost(self) -> None:
        """Tells a lost message from one that is only queued, without seeing into the queues.

        An email is in no queue if the queues are empty, or if a batch sent well after it has come through them all.
        If a worker had it in hand at that moment, it will have been touched a little later.
        """
        depths = await self._member.broker.depths()
        now, overtaken_at = await dispatches.pipeline_clock(self._member.database)
        clear_at = overtaken_at if any(depth.waiting for depth in depths.values()) else now
        await asyncio.sleep(_TIME_TO_SHOW)
        if clear_at:
            await self._send(clear_at - _GRACE)

    async def _send(self, lost_before: datetime | None) -> None:
        if not self._readers:
            return
        emails = await dispatches.redispatch(self._member.database, list(self._readers), lost_before)
        groups: dict[object, list[Redispatch]] = defaultdict(list)
        for email in emails:
            # Keeping to the first dispatch's batches lets each retry continue its trace.
            groups[email.reader, email.stage, email.traceparent, email.written_at, email.alone and email.id].append(
                email
            )
        for group in groups.values():
            first = group[0]
            attributes = {
                "messaging.system": "rabbitmq",
                "messaging.operation.type": "send",
                "messaging.operation.name": "retry",
                "messaging.destination.name": work_queue(first.stage),
                "mailferry.reader": first.reader,
            }
            for batch in batches(group, lambda email: email.size, self._member.reader(first.reader).batch_size):
                with span("retry", SpanKind.PRODUCER, [context_of({"traceparent": first.traceparent})], attributes):
                    await self._member.broker.send(work_queue(first.stage), _event(batch))
        if emails:
            log.debug("sent %d email(s) again", len(emails))


def _event(batch: list[Redispatch]) -> Event:
    first = batch[0]
    if first.stage == "parser":
        return EmailMatched(reader=first.reader, emails=[EmailRef(e.id, e.import_id, e.dispatch) for e in batch])
    return RecordsWritten(
        reader=first.reader,
        parsed_at=first.parsed_at,
        written_at=first.written_at,
        writers=sorted({writer for email in batch for writer in email.writers}),
        emails=[
            WrittenEmail(e.id, e.import_id, e.dispatch, e.records, json.decode(e.summary, type=Summary)) for e in batch
        ],
    )
