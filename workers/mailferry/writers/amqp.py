"""Publishes records to another system's queue or exchange."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractExchange, AbstractIncomingMessage
from aiormq import exceptions

from mailferry.broker.failures import BROKER_ERRORS
from mailferry.config.writers import AmqpOptions
from mailferry.contracts.records import ParsedEmail
from mailferry.errors import BadEmail, ConfigError, Outage
from mailferry.store import receipts
from mailferry.writers.clients import Clients, verifying_context
from mailferry.writers.feed import Feed
from mailferry.writers.layout import cut
from mailferry.writers.messages import Message, deliver, messages, not_confirmed, require_success

LARGEST_MESSAGE = 16 * 1024 * 1024
_PATIENCE = 10


@contextmanager
def _no_stray_cancellation() -> Iterator[None]:
    """aiormq cancels whatever waits on a connection that is closed, though nobody cancelled the waiting task."""
    try:
        yield
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise ConnectionResetError from None


class _Broker:
    """One connection, made again when it is next needed. A robust one would hide outages from the ledger."""

    def __init__(self, url: str, ca_file: Path | None) -> None:
        if not url.startswith(("amqp://", "amqps://")) or (ca_file and not url.startswith("amqps")):
            raise ConfigError("its url is not like amqps://user:password@host/vhost.")
        self._url = url
        self._context = verifying_context(ca_file) if url.startswith("amqps") else None
        self._connection: AbstractConnection | None = None
        self._connecting = asyncio.Lock()

    async def channel(self) -> AbstractChannel:
        async with self._connecting:
            if self._connection is None or self._connection.is_closed or not self._connection.connected.is_set():
                await self.close()
                try:
                    self._connection = await aio_pika.connect(self._url, ssl_context=self._context)
                except ValueError:
                    raise ConfigError("its url is not like amqps://user:password@host/vhost.") from None
            connection = self._connection
        return await connection.channel(on_return_raises=True)

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(*BROKER_ERRORS), _no_stray_cancellation():
                await asyncio.wait_for(connection.close(), 2)


class _Confirmations:
    """A private queue for one batch's answers."""

    def __init__(self) -> None:
        self.queue: str | None = None
        self.awaited: dict[str, asyncio.Future[bytes | None]] = {}

    async def listen(self, channel: AbstractChannel) -> None:
        queue = await channel.declare_queue(exclusive=True, auto_delete=True)
        await queue.consume(self._receive, no_ack=True)
        channel.close_callbacks.add(self._give_up)
        self.queue = queue.name

    async def _receive(self, message: AbstractIncomingMessage) -> None:
        key = message.correlation_id
        if key not in self.awaited:
            with suppress(ValueError, AttributeError, RecursionError):
                key = str(json.loads(message.body).get("idempotency_key"))
        if (answer := self.awaited.get(key or "")) and not answer.done():
            answer.set_result(message.body)

    def _give_up(self, *_: object) -> None:
        for answer in self.awaited.values():
            if not answer.done():
                answer.set_result(None)


