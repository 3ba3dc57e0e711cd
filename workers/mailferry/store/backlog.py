"""How much is left to do, for a run that stops when there is nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from mailferry.store.database import Database
from mailferry.store.settlements import FREE_TO_ACT


@dataclass(frozen=True)
class ReaderBacklog:
    name: str
    mailbox: str | None
    polled: bool
    misconfiguration: str | None
    unfinished: int
    working: bool
    """A worker has had an email in hand just now, and no outage has come its way."""
    failed: int
    trouble: str | None
    progress: list[int | None]
    """Changes whenever something is achieved."""


async def backlog(database: Database, sharing: Sequence[str], since: datetime) -> list[ReaderBacklog]:
    """Of the readers of one mailbox. `polled`, `misconfiguration` and `failed` count from `since`."""
    rows = await database.fetch(
        f"""
        SELECT name, mailbox, coalesce(polled_at >= $2, false),
            CASE WHEN error_at >= $2 AND NOT error_passing THEN error END,
            open + position_stale::int
                + (SELECT count(*) FROM mailferry.emails AS email WHERE reader = name AND {FREE_TO_ACT}),
            coalesce(working, false), failed, coalesce(reason, error), ARRAY[scan_mark, open, newest]
        FROM mailferry.readers, LATERAL (
            SELECT count(*) FILTER (WHERE state <> 'failed') AS open,
                count(*) FILTER (WHERE state = 'failed' AND settled_at >= $2) AS failed,
                bool_or(state = 'open' AND outages = 0 AND touched_at > dispatched_at
                    AND touched_at > now() - interval '10s') AS working,
                max(reason) AS reason, max(id) AS newest
            FROM mailferry.emails WHERE reader = name AND state IN ('waiting', 'open', 'failed')) AS unsettled
        WHERE name = ANY($1)
        """,
        sharing, since,
    )  # fmt: skip
    return [ReaderBacklog(*row) for row in rows]
