"""Changes the settings that running workers lay over the configuration file."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from mailferry.store.database import Database
from mailferry.store.readers import enrol
from mailferry.store.workers import ALIVE_FOR

Stored = dict[str, dict[str, Any]]


async def change(database: Database, reader: str, revised: Callable[[Stored], dict[str, Any]]) -> None:
    """`revised` sees every reader's settings and returns this one's, or raises.

    Changes take turns, as two that are each valid can conflict.
    """
    await enrol(database, [reader])
    async with database.transaction() as connection:
        await connection.execute("SELECT pg_advisory_xact_lock(hashtext('mailferry.settings'))")
        rows = await connection.fetch("SELECT name, settings FROM mailferry.readers")
        settings = revised({row["name"]: json.loads(row["settings"]) for row in rows})
        await connection.execute(
            "UPDATE mailferry.readers SET settings = $2 WHERE name = $1", reader, json.dumps(settings)
        )


async def wait_until_in_force(database: Database) -> None:
    """A worker reads the settings after each heartbeat, so one that beats a second from now has read these."""
    since = await database.value("SELECT now()")
    behind = """
        SELECT EXISTS (
            SELECT FROM mailferry.workers
            WHERE alive_until > now() AND alive_until < $1::timestamptz + make_interval(secs => $2))
    """
    while await database.value(behind, since, ALIVE_FOR + 1):
        await asyncio.sleep(0.1)
