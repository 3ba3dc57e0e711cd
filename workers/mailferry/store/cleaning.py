"""Drops what settled emails no longer need."""

from collections.abc import Mapping

from mailferry.store.database import Database

_AT_ONCE = 2000

EXPIRED_ORIGINALS = f"""
    DELETE FROM mailferry.originals WHERE email_id IN (
        SELECT email.id FROM mailferry.originals
        JOIN mailferry.emails AS email ON email.id = email_id
        JOIN unnest($1::text[], $2::float8[]) AS policy (reader, keep) USING (reader)
        WHERE stored_at < now() - make_interval(secs => $3) AND state IN ('acknowledged', 'skipped', 'discarded')
            AND settled_at < now() - make_interval(secs => keep)
        LIMIT {_AT_ONCE} FOR UPDATE OF email SKIP LOCKED)
"""


async def drop_expired(database: Database, keep_originals: Mapping[str, float]) -> None:
    """Never touches the original of an unsettled or failed email."""
    keep = list(keep_originals.values())
    async with database.connection() as connection:
        while (
            await connection.execute(EXPIRED_ORIGINALS, list(keep_originals), keep, min(keep)) == f"DELETE {_AT_ONCE}"
        ):
            pass
        await connection.execute(
            """
            DELETE FROM mailferry.parcels AS parcel WHERE NOT EXISTS (
                SELECT FROM mailferry.emails WHERE id = email_id AND dispatch = parcel.dispatch AND state = 'open')
            """
        )
