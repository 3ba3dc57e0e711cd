"""Connections to a Postgres database, with time limits, and with every failure to reach it turned into an Outage."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import asyncpg
from asyncpg.pool import PoolConnectionProxy

from mailferry.errors import ConfigError, Outage
from mailferry.store.tls import tls_fault, verified

if TYPE_CHECKING:
    Connection = PoolConnectionProxy[asyncpg.Record]
else:
    Connection = PoolConnectionProxy

CONNECT_TIMEOUT = 5
_PLAN_LIFE = 5  # seconds. A plan made for a small ledger reads whole tables, and a backlog must not be left with it.
# SQLSTATE classes that say nothing about the data: connection, read-only standby, login, no such database, deadlock,
# resources, lock time-out, shutdown or cancellation, and system errors.
_OUTAGE_CLASSES = ("08", "25", "28", "3D", "40", "53", "55", "57", "58")
# A worker that is paused or cut off inside a transaction must not keep its locks from the others.
_SILENCE = 10
_BEGIN_LIMITS = f"SET LOCAL idle_in_transaction_session_timeout = '{_SILENCE}s'; SET LOCAL lock_timeout = '15s'"
# That limit misses a session that has prepared a statement and waits to be told to run it, and one whose results are
# not being read. Both count as active. COPY may rightly take longer, so its writer watches it by its progress.
_END_STALLED = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = 'mailferry' AND usename = session_user AND datname = current_database()
        AND state = 'active' AND query_start < now() - make_interval(secs => $1) AND query NOT LIKE 'COPY %'
        AND CASE wait_event
            WHEN 'ClientRead' THEN xact_start < query_start
            WHEN 'ClientWrite' THEN backend_xid IS NOT NULL END
"""
_ARRAYS = ", ".join(f"NULL::{kind}[]" for kind in ("bigint", "int", "bool", "uuid", "bytea", "timestamptz", "jsonb"))


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def few_rows(*arrays: str) -> str:
    """The arrays side by side, with their length hidden from the planner.

    Knowing it, the planner would read the whole ledger for each batch until the ledger was large.
    """
    return f"unnest({', '.join(f'(SELECT {array})' for array in arrays)})"


def among_ids(column: str) -> str:
    """Matches the ids in $1, with their number hidden as in `few_rows`. For reading, it costs less than a join.

    The bounds keep a plan that was made for a small table from comparing each row with each id.
    """
    lowest, highest = (f"(SELECT {end}(given) FROM unnest($1::bigint[]) AS given)" for end in ("min", "max"))
    return f"{column} BETWEEN {lowest} AND {highest} AND {column} = ANY((SELECT $1::bigint[])::bigint[])"


class _TimedConnection(asyncpg.Connection):
    async def _cleanup_stmts(self: Any) -> None:
        """asyncpg closes expired statements with no time limit, so a server that fell silent would hold it for ever."""
        async with asyncio.timeout(self._config.command_timeout):
            await super()._cleanup_stmts()  # type: ignore[misc]


class Database:
    """Connects on first use. `name` says which database this is in errors; the URL is a secret."""

    def __init__(self, url: str, name: str = "the ledger's database", size: int = 6, timeout: float = 30) -> None:
        self.url = verified(url)
        self.name = name
        self.size = size
        self._pool = asyncpg.create_pool(
            self.url,
            min_size=0,
            max_size=size,
            timeout=CONNECT_TIMEOUT,
            command_timeout=timeout,
            max_cached_statement_lifetime=_PLAN_LIFE,
            connection_class=_TimedConnection,
            reset=_nothing_to_reset,
            server_settings={"application_name": "mailferry"},
        )

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        try:
            connection = await self._acquire()
            try:
                yield connection
            except (TimeoutError, asyncio.CancelledError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
                # Cancelling the query, or rolling back, would wait for a server that may never answer.
                with suppress(asyncpg.InterfaceError):  # it has closed already, which must not hide a cancellation
                    connection.terminate()
                if isinstance(error, TimeoutError):  # after a failover, each of the others would take as long to fail
                    await self._pool.expire_connections()
                raise
            finally:
                await self._pool.release(connection, timeout=CONNECT_TIMEOUT)
        except asyncpg.PostgresError as error:
            if not (error.sqlstate or "").startswith(_OUTAGE_CLASSES):
                raise
            raise Outage(f"{self.name} is unavailable: {error.args[0]}") from None
        except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            fault = tls_fault(error) or str(error) or "it did not answer in time"
            raise Outage(f"{self.name} is unavailable: {fault}") from None

    async def _acquire(self) -> Connection:
        try:
            return await (await self._pool).acquire()
        except OSError:
            raise  # a refused certificate is a ValueError too
        except ValueError:
            raise ConfigError(f"the URL of {self.name} is not like postgresql://user:password@host/name.") from None

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection:
            await connection.execute(f"BEGIN; {_BEGIN_LIMITS}")
            try:
                yield connection
            except OSError, asyncio.CancelledError:
                raise  # the connection is lost or about to be dropped, which rolls back
            except Exception as error:
                await connection.execute("ROLLBACK")
                if isinstance(error, asyncpg.LockNotAvailableError):
                    await connection.execute(_END_STALLED, _SILENCE)
                raise
            if await connection.execute("COMMIT") != "COMMIT":
                raise RuntimeError("an SQL error was swallowed inside a transaction")

    async def warm(self, connections: int) -> None:
        """Opens connections ahead of a burst of mail, and has them learn the array types, which costs a query each."""
        async with AsyncExitStack() as stack:
            for _ in range(connections):
                connection = await stack.enter_async_context(self.connection())
                await connection.fetch(f"SELECT {_ARRAYS}")

    async def listen(self, channel: str, heard: Callable[[], None]) -> None:
        """Returns when the connection is lost. Only a shortcut: behind pgbouncer, nothing may ever be heard."""
        lost = asyncio.Event()
        async with self.connection() as connection:
            connection.add_termination_listener(lambda _: lost.set())
            await connection.add_listener(channel, lambda *_: heard())
            await lost.wait()

    async def end_stalled_sessions(self, silence: float = _SILENCE) -> None:
        """Frees the locks of workers that went silent in the middle of a statement. Their work rolls back."""
        await self.execute(_END_STALLED, silence)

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
        except TimeoutError, OSError:
            pool.terminate()


async def _nothing_to_reset(_connection: object) -> None:
    """Settings and locks here last one transaction, so asyncpg's reset would be a wasted round trip."""
