"""An open email on its way through the stages: claiming it, putting it off, and sending it again.

Every change compares the dispatch number, so that a stale message cannot undo what a later one did.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from asyncpg import Record

from mailferry.contracts.records import EmailRef
from mailferry.store.database import Database, among_ids, few_rows

_ON_ITS_WAY = "email.state IN ('open', 'waiting')"
CURRENT = f"""
    {few_rows("$1::bigint[]", "$2::uuid[]", "$3::int[]")} WITH ORDINALITY AS given (id, import_id, dispatch, place)
    WHERE email.id = given.id
        AND (email.import_id = given.import_id AND email.dispatch = given.dispatch AND {_ON_ITS_WAY}) IS TRUE
"""
"""Joins `email` to those of `columns(refs)` that are still current. `place` indexes any further arrays.

IS TRUE leaves the planner only the id to join on. Its statistics are from when nothing was open, so during a backlog
it would start from "the one open email", and compare every open email with every given one.
"""

LONGEST_BACK_OFF = 20
TOUCH_EVERY = 2


def columns(refs: Sequence[EmailRef]) -> tuple[list[int], list[str], list[int]]:
    return [ref.id for ref in refs], [ref.import_id for ref in refs], [ref.dispatch for ref in refs]


class Original(NamedTuple):
    id: int
    import_id: str
    dispatch: int
    uidl: str
    uidvalidity: int | None
    arrived_at: datetime
    content: bytes | None

    @property
    def ref(self) -> EmailRef:
        return EmailRef(self.id, self.import_id, self.dispatch)


async def _read_current(database: Database, refs: Sequence[EmailRef], fields: str) -> list[Record]:
    """The id, import id, dispatch and `fields` of those that are still current, by id."""
    rows = await database.fetch(
        f"""
        SELECT id, import_id::text, dispatch, {fields} FROM mailferry.emails AS email
        WHERE {among_ids("id")} AND ({_ON_ITS_WAY}) IS TRUE ORDER BY id
        """,
        [ref.id for ref in refs],
    )
    given = {(ref.id, ref.import_id, ref.dispatch) for ref in refs}
    return [row for row in rows if row[:3] in given]


async def originals(database: Database, refs: Sequence[EmailRef]) -> list[Original]:
    rows = await _read_current(database, refs, "uidl, uidvalidity, arrived_at")
    query = f"SELECT email_id, content FROM mailferry.originals WHERE {among_ids('email_id')}"
    contents = dict(map(tuple, await database.fetch(query, [row[0] for row in rows])))
    return [Original._make((*row, contents.get(row[0]))) for row in rows]


async def pinned_writers(database: Database, refs: Sequence[EmailRef]) -> dict[int, list[str]]:
    """The writers that each of the current ones needs, by id."""
    return {row[0]: row[3] for row in await _read_current(database, refs, "writers")}


async def earlier_in_flight(database: Database, reader: str, email_id: int) -> bool:
    return bool(
        await database.value(
            """
            SELECT true FROM mailferry.emails
            WHERE reader = $1 AND state = 'open' AND id < $2 AND written_at IS NULL LIMIT 1
            """,
            reader, email_id,
        )
    )  # fmt: skip


async def touch(database: Database, refs: Sequence[EmailRef]) -> None:
    """Tells the rescuer that a worker has these in hand."""
    await database.execute(
        f"""
        UPDATE mailferry.emails SET touched_at = now()
        WHERE id IN (SELECT email.id FROM mailferry.emails AS email, {CURRENT} FOR UPDATE OF email SKIP LOCKED)
        """,
        *columns(refs),
    )


async def put_off(database: Database, refs: Sequence[EmailRef], reason: str, at_least: float = 0) -> None:
    """After an outage: the back-off grows, but no attempt is counted."""
    await database.execute(
        f"""
        UPDATE mailferry.emails AS email SET reason = $4, outages = outages + 1,
            retry_at = now() + make_interval(secs => greatest($5, least(2 ^ least(outages, 10) / 2, $6)))
        FROM {CURRENT}
        """,
        *columns(refs), reason, at_least, LONGEST_BACK_OFF,
    )  # fmt: skip


async def suspect(database: Database, refs: Sequence[EmailRef], reason: str, most_attempts: int) -> list[EmailRef]:
    """After an unexplained failure: each is retried alone, and only then counts attempts. Returns those out of them."""
    rows = await database.fetch(
        f"""
        UPDATE mailferry.emails AS email SET reason = $4, alone = true, retry_at = now() + attempts * interval '1s',
            attempts = attempts + (cardinality($1) = 1)::int
        FROM {CURRENT} AND retry_at IS NULL
        RETURNING email.id, email.import_id::text, email.dispatch, attempts
        """,
        *columns(refs), reason,
    )  # fmt: skip
    return [EmailRef(*row[:3]) for row in rows if row["attempts"] >= most_attempts]


async def skip(database: Database, reader: str, skipped: Sequence[tuple[EmailRef, str]]) -> None:
    await database.execute(
        f"""
        WITH asked AS (UPDATE mailferry.readers SET position_stale = true WHERE name = $5 RETURNING name)
        UPDATE mailferry.emails AS email SET state = 'skipped', reason = ($4::text[])[place], settled_at = now(),
            retry_at = NULL, owed = upstream IS NOT NULL  -- its producer is told
        FROM asked, {CURRENT}
        """,
        *columns([ref for ref, _ in skipped]), [reason for _, reason in skipped], reader,
    )  # fmt: skip


class Redispatch(EmailRef):
    reader: str
    stage: str
    alone: bool
    traceparent: str | None
    size: int
    # What the writer stage reported, when only the acknowledgement is left to do.
    writers: list[str]
    parsed_at: datetime
    written_at: datetime
    records: int
    summary: str


async def redispatch(database: Database, readers: Sequence[str], lost_before: datetime | None) -> list[Redispatch]:
    """Takes the emails whose retry is due, and those that nobody has touched since `lost_before`."""
    rows = await database.fetch(
        """
        UPDATE mailferry.emails SET dispatch = dispatch + 1, dispatched_at = now(), touched_at = now(), retry_at = NULL
        WHERE id IN (
            SELECT id FROM mailferry.emails
            WHERE reader = ANY($1) AND state = 'open' AND coalesce(retry_at <= now(), touched_at < $2)
            FOR UPDATE SKIP LOCKED)
        RETURNING id, import_id::text, dispatch, reader, stage, alone, traceparent, size,
            writers, parsed_at, written_at, records, summary
        """,
        readers, lost_before,
    )  # fmt: skip
    return sorted((Redispatch(*row) for row in rows), key=lambda email: email.id)


async def pipeline_clock(database: Database) -> tuple[datetime, datetime | None]:
    """The time now, and when the latest batch to come through the whole pipeline was dispatched."""
    (row,) = await database.fetch("SELECT now(), max(overtaken_at) FROM mailferry.readers")
    return row[0], row[1]


async def overdue(database: Database, reader: str, deadline: float) -> list[tuple[EmailRef, str]]:
    """Emails that have waited too long for their server to hand them over, and why they waited."""
    rows = await database.fetch(
        """
        SELECT id, import_id::text, dispatch, coalesce(reason, 'the server did not hand it over') FROM mailferry.emails
        WHERE reader = $1 AND state = 'waiting' AND dispatched_at < now() - make_interval(secs => $2)
        """,
        reader, deadline,
    )  # fmt: skip
    return [(EmailRef(*row[:3]), row[3]) for row in rows]
