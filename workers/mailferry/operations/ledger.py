"""Opens the ledger for the length of one command."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import asyncpg

from mailferry.config.configuration import Configuration
from mailferry.config.file import ConfigFile
from mailferry.errors import ConfigError, Outage
from mailferry.operations.services import named_services, services
from mailferry.store import readers
from mailferry.store.database import Database
from mailferry.store.migrate import migrate

if TYPE_CHECKING:
    from mailferry.broker.rabbit import Broker


@dataclass(frozen=True)
class Ledger:
    """`run` drives one coroutine at a time, so that a command can ask questions and draw between its steps."""

    file: ConfigFile
    database: Database
    amqp_url: str
    runner: asyncio.Runner

    def run[Result](self, work: Coroutine[Any, Any, Result]) -> Result:
        try:
            return self.runner.run(work)
        except asyncpg.InsufficientPrivilegeError as error:
            raise ConfigError(
                f"{self.database.name}: {error.args[0]}. Grant it, or have the owner apply `mailferry migrate --sql`."
            ) from None

    async def configuration(self) -> Configuration:
        """The file with the stored settings laid over it, as the workers see it."""
        return self.file.configuration(await readers.stored_settings(self.database))


@contextmanager
def open_ledger(path: Path, *, bare: bool = False) -> Iterator[Ledger]:
    """A `bare` ledger is left unmigrated, and needs the configuration file only to find private services."""
    file = ConfigFile(path, {}) if bare and named_services() else ConfigFile.read(path)
    file.configuration()  # its faults are reported before any service is started
    with services(file.path, broker=False) as urls, asyncio.Runner() as runner:
        ledger = Ledger(file, runner.run(_database(urls.postgres)), urls.amqp, runner)
        try:
            if not bare:
                ledger.run(migrate(ledger.database))
            yield ledger
        finally:
            ledger.run(ledger.database.close())


async def _database(url: str) -> Database:
    return Database(url, size=2, timeout=600)  # its pool belongs to the loop that is running


@asynccontextmanager
async def connected_broker(url: str, *, declare: bool = True) -> AsyncIterator[Broker]:
    if not url:
        raise Outage("the private broker is not running. `mailferry run` starts it.")
    from mailferry.broker.rabbit import Broker

    for library in ("aiormq", "aio_pika"):  # they log what the Outage already says
        logging.getLogger(library).setLevel(logging.CRITICAL)
    broker = Broker(url)
    try:
        await broker.connect(declare=declare)
        yield broker
    finally:
        await broker.close()
