"""Who is running, and which poller holds each reader's lease."""

import hashlib
import os
import socket
from collections.abc import Mapping, Sequence

from mailferry.store.database import Database

ALIVE_FOR = 8
"""Seconds after its last heartbeat that a worker counts as dead, and loses its leases and connection slots."""


async def heartbeat(database: Database, worker: str, role: str, readers: Sequence[str]) -> None:
    await database.execute(
        """
        INSERT INTO mailferry.workers (id, role, host, pid, readers, alive_until)
        VALUES ($1, $2, $3, $4, $5, now() + make_interval(secs => $6))
        ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until
        """,
        worker, role, socket.gethostname(), os.getpid(), readers, ALIVE_FOR,
    )  # fmt: skip


async def leave(database: Database, worker: str) -> None:
    """Frees the worker's leases and connection slots at once, and forgets workers that died long ago."""
    await database.execute("DELETE FROM mailferry.workers WHERE id = $1 OR alive_until < now() - interval '1h'", worker)


async def share_leases(database: Database, worker: str, accounts: Mapping[str, str]) -> dict[str, int]:
    """Takes the leases that fall to this poller, given each reader's account. Returns their readers' revisions.

    All pollers rank each other alike for an account (rendezvous hashing), so its readers, and its connections, stay
    together. A lease passes on when its holder dies, or when its holder sees that another now ranks first.
    """
    pollers = await database.fetch(
        "SELECT id::text, readers FROM mailferry.workers WHERE role = 'poller' AND alive_until > now()"
    )
    serving = {poller["id"]: set(poller["readers"]) for poller in pollers}

    def first_for(reader: str) -> str | None:
        candidates = (poller for poller, readers in serving.items() if reader in readers)
        return max(candidates, key=lambda id: hashlib.sha256(f"{id}{accounts[reader]}".encode()).digest(), default=None)

    rows = await database.fetch(
        """
        WITH changed AS (
            UPDATE mailferry.readers SET lease = CASE WHEN name = ANY($2) THEN $1::uuid END
            WHERE name IN (
                SELECT name FROM mailferry.readers
                WHERE CASE WHEN name = ANY($2)
                    THEN NOT EXISTS (SELECT FROM mailferry.workers WHERE id = lease AND alive_until > now())
                    ELSE lease = $1 END
                FOR UPDATE SKIP LOCKED)
            RETURNING name)
        SELECT name, revision FROM mailferry.readers
        WHERE name = ANY($2) AND (lease = $1 OR name IN (SELECT name FROM changed))
        """,
        worker, [reader for reader in accounts if first_for(reader) == worker],
    )  # fmt: skip
    return {row["name"]: row["revision"] for row in rows}
