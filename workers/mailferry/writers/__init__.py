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
            case "csv" | "jsonl":
                from mailferry.writers.disk.growing import GrowingFileWriter
                from mailferry.writers.disk.per_email import FilePerEmailWriter
                from mailferry.writers.disk.text_formats import Csv, JsonLines

                text = Csv(feed, options) if options.type == "csv" else JsonLines(feed)
                if options.per_email:
                    return FilePerEmailWriter(feed, options.path, text.save, self._clients.ledger)
                return GrowingFileWriter(feed, options.path, text, self._clients.ledger)
            case "xlsx":
                from mailferry.writers.disk.per_email import FilePerEmailWriter
                from mailferry.writers.disk.workbook import Xlsx

                return FilePerEmailWriter(feed, options.path, Xlsx(feed, options.sheet).save, self._clients.ledger)
            case "files":
                from mailferry.writers.disk.attachments import AttachmentWriter

                return AttachmentWriter(feed, options.path, self._clients.ledger)
            case "stdout":
                from mailferry.writers.stdout import StdoutWriter

                return StdoutWriter(feed, self._clients.ledger)
            case "amqp":
                from mailferry.writers.amqp import AmqpWriter

                return AmqpWriter(feed, options, self._clients)
            case "webhook":
                from mailferry.writers.webhook import WebhookWriter

                return WebhookWriter(feed, options, self._clients)

    async def close(self) -> None:
        await self._clients.close()
