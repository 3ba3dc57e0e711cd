"""The acknowledger's SQL: settling emails, moving the position, and the mailbox actions it still owes."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import batched
from typing import Any, NamedTuple

from msgspec import json

from mailferry.contracts.events import RecordsWritten, WrittenEmail
from mailferry.contracts.records import EmailRef
from mailferry.store.database import Connection, Database, among_ids, few_rows

HOLDS_POSITION = "state IN ('waiting', 'open', 'failed') AND NOT moved"
_DUE = "coalesce(retry_at <= now(), true)"
_ACTIONS_AT_ONCE = 500
_MOST_LISTED = 50_000

FREE_TO_ACT = """
    email.owed AND NOT EXISTS (
        SELECT FROM mailferry.readers AS own, mailferry.readers AS peer
        WHERE own.name = email.reader AND own.uidvalidity IS NOT DISTINCT FROM email.uidvalidity
            AND peer.name = ANY($1) AND peer.name <> own.name AND (
                peer.mailbox IS DISTINCT FROM own.mailbox OR peer.uidvalidity IS DISTINCT FROM own.uidvalidity
                OR NOT coalesce(peer.scan_mark >= email.uid, peer.polled_at > email.matched_at, false)
                OR EXISTS (
                    SELECT FROM mailferry.emails AS theirs
                    WHERE (theirs.reader, theirs.epoch) = (peer.name, peer.epoch)
                        AND (theirs.uid = email.uid OR (theirs.uid IS NULL AND theirs.uidl = email.uidl))
                        AND (theirs.state IN ('waiting', 'open')
                            OR (theirs.state = 'failed' AND NOT theirs.moved AND email.state <> 'failed')) IS TRUE)))
"""
"""An owed action waits until each reader of the folder, in $1, has scanned past the email and finished with it.

IS TRUE keeps the planner from reading all of a peer's open emails for each action: see dispatches.CURRENT.
"""


class Located(NamedTuple):
    """Where an email is now, which a renumbering may have changed since it was dispatched."""

    id: int
    import_id: str
    dispatch: int
    reader: str
    state: str
    mailbox: str
    uidvalidity: int | None
    uidl: str
    message_id: str
    upstream_message_id: str | None
    upstream_correlation_id: str | None
    arrived_at: datetime

    def identity(self) -> dict[str, Any]:
        """The fields of a SettledEmail."""
        return {
            "id": self.id,
            "import_id": self.import_id,
            "dispatch": self.dispatch,
            "uidl": self.uidl,
            "message_id": self.message_id,
            "upstream_message_id": self.upstream_message_id,
            "upstream_correlation_id": self.upstream_correlation_id,
        }


_LOCATED = """
    email.id, email.import_id::text, dispatch, reader, state, mailbox, uidvalidity, uidl, message_id,
    upstream ->> 'message_id', upstream ->> 'correlation_id', arrived_at
"""


async def locate(database: Database, emails: Sequence[EmailRef], written_by: Sequence[str]) -> list[Located]:
    """Those that have all the writers they need. A success counts whichever dispatch it came from."""
    rows = await database.fetch(
        f"""
        SELECT {_LOCATED} FROM mailferry.emails AS email
        WHERE {among_ids("id")} AND (state IN ('open', 'acknowledged') AND writers <@ $2) IS TRUE
        """,
        [email.id for email in emails], written_by,
    )  # fmt: skip
    given = {(email.id, email.import_id) for email in emails}
    return [Located._make(row) for row in rows if row[:2] in given]


_WRITTEN = "parsed_at = $5, written_at = $6, records = given.records, summary = given.summary"
_GIVEN = f"""
    FROM {few_rows("$1::bigint[]", "$2::uuid[]", "$3::bigint[]", "$4::text[]::json[]")}
        WITH ORDINALITY AS given (id, import_id, records, summary, place)
    WHERE email.id = given.id AND (email.import_id = given.import_id AND email.state = 'open') IS TRUE
"""  # IS TRUE: see dispatches.CURRENT


def _report(event: RecordsWritten, emails: Sequence[WrittenEmail]) -> tuple[object, ...]:
    return (
        [email.id for email in emails],
        [email.import_id for email in emails],
        [email.records for email in emails],
        [json.encode(email.summary).decode() for email in emails],
        event.parsed_at,
        event.written_at,
    )


async def record_written(database: Database, event: RecordsWritten) -> None:
    """Lets a retry start at the acknowledger."""
    await database.execute(
        f"UPDATE mailferry.emails AS email SET stage = 'acknowledger', {_WRITTEN} {_GIVEN} AND writers <@ $7",
        *_report(event, event.emails), event.writers,
    )  # fmt: skip


async def settle(database: Database, event: RecordsWritten, acted_under: Mapping[int, int | None]) -> int | None:
    """Confirms the emails in `acted_under` and returns the position.

    That maps each to the UIDVALIDITY under which its mailbox action was done (0 off IMAP), or None if it was not.
    """
    emails = [email for email in event.emails if email.id in acted_under]
    async with database.transaction() as connection:
        await _lock_position(connection, event.reader)
        await connection.execute(
            f"""
            WITH settled AS (
                UPDATE mailferry.emails AS email SET state = 'acknowledged', settled_at = now(), {_WRITTEN},
                    reason = NULL, retry_at = NULL,
                    owed = ($7::bigint[])[place] IS DISTINCT FROM coalesce(uidvalidity, 0)
                {_GIVEN} RETURNING dispatched_at, stage
            ), cleared AS (DELETE FROM mailferry.parcels WHERE email_id = ANY($1))
            UPDATE mailferry.readers SET overtaken_at = greatest(overtaken_at, (
                SELECT max(dispatched_at) FROM settled WHERE stage = 'parser'))  -- other retries skip the queues
            WHERE name = $8
            """,
            *_report(event, emails), [acted_under[email.id] for email in emails], event.reader,
        )  # fmt: skip
        return await _advance(connection, event.reader)


async def _lock_position(connection: Connection, reader: str) -> None:
    """Without this, two acknowledgers each see the other's emails as open, and neither moves the position past them."""
    await connection.execute("SELECT FROM mailferry.readers WHERE name = $1 FOR UPDATE", reader)


