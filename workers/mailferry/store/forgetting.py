"""Removes what a deleted reader left in the ledger."""

from collections.abc import Callable
from dataclasses import dataclass

from mailferry.store.database import Database


@dataclass(frozen=True)
class Remains:
    emails: int
    unfinished: int
    """Open or failed, so their records may be nowhere else."""
    polled: bool
    """A live poller still has the reader in its configuration."""


async def remains(database: Database, reader: str) -> Remains:
    (row,) = await database.fetch(
        """
        SELECT count(*), count(*) FILTER (WHERE state IN ('waiting', 'open', 'failed')),
            EXISTS (SELECT FROM mailferry.workers WHERE $1 = ANY(readers) AND alive_until > now())
        FROM mailferry.emails WHERE reader = $1
        """,
        reader,
    )
    return Remains(*row)


async def forget(database: Database, reader: str, advance: Callable[[int], None]) -> None:
    """In short transactions, with the reader's own row last, so that it can be interrupted and run again."""
    while removed := await database.value(
        """
        WITH removed AS (
            DELETE FROM mailferry.emails WHERE id IN (SELECT id FROM mailferry.emails WHERE reader = $1 LIMIT 2000)
            RETURNING id, import_id
        ), originals AS (DELETE FROM mailferry.originals WHERE email_id = ANY(ARRAY(SELECT id FROM removed))
        ), parcels AS (DELETE FROM mailferry.parcels WHERE email_id = ANY(ARRAY(SELECT id FROM removed))
        ), receipts AS (DELETE FROM mailferry.receipts WHERE import_id = ANY(ARRAY(SELECT import_id FROM removed)))
        SELECT count(*) FROM removed
        """,
        reader,
    ):
        advance(removed)
    await database.execute("DELETE FROM mailferry.readers WHERE name = $1", reader)
