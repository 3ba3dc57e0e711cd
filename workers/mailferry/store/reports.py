"""How each reader and the workers are doing."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from mailferry.config.configuration import Configuration
from mailferry.store.database import Database
from mailferry.store.settlements import HOLDS_POSITION


@dataclass(frozen=True)
class Holder:
    """The email that keeps a position from moving."""

    email_id: int
    uid: int
    state: str
    dead_letter_id: int | None


@dataclass(frozen=True)
class ReaderReport:
    name: str
    state: str
    """The most pressing of: its poll's error code, retrying, paused, not_yet_read, stopped, failed, quiet, ok."""
    as_of: datetime
    """The database's clock, against which to measure the other times."""
    position: int | None
    uidvalidity: int | None
    position_cause: str | None
    position_at: datetime | None
    held_by: Holder | None
    open: int
    """In flight, or waiting for their server to hand them over."""
    failed: int
    """Each of these is a dead letter."""
    oldest_open_id: int | None
    oldest_open_at: datetime | None
    retry_reason: str | None
    last_poll_at: datetime | None
    last_email_at: datetime | None
    quiet: bool
    has_poller: bool
    error: str | None
    error_code: str | None
    error_at: datetime | None


READER_REPORTS = f"""
    SELECT name, now() AS as_of, mailbox, position, uidvalidity, position_cause, position_at, polled_at,
        error, error_code, error_at, unsettled.*, readers.matched_at AS last_email_at,
        held.id AS held_id, held.uid AS held_uid, held.state AS held_state,
        (SELECT id FROM mailferry.dead_letters WHERE email_id = held.id) AS held_letter,
        EXISTS (SELECT FROM mailferry.workers WHERE id = lease AND alive_until > now()) AS has_poller
    FROM unnest($1::text[]) WITH ORDINALITY AS wanted (name, place) LEFT JOIN mailferry.readers USING (name)
    CROSS JOIN LATERAL (
        SELECT count(*) FILTER (WHERE state <> 'failed') AS open, count(*) FILTER (WHERE state = 'failed') AS failed,
            min(id) FILTER (WHERE state <> 'failed') AS oldest_open_id,
            min(matched_at) FILTER (WHERE state <> 'failed') AS oldest_open_at,
            max(reason) FILTER (WHERE state <> 'failed') AS retry_reason
        FROM mailferry.emails WHERE reader = name AND state IN ('waiting', 'open', 'failed')) AS unsettled
    LEFT JOIN LATERAL (
        SELECT id, uid, state FROM mailferry.emails
        WHERE reader = name AND emails.epoch + 0 = readers.epoch AND uid + 0 IS NOT NULL AND {HOLDS_POSITION}
        ORDER BY uid + 0 LIMIT 1) AS held ON true
    ORDER BY place
"""  # "+ 0" keeps the planner on the index of unsettled emails


async def reader_reports(database: Database, configuration: Configuration) -> list[ReaderReport]:
    """One query, whose cost follows the unsettled emails and not the ledger's history."""
    reports = []
    for row in await database.fetch(READER_REPORTS, list(configuration.readers)):
        name, reader = row["name"], configuration.readers[row["name"]]
        begun = row["mailbox"] == configuration.mailbox(name)  # a position means nothing in another folder
        heard_at = row["last_email_at"] or row["position_at"]
        patience = timedelta(seconds=reader.expect_every or 0)
        quiet = bool(patience and heard_at and row["as_of"] - heard_at > patience)
        states = {
            row["error_code"]: row["error_code"],
            "retrying": row["retry_reason"] and row["has_poller"],
            "paused": not reader.window_open,
            "not_yet_read": not begun,
            "stopped": not row["has_poller"],
            "failed": row["failed"],
            "quiet": quiet,
        }
        place: dict[str, Any] = {key: row[key] if begun else None for key in _OF_THE_MAILBOX}
        holder = Holder(row["held_id"], row["held_uid"], row["held_state"], row["held_letter"])
        reports.append(
            ReaderReport(
                name=name,
                state=next((state for state, applies in states.items() if applies), "ok"),
                held_by=holder if begun and row["held_id"] else None,
                last_poll_at=row["polled_at"] if begun else None,
                quiet=quiet,
                **place,
                **{key: row[key] for key in _AS_STORED},
            )
        )
    return reports


_OF_THE_MAILBOX = ("position", "uidvalidity", "position_cause", "position_at")
_AS_STORED = (
    "as_of", "open", "failed", "oldest_open_id", "oldest_open_at", "retry_reason", "last_email_at", "has_poller",
    "error", "error_code", "error_at",
)  # fmt: skip


@dataclass(frozen=True)
class Totals:
    acknowledged: int = 0
    skipped: int = 0
    discarded: int = 0
    records: int = 0


async def totals(database: Database) -> dict[str, Totals]:
    """By reader, deleted ones included. Reads the whole ledger."""
    rows = await database.fetch(
        """
        SELECT reader, count(*) FILTER (WHERE state = 'acknowledged'), count(*) FILTER (WHERE state = 'skipped'),
            count(*) FILTER (WHERE state = 'discarded'),
            coalesce(sum(records) FILTER (WHERE state = 'acknowledged'), 0)::bigint
        FROM mailferry.emails GROUP BY reader
        """
    )
    return {row[0]: Totals(*row[1:]) for row in rows}


@dataclass(frozen=True)
class Worker:
    role: str
    host: str
    pid: int
    started_at: datetime


async def live_workers(database: Database) -> list[Worker]:
    rows = await database.fetch(
        "SELECT role, host, pid, started_at FROM mailferry.workers WHERE alive_until > now() ORDER BY role, started_at"
    )
    return [Worker(*row) for row in rows]


async def enrolled_readers(database: Database) -> list[str]:
    return [row[0] for row in await database.fetch("SELECT name FROM mailferry.readers ORDER BY name")]


async def unreadable_messages(database: Database) -> int:
    """Dead letters that belong to no reader."""
    count: int = await database.value("SELECT count(*) FROM mailferry.dead_letters WHERE email_id IS NULL")
    return count