ADVANCE = f"""
    UPDATE mailferry.readers AS reader SET position_stale = false, (position, position_cause, position_at) = (
        SELECT coalesce(max(uid), position), coalesce(max('acknowledged'), position_cause),
            coalesce(max(now()), position_at)
        FROM (
            SELECT uid FROM mailferry.emails
            WHERE emails.reader = name AND emails.epoch = reader.epoch AND (state = 'acknowledged' OR moved)
                AND uid > position AND uid <= least(scan_mark, (
                    SELECT min(uid) - 1 FROM mailferry.emails AS held
                    WHERE held.reader = name AND held.epoch + 0 = reader.epoch AND {HOLDS_POSITION}))
            ORDER BY uid DESC LIMIT 1) AS highest)
    WHERE name = $1 RETURNING position
"""  # "+ 0" keeps the planner on the small index of unsettled emails


async def _advance(connection: Connection, reader: str) -> int | None:
    position: int | None = await connection.fetchval(ADVANCE, reader)
    return position


async def readers_with_chores(database: Database) -> set[str]:
    rows = await database.fetch(
        f"""
        SELECT name FROM mailferry.readers WHERE position_stale OR (
            SELECT true FROM mailferry.emails WHERE reader = name AND owed AND {_DUE} ORDER BY uid LIMIT 1)
        """  # ORDER BY keeps the planner on the small index of owed emails
    )
    return {row[0] for row in rows}


async def owed_batches(database: Database, sharing: Sequence[str]) -> list[list[int]]:
    """Ids for `claim_owed`, with all the readers' rows of one email in the same batch.

    They are listed ahead, since each listing examines every owed action, however few it returns.
    """
    emails = await database.fetch(
        f"""
        SELECT array_agg(id) FROM mailferry.emails AS email WHERE reader = ANY($1) AND {_DUE} AND {FREE_TO_ACT}
        GROUP BY uid, uidl ORDER BY uid, min(id) LIMIT {_MOST_LISTED}
        """,
        sharing,
    )
    return [[id_ for (ids,) in batch for id_ in ids] for batch in batched(emails, _ACTIONS_AT_ONCE, strict=False)]


async def claim_owed(
    database: Database, sharing: Sequence[str], ids: Sequence[int], retry_after: float
) -> list[Located]:
    """Takes those whose actions are still due. Unless they are cleared, they fall due again."""
    rows = await database.fetch(
        f"""
        UPDATE mailferry.emails AS email SET retry_at = now() + make_interval(secs => $2)
        WHERE id IN (
            SELECT id FROM {few_rows("$3::bigint[]")} AS given (id) JOIN mailferry.emails AS email USING (id)
            WHERE ({_DUE} AND {FREE_TO_ACT}) IS TRUE FOR UPDATE OF email SKIP LOCKED)
        RETURNING {_LOCATED}
        """,
        sharing, retry_after, ids,
    )  # fmt: skip
    return list(map(Located._make, rows))


_LOCK_SHARERS = """
    SELECT FROM mailferry.readers WHERE mailbox = (SELECT mailbox FROM mailferry.readers WHERE name = $1)
    ORDER BY name FOR UPDATE
"""


async def clear_owed(database: Database, reader: str, done: Sequence[Located], *, moved: bool) -> None:
    """Also brings the position up to date. An email that changed meanwhile still has its new action owed."""
    async with database.transaction() as connection:
        if moved:
            await connection.execute(_LOCK_SHARERS, reader)
        await _lock_position(connection, reader)
        await connection.execute(
            f"""
            UPDATE mailferry.emails AS email SET moved = moved OR $4,
                owed = owed AND email.state <> given.state,
                retry_at = CASE WHEN email.state = 'open' THEN retry_at END
            FROM {few_rows("$1::bigint[]", "$2::text[]", "$3::text[]")} AS given (id, state, place)
            WHERE email.id = given.id AND concat(uidvalidity, ':', uidl) = given.place
            """,
            [email.id for email in done], [email.state for email in done],
            [f"{email.uidvalidity or ''}:{email.uidl}" for email in done], moved,
        )  # fmt: skip
        if moved:  # for the folder's other readers too, or they would import it again when it is moved back
            await connection.execute(
                """
                WITH gone AS (
                    UPDATE mailferry.emails AS theirs SET moved = true
                    FROM mailferry.emails AS own JOIN mailferry.readers AS peer USING (mailbox, uidvalidity)
                    WHERE own.id = ANY($1) AND own.moved
                        AND (theirs.reader, theirs.epoch, theirs.uid) = (peer.name, peer.epoch, own.uid)
                        AND (theirs.state IN ('acknowledged', 'failed') AND NOT theirs.moved) IS TRUE
                    RETURNING theirs.reader)
                UPDATE mailferry.readers SET position_stale = true WHERE name IN (SELECT reader FROM gone)
                """,
                [email.id for email in done],
            )
        await _advance(connection, reader)
