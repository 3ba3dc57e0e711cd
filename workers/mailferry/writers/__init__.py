"""The destinations of records: one module or folder for each."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from mailferry.config.reading import Reading
from mailferry.config.writers import WriterOptions
from mailferry.contracts.records import ParsedEmail
from mailferry.errors import BadEmail
from mailferry.store.database import Database
from mailferry.writers.clients import Clients
from mailferry.writers.feed import Feed


class Writer(Protocol):
    name: str

    async def write(self, emails: Sequence[ParsedEmail]) -> dict[int, BadEmail]:
        """Stores each email that has no receipt, wholly or not at all. Returns the refused ones by id.

        Raises Outage or ConfigError when no email is to blame. Some may have been stored by then.
        """

    async def check(self) -> None:
        """Raises Outage or ConfigError if writing would fail. Changes nothing."""


class Destinations:
    """Opens writers, which share this process's connections."""

    def __init__(self, ledger: Database, amqp_url: str) -> None:
        self._clients = Clients(ledger, amqp_url)

    def open(
        self, reader: str, reading: Reading, options: WriterOptions, wait_for_earlier: Callable[[int], Awaitable[None]]
    ) -> Writer:
        feed = Feed(reader, reading, options, wait_for_earlier)
        match options.type:
            case "postgres":
                from mailferry.writers.postgres.writer import PostgresWriter

                return PostgresWriter(feed, options, self._clients)
        raise NotImplementedError(options.type)

    async def close(self) -> None:
        await self._clients.close()
