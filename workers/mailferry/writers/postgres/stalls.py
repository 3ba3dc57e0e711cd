"""Frees the locks of a writer that was suspended or cut off in the middle of a COPY.

No time limit of Postgres ends a session that is waiting for COPY data. Ending it only rolls its batch back.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import asyncpg

from mailferry.errors import Outage
from mailferry.store.database import Connection, Database

SILENCE = 2.0
_WAITING_FOR_DATA = """
SELECT pid, query_start, bytes_processed FROM pg_stat_activity JOIN pg_stat_progress_copy USING (pid)
WHERE application_name = 'mailferry' AND usename = session_user AND pg_stat_activity.datname = current_database()
    AND command = 'COPY FROM' AND wait_event = 'ClientRead' AND query_start < now() - make_interval(secs => $1)
"""


@asynccontextmanager
async def transaction(database: Database) -> AsyncIterator[Connection]:
    """After waiting in vain for a lock, clears the way for the retry."""
    timed_out = False
    try:
        async with database.transaction() as connection:
            try:
                yield connection
            except asyncpg.LockNotAvailableError:
                timed_out = True
                raise
    except Outage:
        if timed_out:
            await _end_stalled_copies(database)
        raise


async def _end_stalled_copies(database: Database) -> None:
    with suppress(asyncpg.UndefinedTableError):  # the view came with Postgres 14
        if before := {tuple(row) for row in await database.fetch(_WAITING_FOR_DATA, SILENCE)}:
            await asyncio.sleep(SILENCE)
            for pid, *_ in before & {tuple(row) for row in await database.fetch(_WAITING_FOR_DATA, SILENCE)}:
                await database.execute("SELECT pg_terminate_backend($1)", pid)
