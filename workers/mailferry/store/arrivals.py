"""Enters new emails in the ledger, and recognises old ones that have come back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from itertools import accumulate
from typing import Literal

import asyncpg
from msgspec import Struct

from mailferry.contracts.records import EmailRef
from mailferry.errors import BadEmail
from mailferry.store.database import Database
from mailferry.store.readers import FENCE, Scan, Superseded

# A restored folder may fill slowly, so old emails are looked for well after the new numbering is first seen.
RESTORE_TIME = timedelta(days=1)


class Arrival(Struct):
    """An email that a source found. It is `open` once `keep` has its content."""

    uidl: str
    sender: str
    subject: str
    message_id: str
    arrived_at: datetime
    size: int
    uid: int | None = None
    state: Literal["open", "skipped", "waiting"] = "waiting"
    reason: str | None = None
    failure: BadEmail | None = None
    """Set on a `waiting` arrival that is to be dead-lettered at once."""
    original: bytes | None = None
    """Compressed."""
    sha256: bytes | None = None
    upstream: dict[str, str | None] | None = None
    """`message_id` and `correlation_id` from another system's queue."""
    traceparent: str | None = None
    """The trace that the producer began."""


@dataclass(frozen=True)
class Progress:
    """The scan mark and gaps that hold once some arrivals are entered."""

    scan_mark: int
    gaps: list[int]


def _among(uids: bool) -> str:
    """Matches a list of identities in $3 by way of the index that holds them."""
    return "uid = ANY($3::text[]::bigint[])" if uids else "uid IS NULL AND uidl = ANY($3::text[])"


async def known(database: Database, scan: Scan, uidls: Sequence[str]) -> set[str]:
    """Those of these emails that need no more fetching."""
    query = "SELECT uidl FROM mailferry.emails WHERE reader = $1 AND epoch = $2 AND state <> 'waiting'"
    if scan.uidvalidity is None:
        rows = await database.fetch(f"{query} AND {_among(uids=False)}", scan.name, scan.epoch, uidls)
    else:  # not by a list: a plan made while the ledger was small would compare each row with each UID
        uids = list(map(int, uidls)) or [0]
        rows = await database.fetch(f"{query} AND uid BETWEEN $3 AND $4", scan.name, scan.epoch, min(uids), max(uids))
    return {row["uidl"] for row in rows}.intersection(uidls)


async def waiting(database: Database, scan: Scan) -> list[str]:
    rows = await database.fetch(
        "SELECT uidl FROM mailferry.emails WHERE reader = $1 AND epoch = $2 AND state = 'waiting' ORDER BY id",
        scan.name, scan.epoch,
    )  # fmt: skip
    return [row["uidl"] for row in rows]


async def any_waiting(database: Database, reader: str) -> bool:
    """Of any epoch."""
    query = "SELECT true FROM mailferry.emails WHERE reader = $1 AND state = 'waiting' LIMIT 1"
    return bool(await database.value(query, reader))


async def in_flight(database: Database, reader: str) -> tuple[int, int]:
    """How many emails, and how many bytes."""
    (row,) = await database.fetch(
        "SELECT count(*), coalesce(sum(size), 0)::bigint FROM mailferry.emails WHERE reader = $1 AND state = 'open'",
        reader,
    )
    return row[0], row[1]


_REBIND_OR_REOPEN = """
    rebound AS (
        UPDATE mailferry.emails AS email SET
            epoch = $3, uidvalidity = arrival.uidvalidity, uid = arrival.uid, uidl = arrival.uidl, moved = false,
            owed = email.state IN ('acknowledged', 'failed')
        FROM arrival WHERE email.id = arrival.id AND keeps_state
    ), reopened AS (
        UPDATE mailferry.emails AS email SET
            epoch = $3, uidvalidity = arrival.uidvalidity, uid = arrival.uid, uidl = arrival.uidl, moved = false,
            owed = false, state = arrival.state, reason = arrival.reason, writers = $8, traceparent = $9,
            size = arrival.size, sha256 = arrival.sha256, stage = 'parser', attempts = 0, dispatch = dispatch + 1,
            sender = arrival.sender, subject = arrival.subject, message_id = arrival.message_id,
            arrived_at = CASE WHEN email.sha256 IS NULL THEN arrival.arrived_at ELSE email.arrived_at END,
            dispatched_at = CASE WHEN arrival.state = 'waiting' THEN dispatched_at ELSE now() END,
            touched_at = now(), retry_at = NULL, settled_at = CASE WHEN arrival.state = 'skipped' THEN now() END
        FROM arrival
        WHERE email.id = arrival.id
            AND (NOT keeps_state AND email.state IN ('waiting', 'failed', 'discarded')) IS TRUE
        RETURNING email.id, import_id, dispatch, email.uidl
    ), cleared AS (
        DELETE FROM mailferry.dead_letters WHERE email_id IN (SELECT id FROM reopened)
    )
"""


