"""Tells a producer, on its own broker, what became of each message that asked."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from aiormq import exceptions, spec
from aiormq.abc import AbstractChannel

from mailferry.contracts.envelope import Outcome
from mailferry.sources.amqp.upstream import Upstream
from mailferry.store.by_uidl import Row

log = logging.getLogger(__name__)

Reply = tuple[str, Outcome]


def reply(reader: str, row: Row, asker: Mapping[str, Any]) -> Reply:
    """An `open` row counts as acknowledged: ask only once its writers have all stored it."""
    outcome = {"open": "acknowledged", "discarded": "failed"}.get(row["state"], row["state"])
    return asker["reply_to"], Outcome(
        outcome=outcome,
        reader=reader,
        uidl=row["uidl"],
        message_id=asker["message_id"],
        correlation_id=asker["correlation_id"],
        code=row["code"],
        reason=None if outcome == "acknowledged" else row["reason"],
    )


async def send(upstream: Upstream, replies: Sequence[Reply]) -> None:
    """Raises if the broker is away, to be tried again. A reply that the broker refuses must not hold up imports."""
    if not replies:
        return
    async with upstream.channel("replying") as channel:
        results = []
        for start in range(0, len(replies), 200):
            async with asyncio.timeout(upstream.server.read_timeout):
                sending = (_publish(channel, *each) for each in replies[start : start + 200])
                results += await asyncio.gather(*sending, return_exceptions=True)
        errors = [result for result in results if isinstance(result, BaseException)]
        if any(isinstance(error, exceptions.ChannelAccessRefused) for error in errors):
            log.warning("%s: cannot reply to producers. Grant write permission on amq.default.", upstream.label)
        elif lost := [error for error in errors if not isinstance(error, exceptions.DeliveryError)]:
            raise lost[0]
        elif errors:
            log.warning("%s: %d replies were refused. Their queue is probably full.", upstream.label, len(errors))


async def _publish(channel: AbstractChannel, queue: str, outcome: Outcome) -> object:
    properties = spec.Basic.Properties(
        content_type="application/json",
        delivery_mode=2,
        correlation_id=outcome.correlation_id or outcome.message_id,
        message_type=f"email.{outcome.outcome}",
        app_id="mailferry",
    )
    body = outcome.model_dump_json().encode()
    return await channel.basic_publish(body, routing_key=queue, properties=properties)
