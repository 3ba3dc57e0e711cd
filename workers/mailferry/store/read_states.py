"""What the ledger knows of an EML.ReadState token, which does not itself name a server or folder."""

from collections.abc import Sequence

from mailferry.store.database import Database


async def issued_elsewhere(
    database: Database, reader: str, mailbox: str, uidvalidity: int, uids: Sequence[int]
) -> tuple[int, str] | None:
    """One of these UIDs that the reader once took from another mailbox. Mailboxes can share a UIDVALIDITY."""
    rows = await database.fetch(
        """
        SELECT uid, mailbox FROM mailferry.emails
        WHERE reader = $1 AND mailbox <> $2 AND uidvalidity = $3 AND uid = ANY($4) LIMIT 1
        """,
        reader, mailbox, uidvalidity, uids,
    )  # fmt: skip
    return (rows[0]["uid"], rows[0]["mailbox"]) if rows else None
