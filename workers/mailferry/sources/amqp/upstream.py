"""The producer's broker. Whatever goes wrong with it comes out as an Outage or a ConfigError.

This uses aiormq, the layer under aio-pika, which hands over every delivery as it came. One that aio-pika failed to
wrap would never be seen, and yet be covered by the acknowledgement of a later one.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Literal
from urllib.parse import quote

import aiormq
from aiormq import exceptions
from aiormq.abc import AbstractChannel, AbstractConnection, DeliveredMessage
from yarl import URL

from mailferry.broker.failures import BROKER_ERRORS
from mailferry.config.servers import AmqpServer
from mailferry.errors import ConfigError, MailferryError, Outage
from mailferry.sources.amqp.properties import tolerate_odd_properties
from mailferry.sources.login import LoginRefused

_SILENCE = 1

Purpose = Literal["consuming", "replying"]


class Upstream:
    """Replies have their own connection: a broker short of memory blocks one that publishes, acknowledgements too."""

    def __init__(self, name: str, server: AmqpServer) -> None:
        tolerate_odd_properties()
        self.label = f'server "{name}"'
        self.server = server
        self._connections: dict[Purpose, AbstractConnection] = {}
        self._connecting = asyncio.Lock()

    @asynccontextmanager
    async def channel(self, purpose: Purpose = "consuming") -> AsyncIterator[AbstractChannel]:
        """Closing it gives back whatever was delivered on it and not acknowledged."""
        channel = None
        try:
            connection = await self._connection(purpose)
            async with asyncio.timeout(self.server.read_timeout):
                channel = await connection.channel(publisher_confirms=purpose == "replying")
            yield channel
        except asyncio.CancelledError:
            # aiormq cancels what was waiting on a connection that drops; that is not a request to stop.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise self._explained(ConnectionResetError()) from None
        except BROKER_ERRORS as error:
            if isinstance(error, TimeoutError):
                await self._disconnect(purpose)
            raise self._explained(error) from None
        finally:
            if channel and not channel.is_closed:
                try:
                    await asyncio.wait_for(channel.close(), 2)
                except BROKER_ERRORS:
                    await self._disconnect(purpose)

    async def depth(self, channel: AbstractChannel) -> int:
        answer = await channel.queue_declare(self.server.queue, passive=True, timeout=self.server.read_timeout)
        return answer.message_count or 0

    async def take(self, channel: AbstractChannel, count: int) -> list[DeliveredMessage]:
        """Up to `count` messages, in order, on a new channel. Fewer means that another consumer was quicker.

        Nothing is fetched ahead: a quorum queue counts each message given back towards its delivery limit.
        """
        messages: list[DeliveredMessage] = []
        enough = asyncio.Event()

        async def receive(message: DeliveredMessage) -> None:
            messages.append(message)
            if len(messages) == count:
                enough.set()

        await channel.basic_qos(prefetch_count=count, timeout=self.server.read_timeout)
        consumer = await channel.basic_consume(self.server.queue, receive, timeout=self.server.read_timeout)
        before = -1
        while before < len(messages) < count:
            before = len(messages)
            with suppress(TimeoutError):
                await asyncio.wait_for(enough.wait(), _SILENCE)
        # The answer comes behind any deliveries under way, however long they take. Heartbeats notice a dead link.
        await channel.basic_cancel(consumer.consumer_tag or "")
        return messages

    async def is_classic(self) -> bool:
        """AMQP cannot ask a queue's type. But declaring one that exists changes nothing, and fails if it differs."""
        async with self.channel() as channel:
            await self.depth(channel)
        for durable in (True, False):
            async with self.channel() as channel:
                with suppress(exceptions.ChannelPreconditionFailed, exceptions.ChannelAccessRefused):
                    await channel.queue_declare(
                        self.server.queue,
                        durable=durable,
                        arguments={"x-queue-type": "classic"},
                        timeout=self.server.read_timeout,
                    )
                    return True
        return False

    async def close(self) -> None:
        for purpose in list(self._connections):
            await self._disconnect(purpose)

    async def _connection(self, purpose: Purpose) -> AbstractConnection:
        async with self._connecting:
            if purpose not in self._connections or self._connections[purpose].is_closed:
                async with asyncio.timeout(self.server.connect_timeout):
                    self._connections[purpose] = await aiormq.connect(self._url(), context=self._context())
            return self._connections[purpose]

    async def _disconnect(self, purpose: Purpose) -> None:
        if connection := self._connections.pop(purpose, None):
            with suppress(*BROKER_ERRORS):
                await asyncio.wait_for(connection.close(), 2)

    def _url(self) -> URL:
        server = self.server
        host, port = server.address
        try:
            url = URL.build(scheme="amqps" if server.security == "tls" else "amqp", host=host, port=port)
        except ValueError:
            raise ConfigError(f"{self.label}: host is not a host name. Give the name alone, not a URL.") from None
        url = url.with_user(server.username).with_password(server.password.reveal())
        return url.with_path("/" + quote(server.vhost, safe=""), encoded=True).with_query(heartbeat=10)

    def _context(self) -> ssl.SSLContext | None:
        try:
            return ssl.create_default_context(cafile=self.server.ca_file) if self.server.security == "tls" else None
        except OSError as error:
            raise ConfigError(f"{self.label}: ca_file cannot be read as PEM certificates: {error}") from None

    def _explained(self, error: Exception) -> MailferryError:
        server, said = self.server, str(error)
        host, port = server.address
        queue = f'queue "{server.queue}" in virtual host "{server.vhost}"'
        # A queue whose node is down is "not found" too, but in other words.
        if isinstance(error, exceptions.ChannelNotFoundEntity) and "no queue" in said:
            return ConfigError(f"{self.label}: there is no {queue}. Have its owner declare it, or correct queue.")
        if isinstance(error, exceptions.ChannelAccessRefused) and "exclusive" not in said:
            return ConfigError(f"{self.label}: {server.username} may not read {queue}. Grant read permission.")
        if isinstance(error, exceptions.ProbableAuthenticationError | exceptions.AuthenticationError):
            return LoginRefused(f"{self.label}: the login was refused. Check username and password.")
        if "NOT_ALLOWED" in said or "Connection.OpenOk" in said:
            return ConfigError(
                f'{self.label}: {server.username} cannot open vhost "{server.vhost}". Check its name and permissions.'
            )
        if "CERTIFICATE_VERIFY_FAILED" in said:
            return ConfigError(f"{self.label}: the certificate of {host} is not trusted. Check host, or set ca_file.")
        if "WRONG_VERSION_NUMBER" in said:
            return ConfigError(f"{self.label}: {host}:{port} does not speak TLS. Check port and security.")
        cause = "no answer in time" if isinstance(error, TimeoutError) else type(error).__name__
        return Outage(f"{self.label}: cannot use the broker at {host}:{port} ({cause}). Check host, port and security.")