class AmqpWriter:
    def __init__(self, feed: Feed, options: AmqpOptions, clients: Clients) -> None:
        self.name = options.name
        self._feed, self._options, self._clients = feed, options, clients
        self._routing_key = options.queue or (feed.reader if options.routing_key is None else options.routing_key)
        self._turns = asyncio.Semaphore(options.concurrency)

    async def write(self, emails: Sequence[ParsedEmail]) -> dict[int, BadEmail]:
        ledger = self._clients.ledger
        if not (emails := await receipts.unwritten(ledger, self.name, emails)):
            return {}
        async with self._route(create=True) as (channel, exchange):
            confirmations = _Confirmations()
            if self._options.success_path:
                await asyncio.wait_for(confirmations.listen(channel), _PATIENCE)

            async def send(email: ParsedEmail) -> None:
                await self._refuse_oversize(email)
                for message in messages(self._feed, self._options, email):
                    async with self._turns:
                        with _no_stray_cancellation():
                            await self._publish(channel, exchange, message, confirmations)

            return await deliver(ledger, self.name, emails, send, self._options.concurrency)

    async def _refuse_oversize(self, email: ParsedEmail) -> None:
        """Before any of it is sent. JSON is at most six times as long as its text, so few emails need the dry run."""
        longest = max((len(piece) for table in self._feed.tables(email) for piece in cut(table.rows)), default=0)
        if 6 * (longest + len(email.eml.body) + len(email.eml.header)) < LARGEST_MESSAGE:
            return
        for message in messages(self._feed, self._options, email):
            if len(message.body) > LARGEST_MESSAGE:
                raise BadEmail(
                    "record_too_large",
                    "a record is larger than the 16 MiB that RabbitMQ takes in one message. "
                    "Add its long field, such as AttachmentRaw, to the writer's exclude.",
                )
            await asyncio.sleep(0)

    async def _publish(
        self, channel: AbstractChannel, exchange: AbstractExchange, message: Message, confirmations: _Confirmations
    ) -> None:
        answer = confirmations.awaited[message.key] = asyncio.get_running_loop().create_future()
        outgoing = aio_pika.Message(
            message.body,
            content_type="application/json",
            delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
            message_id=message.key,
            correlation_id=message.key,
            reply_to=confirmations.queue,
            type="records",
            app_id="mailferry",
        )
        seconds = self._options.timeout
        async with asyncio.timeout(max(seconds, _PATIENCE)):
            await exchange.publish(outgoing, self._routing_key, mandatory=True)
        if path := self._options.success_path:
            try:
                body = await asyncio.wait_for(answer, seconds)
            except TimeoutError:
                # A round trip shows that the silence was the receiver's and not the broker's.
                await asyncio.wait_for(channel.declare_queue(confirmations.queue, passive=True), _PATIENCE)
                raise not_confirmed(f"no confirmation came within {seconds:g} s") from None
            if body is None:
                raise ConnectionResetError
            require_success(body, path)
        del confirmations.awaited[message.key]

    @asynccontextmanager
    async def _route(self, create: bool) -> AsyncIterator[tuple[AbstractChannel, AbstractExchange]]:
        """A channel of its own for each batch, since any error closes it."""
        options = self._options
        with self._feed.named_in_errors():
            url = options.url.reveal() if options.url else self._clients.amqp_url
            broker = self._clients.shared(("amqp", url, options.ca_file), lambda: _Broker(url, options.ca_file))
            channel = None
            try:
                with _no_stray_cancellation():
                    async with asyncio.timeout(_PATIENCE):
                        channel, exchange = await self._find_route(broker, create)
                    yield channel, exchange
            except TimeoutError:
                await broker.close()
                raise Outage("the broker did not answer in time. It may be short of memory or disk.") from None
            except BROKER_ERRORS as error:
                raise Outage(self._explained(error)) from None
            finally:
                if channel and not channel.is_closed:
                    with suppress(*BROKER_ERRORS), _no_stray_cancellation():
                        await asyncio.wait_for(channel.close(), 2)

    async def _find_route(self, broker: _Broker, create: bool) -> tuple[AbstractChannel, AbstractExchange]:
        channel = await broker.channel()
        if self._options.exchange:
            return channel, await channel.get_exchange(self._options.exchange)
        try:
            # Passive first: the queue's owner may have declared it with other arguments.
            await channel.declare_queue(self._options.queue, passive=True)
        except exceptions.ChannelNotFoundEntity:
            channel = await broker.channel()
            if create:
                await channel.declare_queue(self._options.queue, durable=True, arguments={"x-queue-type": "quorum"})
        return channel, channel.default_exchange

    def _explained(self, error: Exception) -> str:
        """Never the error's own text for a returned message, which holds the records."""
        if isinstance(error, exceptions.PublishError):
            return f'no queue takes routing key "{self._routing_key}". Bind one, or correct routing_key.'
        if isinstance(error, exceptions.DeliveryError):
            return "the broker refused a message. The queue is probably full: check that its consumer runs."
        if isinstance(error, exceptions.ChannelNotFoundEntity):
            return f'exchange "{self._options.exchange}" does not exist. Declare it, or correct exchange.'
        if isinstance(error, exceptions.ChannelClosed):
            return f"the broker refused: {error}. Check the user's permissions and the writer's options."
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return "the broker's certificate is not trusted. If its authority is private, set ca_file."
        return f"cannot use the broker ({type(error).__name__}). Check the url's address, login and virtual host."

    async def check(self) -> None:
        async with self._route(create=False):
            pass
