"""Each reader's row: how far it has scanned, and the writes to its position that are not the acknowledger's."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from datetime import date, datetime
from typing import Any, Literal

from mailferry.store.database import Database


class Superseded(Exception):
    """The lease has passed on, or the position was reset, since this poll began. Nothing was changed."""


@dataclass(slots=True)
class Scan:
    """A reader's progress, as its lease holder read it at `began_at`. See the table's definition."""

    name: str
    lease: str
    began_at: datetime
    mailbox: str | None
    epoch: int
    uidvalidity: int | None
    position: int | None
    scan_mark: int | None
    gaps: list[int]
    gaps_at: datetime | None
    backlog_uid: int
    start_date: date | None
    left_alone: list[int]
    left_alone_before: datetime | None
    renumbered_at: datetime | None
    reconsider_since: datetime | None
    filters: str | None


@dataclass(frozen=True)
class Start:
    """Where a reader begins in a folder."""

    uidvalidity: int | None = None
    position: int | None = None
    backlog_uid: int = 0
    start_date: date | None = None
    left_alone: list[int] = field(default_factory=list)
    left_alone_before: datetime | None = None


_SCAN = ", ".join({"lease": "lease::text", "began_at": "now()"}.get(each.name, each.name) for each in fields(Scan))
FENCE = "name = $1 AND lease = $2 AND epoch = $3"
"""Guards each write of a poller, so that one which was suspended past its lease or a reset can do no harm."""


async def enrol(database: Database, names: Sequence[str]) -> None:
    await database.execute(
        "INSERT INTO mailferry.readers (name) SELECT unnest($1::text[]) ON CONFLICT DO NOTHING", sorted(names)
    )


async def stored_settings(database: Database) -> dict[str, dict[str, Any]]:
    rows = await database.fetch("SELECT name, settings FROM mailferry.readers WHERE settings <> '{}'")
    return {row["name"]: json.loads(row["settings"]) for row in rows}


async def listen_for_changes(database: Database, heard: Callable[[], None]) -> None:
    """Of a revision or a setting, which a trigger announces."""
    await database.listen("mailferry_readers", heard)


async def begin_scan(database: Database, name: str, lease: str) -> Scan:
    rows = await database.fetch(f"SELECT {_SCAN} FROM mailferry.readers WHERE name = $1 AND lease = $2", name, lease)
    if not rows:
        raise Superseded
    return Scan(*rows[0])


async def _change(database: Database, scan: Scan, assignments: str, *arguments: Any) -> Scan:
    query = f"UPDATE mailferry.readers SET {assignments} WHERE {FENCE} RETURNING {_SCAN}"
    if not (rows := await database.fetch(query, scan.name, scan.lease, scan.epoch, *arguments)):
        raise Superseded
    changed = Scan(*rows[0])
    changed.began_at = scan.began_at
    return changed


def _starting(
    first: int, mailbox: str, start: Start, cause: Literal["established", "reset"]
) -> tuple[str, list[object]]:
    """Assignments that begin a new epoch, with placeholders numbered from `first`."""
    values = {"mailbox": mailbox, **vars(start), "scan_mark": start.position, "position_cause": cause}
    assignments = ", ".join(f"{column} = ${number}" for number, column in enumerate(values, first))
    fresh = "gaps = '{}', renumbered_at = NULL, reconsider_since = NULL, polled_at = NULL, position_at = now()"
    return f"{assignments}, {fresh}, epoch = epoch + 1", list(values.values())


async def establish(database: Database, scan: Scan, mailbox: str, start: Start) -> Scan:
    assignments, arguments = _starting(4, mailbox, start, "established")
    return await _change(database, scan, assignments, *arguments)


async def reset(database: Database, name: str, mailbox: str, start: Start, *, skip_imported: bool = False) -> None:
    """Imports in flight belong to the old epoch, so they finish without moving the new position."""
    await enrol(database, [name])
    assignments, arguments = _starting(2, mailbox, start, "reset")
    async with database.transaction() as connection:
        epoch = await connection.fetchval(
            f"UPDATE mailferry.readers SET {assignments}, revision = revision + 1 WHERE name = $1 RETURNING epoch",
            name, *arguments,
        )  # fmt: skip
        if skip_imported:  # the poller passes over what the epoch already has a row for
            await connection.execute(
                """
                UPDATE mailferry.emails SET epoch = $2 WHERE id IN (
                    SELECT max(id) FROM mailferry.emails
                    WHERE reader = $1 AND mailbox = $3 AND uidvalidity IS NOT DISTINCT FROM $4
                        AND state IN ('open', 'acknowledged')
                    GROUP BY uidl)
                """,
                name, epoch, mailbox, start.uidvalidity, timeout=600,
            )  # fmt: skip


async def restate(database: Database, scan: Scan, uidvalidity: int, highest_uid: int) -> Scan:
    """Begins again under a folder's new numbering; `start` still applies. Mail that waited is in scope, however old."""
    return await _change(
        database,
        scan,
        """
        epoch = epoch + 1, uidvalidity = $4, backlog_uid = $5, position = 0, position_cause = 'restated',
        position_at = now(), scan_mark = 0, gaps = '{}', renumbered_at = now(),
        reconsider_since = CASE WHEN polled_at IS NOT NULL THEN least(
            polled_at - interval '1 day',
            CASE WHEN polled_at < renumbered_at THEN reconsider_since END,
            (SELECT min(arrived_at) FROM mailferry.emails WHERE reader = $1 AND state = 'waiting')) END
        """,
        uidvalidity,
        highest_uid,
    )


async def reconsider(database: Database, scan: Scan, filters: str) -> Scan:
    """Returns the scan mark to the position, and forgets what the old filters skipped without keeping."""
    await database.execute(
        f"""
        DELETE FROM mailferry.emails USING mailferry.readers
        WHERE {FENCE.replace("epoch", "readers.epoch")} AND reader = $1 AND emails.epoch = $3 AND state = 'skipped'
            AND (uid > position OR (uid IS NULL AND upstream IS NULL))
        """,
        scan.name, scan.lease, scan.epoch,
    )  # fmt: skip
    return await _change(database, scan, "filters = $4, scan_mark = least(scan_mark, position)", filters)


async def finish_scan(database: Database, scan: Scan, *, reached_end: bool) -> None:
    await _change(
        database,
        scan,
        "polled_at = CASE WHEN $4 THEN $5 ELSE polled_at END, error = NULL, error_code = NULL, error_at = NULL",
        reached_end,
        scan.began_at,
    )


async def record_error(database: Database, name: str, code: str, error: str, passing: bool) -> None:
    await database.execute(
        """
        UPDATE mailferry.readers SET error = $2, error_code = $3, error_passing = $4, error_at = now() WHERE name = $1
        """,
        name, error.replace("\0", ""), code, passing,
    )  # fmt: skip


async def ask_for_poll(database: Database, names: Sequence[str]) -> None:
    await database.execute("UPDATE mailferry.readers SET revision = revision + 1 WHERE name = ANY($1)", names)
