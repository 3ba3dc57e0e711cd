"""Dead letters: recording, listing, replaying and discarding them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from mailferry.contracts.events import EmailFailed, FailedEmail, Stage
from mailferry.contracts.records import EmailRef
from mailferry.errors import BadEmail
from mailferry.store.database import Database
from mailferry.store.dispatches import CURRENT, columns


@dataclass(frozen=True)
class DeadLetter:
    """The email's fields are None for a message that no worker could read."""

    id: int
    reader: str | None
    uid: int | None
    uidl: str | None
    email_id: int | None
    sender: str | None
    subject: str | None
    stage: Stage
    code: str
    reason: str
    written_by: list[str]
    failed_at: datetime


def failure(email: EmailRef, stage: Stage, error: BadEmail, written_by: Sequence[str] = ()) -> FailedEmail:
    # A reason can quote a heading, and Postgres refuses NUL and lone surrogates.
    reason = error.reason[:4000].replace("\0", "\ufffd").encode(errors="replace").decode()
    return FailedEmail(
        email.id, email.import_id, email.dispatch, stage=stage, code=error.code, reason=reason, written_by=[*written_by]
    )


async def record(database: Database, event: EmailFailed) -> list[int]:
    """Fails those of the emails that are still on this dispatch, and returns their ids."""
    payloads = [EmailFailed(reader=event.reader, emails=[email]).to_json().decode() for email in event.emails]
    rows = await database.fetch(
        f"""
        WITH failed AS (
            UPDATE mailferry.emails AS email SET state = 'failed', owed = true, retry_at = NULL, reason = NULL,
                settled_at = now()
            FROM {CURRENT} RETURNING email.id, ($4::text[])[place] AS payload
        ), cleared AS (DELETE FROM mailferry.parcels WHERE email_id = ANY(ARRAY(SELECT id FROM failed)))
        INSERT INTO mailferry.dead_letters (email_id, stage, code, reason, written_by, payload)
        SELECT failed.id, stage, code, reason, written_by, convert_to(payload, 'UTF8')
        FROM failed, json_to_record(payload::json -> 'emails' -> 0)
            AS letter (stage text, code text, reason text, written_by text[])
        ORDER BY failed.id
        RETURNING email_id
        """,
        *columns(event.emails), payloads,
    )  # fmt: skip
    return [row[0] for row in rows]


async def keep_unreadable(database: Database, stage: Stage, payload: bytes) -> None:
    await database.execute(
        "INSERT INTO mailferry.dead_letters (stage, code, reason, payload) VALUES ($1, 'unknown_contract', $2, $3)",
        stage,
        "the message fits no contract that this version knows. Upgrade the workers and replay it, or discard it.",
        payload,
    )


async def find(
    database: Database,
    *,
    ids: Sequence[int] | None = None,
    email_ids: Sequence[int] | None = None,
    reader: str | None = None,
    reason: str | None = None,
) -> list[DeadLetter]:
    """`reason` is a code, or any part of the reason's text."""
    rows = await database.fetch(
        """
        SELECT letter.id, reader, uid, uidl, email_id, sender, subject, letter.stage, code, letter.reason, written_by,
            failed_at
        FROM mailferry.dead_letters AS letter LEFT JOIN mailferry.emails ON emails.id = email_id
        WHERE ($1::bigint[] IS NULL OR letter.id = ANY($1)) AND ($2::bigint[] IS NULL OR email_id = ANY($2))
            AND ($3::text IS NULL OR reader = $3)
            AND ($4::text IS NULL OR code = $4 OR strpos(lower(letter.reason), lower($4)) > 0)
        ORDER BY letter.id
        """,
        ids, email_ids, reader, reason,
    )  # fmt: skip
    return [DeadLetter(*row) for row in rows]


async def payload(database: Database, letter: int) -> bytes:
    content: bytes = await database.value("SELECT payload FROM mailferry.dead_letters WHERE id = $1", letter)
    return content


REOPEN = """
    state = CASE WHEN EXISTS (SELECT FROM mailferry.originals WHERE email_id = email.id) THEN 'open' ELSE 'waiting' END,
    stage = 'parser', dispatch = dispatch + 1, dispatched_at = now(), retry_at = now(), outages = 0, attempts = 0,
    alone = false, owed = false, reason = NULL, parsed_at = NULL, written_at = NULL, settled_at = NULL
"""
"""Assignments that hand `email` to the rescuer, or to its source if it was never downloaded."""


async def replay(database: Database, ids: Sequence[int], writers: Sequence[str], traceparent: str | None) -> None:
    """The import id stays, so writers that have a receipt write nothing."""
    await database.execute(
        f"""
        WITH removed AS (DELETE FROM mailferry.dead_letters WHERE id = ANY($1) RETURNING email_id)
        UPDATE mailferry.emails AS email SET {REOPEN}, writers = $2, traceparent = $3
        FROM removed WHERE email.id = removed.email_id AND state = 'failed'
        """,
        ids, writers, traceparent,
    )  # fmt: skip


async def discard(database: Database, ids: Sequence[int]) -> None:
    """The emails stop holding their positions, which the acknowledger then moves."""
    async with database.transaction() as connection:
        await connection.execute(
            """
            UPDATE mailferry.readers SET position_stale = true WHERE name IN (
                SELECT reader FROM mailferry.emails JOIN mailferry.dead_letters AS letter ON email_id = emails.id
                WHERE letter.id = ANY($1))
            """,
            ids,
        )
        await connection.execute(
            """
            WITH removed AS (DELETE FROM mailferry.dead_letters WHERE id = ANY($1) RETURNING email_id, reason)
            UPDATE mailferry.emails
            SET state = 'discarded', reason = removed.reason, owed = false, retry_at = NULL, settled_at = now()
            FROM removed WHERE id = email_id AND state = 'failed'
            """,
            ids,
        )
