"""Publishing with confirms and consuming with manual acknowledgement. FastStream's defaults would lose messages."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from aio_pika import RobustConnection
from aio_pika.abc import AbstractQueue
from aiormq.exceptions import ChannelInvalidStateError
from faststream import AckPolicy
from faststream.exceptions import IncorrectState
from faststream.rabbit import Channel, ExchangeType, QueueType, RabbitBroker, RabbitExchange, RabbitQueue
from yarl import URL

from mailferry.broker.failures import BROKER_ERRORS
from mailferry.broker.topology import CONSUMING_STAGES, EVENTS_EXCHANGE, dead_letter_queue, work_queue
from mailferry.contracts.events import Event
from mailferry.errors import ConfigError, Outage
from mailferry.telemetry.tracing import trace_headers

DELIVERY_LIMIT = 4
_TIMEOUT = 15
_RECONNECTION_WAIT = 5
_FAILURES: tuple[type[BaseException], ...] = (*BROKER_ERRORS, IncorrectState, asyncio.CancelledError)
_EVENTS = RabbitExchange(EVENTS_EXCHANGE, type=ExchangeType.TOPIC, durable=True)


@dataclass(frozen=True)
class Delivery:
    body: bytes
    headers: Mapping[str, Any]
    message_id: str


@dataclass(frozen=True)
class QueueDepth:
    waiting: int
    consumers: int


def _queues() -> dict[str, RabbitQueue]:
    arguments: dict[str, Any] = {}
    for stage in CONSUMING_STAGES:
        # RabbitMQ 4 would drop a dead letter after 20 deliveries, and 3.10 does not know -1 for "no limit".
        arguments[dead_letter_queue(stage)] = {"x-delivery-limit": 2**31 - 1}
        arguments[work_queue(stage)] = {
            "x-delivery-limit": DELIVERY_LIMIT,
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": dead_letter_queue(stage),
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
        }
    return {name: RabbitQueue(name, QueueType.QUORUM, True, arguments=given) for name, given in arguments.items()}


def _with_heartbeat(url: str) -> str:
    with suppress(ValueError):  # its text may quote the password
        parsed = URL(url)
        # An @ after the host means that an unescaped password was cut short, and part of it taken for the host.
        if url.startswith(("amqp://", "amqps://")) and "@" not in parsed.raw_path_qs + parsed.raw_fragment:
            return str(parsed.with_query({"heartbeat": "10", **parsed.query}))
    raise ConfigError(
        "MAILFERRY_AMQP_URL is not like amqp://user:password@host/vhost. Percent-encode any / ? # @ [ ] in its parts."
    )


def _limit_waiting(connection: RobustConnection) -> None:
    """If it drops while aio-pika restores a channel, the only task that reconnects waits for a reconnection."""

    async def ready_in_time() -> None:
        async with asyncio.timeout(_RECONNECTION_WAIT):
            await RobustConnection.ready(connection)

    connection.ready = ready_in_time  # type: ignore[method-assign]


class Broker:
    """Reconnects by itself, and declares its queues and consumers again when it does."""

    def __init__(self, url: str) -> None:
        self._queues = _queues()
        self._declared: dict[str, AbstractQueue] = {}
        self._connection: RobustConnection | None = None
        self._subscribers: dict[str, Any] = {}
        self._rabbit = RabbitBroker(
            _with_heartbeat(url),
            timeout=5,
            reconnect_interval=1,
            default_channel=Channel(publisher_confirms=True, on_return_raises=True),
            graceful_timeout=8,
            app_id="mailferry",
            logger=None,
            apply_types=False,
        )

    async def connect(self, *, declare: bool = True) -> None:
        async with self._outage_on_failure():
            self._connection = await self._rabbit.connect()
            _limit_waiting(self._connection)
            if declare:
                await self._rabbit.declare_exchange(_EVENTS)
                # FastStream would consume on the channel it first declared a queue on, which has no prefetch.
                channel = await self._connection.channel()
                for name, queue in self._queues.items():
                    self._declared[name] = await channel.declare_queue(name, durable=True, arguments=queue.arguments)

    async def consume(self, queue: str, handle: Callable[[Delivery], Awaitable[bool]], prefetch: int) -> None:
        """`handle` returns True to acknowledge, or False to send the message to the dead-letter queue."""

        async def whole_message(message: Any) -> Any:
            return message

        async def on_message(message: Any) -> None:
            message.clear_cache()  # which holds the message itself, and would keep its body until a collection
            handled = await handle(Delivery(message.body, message.headers, message.message_id))
            with suppress(*BROKER_ERRORS):  # it will be delivered again, which is harmless
                await (message.ack() if handled else message.reject())

        subscriber = self._rabbit.subscriber(
            self._queues[queue],
            channel=Channel(prefetch_count=prefetch),
            ack_policy=AckPolicy.MANUAL,
            no_reply=True,
            decoder=whole_message,
        )
        subscriber(on_message)
        subscriber.running = True  # or what arrives before start() returns is neither handled nor given back
        async with self._outage_on_failure():
            await subscriber.start()
        self._subscribers[queue] = subscriber

    @property
    def connected(self) -> bool:
        return bool(self._connection and self._connection.connected.is_set())

    async def not_consuming(self, expected: Iterable[str]) -> list[str]:
        """The queues, of those expected or once consumed, on which this process now has no consumer."""
        return [queue for queue in sorted({*expected, *self._subscribers}) if not await self._consuming(queue)]

    async def _consuming(self, queue: str) -> bool:
        # A consumer can be cancelled while its connection stays up, and FastStream has no public way to tell.
        subscriber = self._subscribers.get(queue)
        if subscriber and subscriber._queue_obj:
            with suppress(ChannelInvalidStateError, TimeoutError):
                channel = await asyncio.wait_for(subscriber._queue_obj.channel.get_underlay_channel(), 1)
                return not channel.is_closed and subscriber._consumer_tag in channel.consumers
        return False

    async def send(self, queue: str, event: Event) -> None:
        await self.send_json(queue, event.type, event.to_json())

    async def send_json(self, queue: str, event_type: str | None, body: bytes) -> None:
        await self._publish(body, event_type, queue=queue)

    async def announce(self, event: Event) -> None:
        """Tells other systems, of which there may be none."""
        await self._publish(event.to_json(), event.type, exchange=_EVENTS, routing_key=event.type, mandatory=False)

    async def depths(self) -> dict[str, QueueDepth]:
        """Also brings back a queue that someone deleted."""
        async with self._outage_on_failure():
            answers = {name: await queue.declare() for name, queue in self._declared.items()}
        return {name: QueueDepth(ok.message_count or 0, ok.consumer_count or 0) for name, ok in answers.items()}

    async def close(self) -> None:
        """Lets the batches in hand finish; the broker takes back any that do not."""
        connection, self._connection = self._connection, None
        if connection:
            # When it cannot cancel a consumer, FastStream raises a group and leaves the connection to reconnect.
            for step in (self._rabbit.stop, connection.close):
                with suppress(Outage, ExceptionGroup):
                    async with self._outage_on_failure():
                        await step()

    async def _publish(self, body: bytes, event_type: str | None, **route: Any) -> None:
        async with self._outage_on_failure():
            await self._rabbit.publish(
                body,
                persist=True,
                content_type="application/json",
                message_type=event_type,
                message_id=uuid.uuid4().hex,  # a returned message is matched by its id
                headers=dict(trace_headers()),
                **route,
            )

    @asynccontextmanager
    async def _outage_on_failure(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_TIMEOUT):
                yield
        except _FAILURES as error:
            # aiormq cancels what was waiting on a connection that drops; that is not a request to stop.
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            # A returned message's error quotes the message.
            detail = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
            raise Outage(f"the broker is unavailable: {detail}") from None