@cache
def _entering(any_returning: bool) -> str:
    """Nearly every batch has only new emails. Its statement is spared the rest, and fails if one does have a row."""
    return f"""
    WITH fenced AS (
        UPDATE mailferry.readers SET
            scan_mark = coalesce($5, scan_mark),
            gaps_at = CASE WHEN gaps @> coalesce($6, gaps) THEN gaps_at ELSE now() END,
            gaps = coalesce($6, gaps),
            matched_at = CASE WHEN 'open' = ANY($14::text[]) THEN now() ELSE matched_at END,
            position_stale = position_stale OR $7 OR EXISTS (
                SELECT FROM mailferry.emails WHERE reader = $1 AND epoch = $3 AND uid > $4 AND uid <= $5)
        WHERE {FENCE} AND scan_mark IS NOT DISTINCT FROM $4
        RETURNING mailbox, uidvalidity
    ), arrival AS (
        SELECT * FROM fenced, unnest(
            $10::bigint[], $11::bool[], $12::bigint[], $13::text[], $14::text[], $15::text[], $16::bigint[],
            $17::bytea[], $18::text[], $19::text[], $20::text[], $21::timestamptz[], $22::jsonb[], $23::int[]
        ) WITH ORDINALITY AS given (
            id, keeps_state, uid, uidl, state, reason, size, sha256, sender, subject, message_id, arrived_at,
            upstream, original_end, place)
    ), inserted AS (
        INSERT INTO mailferry.emails (
            reader, epoch, mailbox, uidvalidity, uid, uidl, state, reason, writers, size, sha256, sender, subject,
            message_id, arrived_at, upstream, traceparent, settled_at)
        SELECT $1, $3, mailbox, uidvalidity, uid, uidl, state, reason, $8, size, sha256, sender, subject,
            message_id, arrived_at, upstream, $9, CASE WHEN state = 'skipped' THEN now() END
        FROM arrival WHERE id IS NULL ORDER BY place
        {"ON CONFLICT DO NOTHING" if any_returning else ""}
        RETURNING id, import_id, dispatch, uidl
    ), {_REBIND_OR_REOPEN + "," if any_returning else ""} entered AS (
        SELECT entry.*, state, place, coalesce(($23)[place - 1], 0) AS original_start, original_end
        FROM (TABLE inserted {"UNION ALL TABLE reopened" if any_returning else ""}) AS entry JOIN arrival USING (uidl)
    ), kept AS (
        INSERT INTO mailferry.originals (email_id, content)
        SELECT id, substr($24::bytea, original_start + 1, original_end - original_start) FROM entered
        WHERE original_end > original_start {"ON CONFLICT DO NOTHING" if any_returning else ""}
    )
    SELECT id, import_id::text, dispatch, uidl FROM fenced LEFT JOIN entered ON state <> 'skipped' ORDER BY place
    """


async def enter(
    database: Database,
    scan: Scan,
    arrivals: Sequence[Arrival],
    progress: Progress | None,
    writers: Sequence[str],
    traceparent: str | None,
) -> dict[str, EmailRef]:
    """Stores rows and originals and moves the scan mark. Returns, by uidl, those awaiting source or parser.

    It is one statement, not a transaction, so that a poller suspended half way holds no lock against its successor.
    """
    returning = await _recognise(database, scan, arrivals)
    originals = [arrival.original or b"" for arrival in arrivals]  # joined, as an array is slow to subscript
    arguments = (
        scan.name, scan.lease, scan.epoch, scan.scan_mark,
        progress and progress.scan_mark, progress and progress.gaps, bool(returning), writers, traceparent,
        *_columns(arrivals, returning), list(accumulate(map(len, originals))), b"".join(originals),
    )  # fmt: skip
    try:
        rows = await database.fetch(_entering(bool(returning)), *arguments)
    except asyncpg.UniqueViolationError:  # one was settled while it waited, or an earlier try got through
        rows = await database.fetch(_entering(True), *arguments)
    if not rows:
        raise Superseded
    if progress:
        scan.scan_mark, scan.gaps = progress.scan_mark, progress.gaps
    return {uidl: EmailRef(id_, import_id, dispatch) for id_, import_id, dispatch, uidl in rows if id_ is not None}


def _columns(arrivals: Sequence[Arrival], returning: dict[str, tuple[int, bool]]) -> list[Sequence[object]]:
    rows = [
        (
            *returning.get(each.uidl, (None, None)),
            each.uid, each.uidl, each.state, each.reason, each.size, each.sha256,
            each.sender, each.subject, each.message_id, each.arrived_at, each.upstream and json.dumps(each.upstream),
        )
        for each in arrivals
    ]  # fmt: skip
    # unnest pads a short array with nulls, which spares encoding them.
    return [() if column.count(None) == len(rows) else column for column in zip(*rows, strict=True)] or [()] * 13


