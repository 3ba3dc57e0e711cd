"""Receipts: which writers have stored which import."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from mailferry.contracts.records import ParsedEmail
from mailferry.store.database import Connection, Database

IN_LEDGER = "mailferry.receipts"


async def claim(connection: Connection, table: str, writer: str, import_ids: Collection[str]) -> set[str]:
    """Adds receipts in the caller's transaction, and returns the imports that had none.

    A second claim waits for the first to commit or roll back. Claiming in one order rules out deadlock.
    """
    claimed = await connection.fetchval(
        f"""WITH claimed AS (
                INSERT INTO {table} (import_id, writer)
                SELECT id, $1 FROM unnest(string_to_array($2, ',')::uuid[]) id ORDER BY id
                ON CONFLICT DO NOTHING RETURNING import_id)
            SELECT array_agg(import_id::text) FROM claimed""",
        writer,
        ",".join(import_ids),  # asyncpg is slow to encode arrays
    )
    return set(claimed or ())


async def release(connection: Connection, table: str, writer: str, import_ids: Collection[str]) -> None:
    """Takes back claims made in this transaction."""
    await connection.execute(
        f"DELETE FROM {table} WHERE writer = $1 AND import_id = ANY($2::uuid[])", writer, list(import_ids)
    )


async def record(ledger: Database, writer: str, import_ids: Collection[str]) -> None:
    if import_ids:
        async with ledger.connection() as connection:
            await claim(connection, IN_LEDGER, writer, import_ids)


async def find(ledger: Database, writer: str, import_ids: Collection[str]) -> dict[str, str | None]:
    """The imports that have a receipt, each with its staged file if that is still to be put in place."""
    rows = await ledger.fetch(
        f"SELECT import_id::text, staged FROM {IN_LEDGER} WHERE writer = $1 AND import_id = ANY($2::uuid[])",
        writer,
        list(import_ids),
    )
    return {row[0]: row[1] for row in rows}


async def unwritten(ledger: Database, writer: str, emails: Sequence[ParsedEmail]) -> list[ParsedEmail]:
    """The emails without a receipt, each once, in the ledger's order."""
    by_import = {email.import_id: email for email in sorted(emails, key=lambda email: email.id)}
    written = await find(ledger, writer, by_import)
    return [email for import_id, email in by_import.items() if import_id not in written]


async def offer_staged(ledger: Database, writer: str, staged: Mapping[str, str]) -> None:
    """Names the finished file of each import. The first offer stands."""
    await ledger.execute(
        f"""INSERT INTO {IN_LEDGER} (import_id, writer, staged)
            SELECT id, $1, file FROM unnest($2::uuid[], $3::text[]) AS offered (id, file) ORDER BY id
            ON CONFLICT DO NOTHING""",
        writer,
        list(staged),
        list(staged.values()),
    )


async def withdraw_staged(ledger: Database, writer: str, staged: Mapping[str, str]) -> None:
    await ledger.execute(
        f"DELETE FROM {IN_LEDGER} WHERE writer = $1 AND import_id = ANY($2::uuid[]) AND staged = ANY($3::text[])",
        writer,
        list(staged),
        list(staged.values()),
    )


async def mark_placed(ledger: Database, writer: str, import_ids: Collection[str]) -> None:
    await ledger.execute(
        f"""UPDATE {IN_LEDGER} SET staged = NULL WHERE writer = $1 AND import_id IN (
                SELECT import_id FROM {IN_LEDGER} WHERE writer = $1 AND import_id = ANY($2::uuid[])
                ORDER BY import_id FOR UPDATE)""",
        writer,
        list(import_ids),
    )


async def receipts_of(ledger: Database, import_id: str) -> dict[str, datetime]:
    """When each writer stored the import. Receipts kept in other databases are not among them."""
    rows = await ledger.fetch(
        f"SELECT writer, written_at FROM {IN_LEDGER} WHERE import_id = $1 AND staged IS NULL ORDER BY written_at",
        import_id,
    )
    return {row["writer"]: row["written_at"] for row in rows}
