"""Reaches a reader's mailbox from a command, without the ledger."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mailferry.config.configuration import Configuration
from mailferry.sources.registry import Sources
from mailferry.sources.source import Source


@asynccontextmanager
async def opened_source(configuration: Configuration, name: str) -> AsyncIterator[Source]:
    configuration.reader(name)
    sources = Sources()
    try:
        yield sources.open(configuration, name)
    finally:
        await sources.close()