async def _recognise(database: Database, scan: Scan, arrivals: Sequence[Arrival]) -> dict[str, tuple[int, bool]]:
    """For arrivals that already have a row: its id, and whether it keeps its state or is offered again.

    That is an email that was waiting, or by content one that was renumbered, was moved back from the failure folder,
    or had failed before a reset. Each row stands for one email, so identical emails stay as many as they were.
    """
    if not arrivals:
        return {}
    restoring = scan.renumbered_at is not None and (
        scan.began_at < scan.renumbered_at + RESTORE_TIME or (arrivals[0].uid or 0) <= scan.backlog_uid
    )
    # A look-up for each digest. Given `= ANY` and no statistics, as in a first backlog, Postgres reads every row.
    rows = await database.fetch(
        f"""
        SELECT id, uidl, sha256, state, moved, epoch, uidvalidity FROM mailferry.emails
        WHERE reader = $1 AND epoch = $2 AND state = 'waiting' AND {_among(scan.uidvalidity is not None)}
        UNION ALL
        SELECT id, uidl, sha256, state, moved, epoch, uidvalidity
        FROM (SELECT DISTINCT unnest($4::bytea[])) AS given (digest),
            LATERAL (SELECT * FROM mailferry.emails WHERE sha256 = digest OFFSET 0) AS email
        WHERE reader = $1 AND mailbox = $5 AND state <> 'waiting'
            AND (moved OR (epoch < $2 AND (state = 'failed' OR ($6 AND uidvalidity <> $7))))
        ORDER BY epoch DESC, id
        """,
        scan.name, scan.epoch, [arrival.uidl for arrival in arrivals], [arrival.sha256 for arrival in arrivals],
        scan.mailbox, restoring, scan.uidvalidity,
    )  # fmt: skip
    returning = {row["uidl"]: (row["id"], False) for row in rows if row["state"] == "waiting"}
    by_content: dict[bytes | None, list[tuple[int, bool]]] = {}
    for row in rows:
        if row["state"] != "waiting":
            renumbered = restoring and not row["moved"] and row["uidvalidity"] != scan.uidvalidity
            keeps_state = renumbered or row["state"] not in ("failed", "discarded")
            by_content.setdefault(row["sha256"], []).append((row["id"], keeps_state))
    stand_ins = []
    for arrival in arrivals if by_content else ():
        if candidates := by_content.get(arrival.sha256):
            if arrival.uidl in returning:
                stand_ins.append(returning[arrival.uidl][0])
            returning[arrival.uidl] = candidates.pop(0)
    if stand_ins:
        await _replace_waiting(database, scan, stand_ins)
    return returning


async def _replace_waiting(database: Database, scan: Scan, ids: Sequence[int]) -> None:
    """Drops rows that waited for what turns out to be an old email. Their UIDs become gaps, in case of a crash."""
    await database.execute(
        f"""
        WITH fenced AS (SELECT FROM mailferry.readers WHERE {FENCE} FOR UPDATE), dropped AS (
            DELETE FROM mailferry.emails USING fenced WHERE id = ANY($4) AND state = 'waiting' RETURNING uid)
        UPDATE mailferry.readers
        SET gaps = gaps || ARRAY(SELECT uid FROM dropped WHERE uid IS NOT NULL), position_stale = true WHERE {FENCE}
        """,
        scan.name, scan.lease, scan.epoch, ids,
    )  # fmt: skip


async def skip_outdated(database: Database, scan: Scan) -> None:
    """Closes rows that waited under an earlier epoch. No poll asks for them, and this epoch gives them new ones."""
    await database.execute(
        """
        UPDATE mailferry.emails SET state = 'skipped', settled_at = now(),
            reason = 'the position was reset, or the folder renumbered, before it could be downloaded'
        WHERE reader = $1 AND state = 'waiting' AND epoch + 0 < $2 AND sha256 IS NULL
        """,
        scan.name, scan.epoch,
    )  # fmt: skip


async def skip_vanished(database: Database, scan: Scan, uidls: Sequence[str]) -> None:
    await database.execute(
        f"""
        WITH fenced AS (UPDATE mailferry.readers SET position_stale = true WHERE {FENCE} RETURNING name)
        UPDATE mailferry.emails SET state = 'skipped', settled_at = now(),
            reason = 'it left the mailbox before it could be downloaded'
        FROM fenced WHERE reader = $1 AND epoch = $3 AND state = 'waiting' AND uidl = ANY($4)
        """,
        scan.name, scan.lease, scan.epoch, uidls,
    )  # fmt: skip
