"""How parser, writer and acknowledger take a batch, and what becomes of it when things go wrong."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import cast

from opentelemetry.trace import SpanKind

from mailferry.broker.rabbit import Delivery
from mailferry.broker.topology import dead_letter_queue, work_queue
from mailferry.contracts.events import (
    EmailFailed,
    EmailMatched,
    FailedEmail,
    RecordsParsed,
    RecordsWritten,
    Stage,
    Unreadable,
)
from mailferry.contracts.records import EmailRef
from mailferry.errors import BadEmail, ConfigError, Outage
from mailferry.stages.member import Member
from mailferry.stages.patience import complain, every, patiently
from mailferry.store import dead_letters, dispatches
from mailferry.telemetry import metrics
from mailferry.telemetry.tracing import context_of, mark_failed, span

AnyBatch = EmailMatched | RecordsParsed | RecordsWritten

CONTRACTS: dict[Stage, type[AnyBatch]] = {
    "parser": EmailMatched,
    "writer": RecordsParsed,
    "acknowledger": RecordsWritten,
}
_SPAN_NAMES = {"parser": "parse", "writer": "write", "acknowledger": "acknowledge"}
MOST_ATTEMPTS = 3


def emails_in(batch: AnyBatch) -> Sequence[EmailRef]:
    return [*batch.emails, *batch.by_reference] if isinstance(batch, RecordsParsed) else batch.emails


async def report_failures(member: Member, reader: str, failures: list[FailedEmail]) -> None:
    if failures:
        mark_failed(BadEmail(failures[0].code, ""))
        await member.broker.send(dead_letter_queue(member.role), EmailFailed(reader=reader, emails=failures))


async def consume[Batch: AnyBatch](
    member: Member, contract: type[Batch], handle: Callable[[Batch], Awaitable[None]], prefetch: int
) -> None:
    """A message is acknowledged once its emails have moved on, or once the ledger knows to send them again."""
    queue = work_queue(member.role)

    async def attempt(batch: Batch) -> None:
        try:
            await handle(batch)
        except Exception as error:
            mark_failed(error)
            reason = complain(error, f'reader "{batch.reader}"')
            if isinstance(error, Outage | ConfigError):
                wait = error.retry_after if isinstance(error, Outage) else 0
                await dispatches.put_off(member.database, emails_in(batch), reason, wait)
            else:
                await report_failures(member, batch.reader, await suspect(member, member.role, batch, reason))

    async def on_delivery(delivery: Delivery) -> bool:
        began = time.monotonic()
        try:
            batch = cast(Batch, contract.from_json(delivery.body))
        except Unreadable:
            return False  # the acknowledger keeps it as a dead letter
        attributes: dict[str, str | int] = {
            "messaging.system": "rabbitmq",
            "messaging.operation.type": "process",
            "messaging.operation.name": _SPAN_NAMES[member.role],
            "messaging.destination.name": queue,
            "messaging.message.id": delivery.message_id,
            "messaging.batch.message_count": len(emails_in(batch)),
            "mailferry.reader": batch.reader,
        }
        in_hand = asyncio.create_task(_keep_in_hand(member, emails_in(batch)))
        try:
            with span(_SPAN_NAMES[member.role], SpanKind.CONSUMER, [context_of(delivery.headers)], attributes):
                await patiently(lambda: attempt(batch))  # only an outage of the ledger itself gets this far
        except Exception as error:
            complain(error)
            return False
        finally:
            in_hand.cancel()
        metrics.STAGE_DURATION.record(time.monotonic() - began, {"reader": batch.reader, "stage": member.role})
        return True

    await patiently(lambda: member.broker.consume(queue, on_delivery, prefetch))


async def _keep_in_hand(member: Member, emails: Sequence[EmailRef]) -> None:
    await asyncio.sleep(dispatches.TOUCH_EVERY)
    await every(dispatches.TOUCH_EVERY, lambda: dispatches.touch(member.database, emails))


async def suspect(member: Member, stage: Stage, batch: AnyBatch, cause: str) -> list[FailedEmail]:
    """Has each email retried alone. Returns those that have failed alone too often."""
    guilty = await dispatches.suspect(member.database, emails_in(batch), cause, MOST_ATTEMPTS)
    reason = f"it failed {MOST_ATTEMPTS} times on its own: {cause}. Replay it; if it fails again, report the fault."
    return [dead_letters.failure(email, stage, BadEmail("unexpected_error", reason)) for email in guilty]
