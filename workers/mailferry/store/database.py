"""Connections to a Postgres database, with time limits, and with every failure to reach it turned into an Outage."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import asyncpg
from asyncpg.pool import PoolConnectionProxy

from mailferry.errors import ConfigError, Outage

if TYPE_CHECKING:
    Connection = PoolConnectionProxy[asyncpg.Record]
else:
    Connection = PoolConnectionProxy

CONNECT_TIMEOUT = 5
# SQLSTATE classes that say nothing about the data: connection, read-only standby, login, no such database, deadlock,
# resources, lock time-out, shutdown or cancellation, and system errors.
_OUTAGE_CLASSES = ("08", "25", "28", "3D", "40", "53", "55", "57", "58")
# A worker that is paused or cut off inside a transaction must not keep its locks from the others.
_BEGIN_LIMITS = "SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = '15s'"


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


class Database:
    """Connects on first use. `name` says which database this is in errors; the URL is a secret."""

    def __init__(self, url: str, name: str = "the ledger's database", size: int = 6, timeout: float = 30) -> None:
        self.url = url
        self.name = name
        self._pool = asyncpg.create_pool(
            url,
            min_size=0,
            max_size=size,
            timeout=CONNECT_TIMEOUT,
            command_timeout=timeout,
            reset=_nothing_to_reset,
            server_settings={"application_name": "mailferry"},
        )

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        try:
            connection = await self._acquire()
            try:
                yield connection
            except (TimeoutError, asyncio.CancelledError):
                # Cancelling the query would wait for a server that may never answer.
                connection.terminate()
                raise
            finally:
                await self._pool.release(connection, timeout=CONNECT_TIMEOUT)
        except asyncpg.PostgresError as error:
            if not (error.sqlstate or "").startswith(_OUTAGE_CLASSES):
                raise
            raise Outage(f"{self.name} is unavailable: {error.args[0]}") from None
        except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            raise Outage(f"{self.name} is unavailable: {str(error) or 'it did not answer in time'}") from None

    async def _acquire(self) -> Connection:
        try:
            return await (await self._pool).acquire()
        except ValueError:
            raise ConfigError(f"the URL of {self.name} is not like postgresql://user:password@host/name.") from None

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection:
            await connection.execute(f"BEGIN; {_BEGIN_LIMITS}")
            try:
                yield connection
            except (OSError, asyncio.CancelledError):
                raise  # the connection is lost or about to be dropped, which rolls back
            except Exception:
                await connection.execute("ROLLBACK")
                raise
            if await connection.execute("COMMIT") != "COMMIT":
                raise RuntimeError("an SQL error was swallowed inside a transaction")

    async def fetch(self, query: str, *arguments: Any) -> list[asyncpg.Record]:
        async with self.connection() as connection:
            return await connection.fetch(query, *arguments)

    async def value(self, query: str, *arguments: Any) -> Any:
        async with self.connection() as connection:
            return await connection.fetchval(query, *arguments)

    async def execute(self, query: str, *arguments: Any) -> None:
        async with self.connection() as connection:
            await connection.execute(query, *arguments)

    async def close(self) -> None:
        pool = await self._pool
        try:
            await asyncio.wait_for(pool.close(), 2)
        except (TimeoutError, OSError):
            pool.terminate()


async def _nothing_to_reset(_connection: object) -> None:
    """Settings and locks here last one transaction, so asyncpg's reset would be a wasted round trip."""
