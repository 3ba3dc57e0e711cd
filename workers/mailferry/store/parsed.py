"""What the ledger keeps about an email's records: parcels, rows set aside, and the files seen before."""

import json
from collections.abc import Sequence
from datetime import datetime

from mailferry.contracts.records import EmailRef
from mailferry.store.database import Database

SetAside = tuple[int, str, int, str, Sequence[str | None]]
"""Email id, attachment, row number, reason and cells."""

_ROWS_AT_ONCE = 5000


async def store_parcel(database: Database, email: EmailRef, parcel: bytes) -> None:
    await database.execute(
        """
        WITH older AS (DELETE FROM mailferry.parcels WHERE email_id = $1 AND dispatch < $2)
        INSERT INTO mailferry.parcels VALUES ($1, $2, $3) ON CONFLICT DO NOTHING
        """,
        email.id, email.dispatch, parcel,
    )  # fmt: skip


async def load_parcel(database: Database, email: EmailRef) -> bytes | None:
    """None once the email has been settled or dispatched again."""
    parcel: bytes | None = await database.value(
        "SELECT content FROM mailferry.parcels WHERE email_id = $1 AND dispatch = $2", email.id, email.dispatch
    )
    return parcel


async def replace_set_aside(database: Database, email_ids: Sequence[int], rows: Sequence[SetAside]) -> None:
    """Not by COPY, in the middle of which a suspended parser would keep these emails locked."""
    async with database.transaction() as connection:
        await connection.execute("SELECT FROM mailferry.emails WHERE id = ANY($1) ORDER BY id FOR UPDATE", email_ids)
        await connection.execute("DELETE FROM mailferry.set_aside_rows WHERE email_id = ANY($1)", email_ids)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = (
                (email, name, number, reason.replace("\0", "\ufffd"), json.dumps(cells))
                for email, name, number, reason, cells in rows[start : start + _ROWS_AT_ONCE]
            )
            await connection.execute(
                """
                INSERT INTO mailferry.set_aside_rows
                SELECT * FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::text[], $5::text[]::json[])
                """,
                *zip(*some, strict=True),
            )


async def claim_file(
    database: Database, reader: str, sha256: bytes, email_id: int, arrived_at: datetime, window: float
) -> int:
    """The email whose copy of this file is the one to import: this one, unless another brought it within the window."""
    owner: int = await database.value(
        """
        INSERT INTO mailferry.seen_files AS seen VALUES ($1, $2, $3)
        ON CONFLICT (reader, sha256) DO UPDATE SET email_id = coalesce((
            SELECT owner.id FROM mailferry.emails AS owner, mailferry.emails AS own
            WHERE owner.id = seen.email_id AND own.id = $3 AND owner.state IN ('open', 'acknowledged')
                AND abs(extract(epoch FROM owner.arrived_at - $4)) <= $5
                AND (owner.epoch = own.epoch OR (owner.uidvalidity, owner.uidl) <> (own.uidvalidity, own.uidl))
        ), $3)
        RETURNING email_id
        """,
        reader, sha256, email_id, arrived_at, window,
    )  # fmt: skip
    return owner
