"""What the ledger knows of emails that their source names by a UIDL or a message id."""

from collections.abc import Mapping, Sequence
from typing import Any

from mailferry.store.database import Database

Row = Mapping[str, Any]


async def newest_rows(database: Database, reader: str, uidls: Sequence[str]) -> dict[str, Row]:
    """Of any epoch, since an import that began before a reset is in an earlier one."""
    rows = await database.fetch(
        """
        SELECT DISTINCT ON (uidl) uidl, state, letter.code, coalesce(letter.reason, email.reason) AS reason,
            sender, subject, email.message_id AS header_id, arrived_at, size, sha256,
            upstream ->> 'message_id' AS message_id, upstream ->> 'correlation_id' AS correlation_id,
            upstream ->> 'reply_to' AS reply_to
        FROM mailferry.emails AS email LEFT JOIN mailferry.dead_letters AS letter ON email_id = email.id
        WHERE reader = $1 AND uid IS NULL AND uidl = ANY($2::text[])
            AND epoch = ANY(ARRAY(SELECT generate_series(1, epoch) FROM mailferry.readers WHERE name = $1))
        ORDER BY uidl, epoch DESC
        """,
        reader, uidls,
    )  # fmt: skip
    return {row["uidl"]: dict(row) for row in rows}
