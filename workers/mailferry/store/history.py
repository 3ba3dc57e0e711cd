"""Looks emails up in the ledger, and sends them through the pipeline again."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from mailferry.store.database import Database
from mailferry.store.dead_letters import REOPEN


@dataclass(frozen=True)
class Email:
    """See the table's definition."""

    id: int
    reader: str
    uid: int | None
    uidvalidity: int | None
    uidl: str
    state: str
    sender: str
    subject: str
    message_id: str
    size: int
    records: int | None
    reason: str | None
    arrived_at: datetime
    matched_at: datetime
    parsed_at: datetime | None
    written_at: datetime | None
    settled_at: datetime | None
    retry_at: datetime | None
    moved: bool
    owed: bool
    writers: list[str]
    import_id: str
    trace_id: str | None
    files: list[dict[str, Any]]
    notes: list[str]
    dead_letter_id: int | None
    has_original: bool
    rows_set_aside: int


_DERIVED = {
    "reason": "coalesce(letter.reason, email.reason)",
    "import_id": "import_id::text",
    "trace_id": "split_part(traceparent, '-', 2)",
    "dead_letter_id": "letter.id",
    "has_original": "EXISTS (SELECT FROM mailferry.originals WHERE email_id = email.id)",
    "rows_set_aside": "(SELECT count(*) FROM mailferry.set_aside_rows WHERE email_id = email.id)",
}
_COLUMNS = ", ".join(
    f"{_DERIVED.get(each.name, f'email.{each.name}')} AS {each.name}"
    for each in fields(Email)
    if each.name not in ("files", "notes")
)


@dataclass(frozen=True)
class Search:
    """`sender` and `subject` match any part, in any case, with `*` for anything."""

    ids: Sequence[int] | None = None
    reader: str | None = None
    sender: str | None = None
    subject: str | None = None
    message_id: str | None = None
    uidl: str | None = None
    state: str | None = None
    since: datetime | None = None
    before: datetime | None = None


_CONDITIONS = {
    "ids": "email.id = ANY({})",
    "reader": "reader = {}",
    "sender": "sender ILIKE {}",
    "subject": "subject ILIKE {}",
    "message_id": "btrim(message_id, '<> ') = btrim({}, '<> ')",
    "uidl": "uidl = {}",
    "state": "state = {}",
    "since": "arrived_at >= {}",
    "before": "arrived_at < {}",
}


def _containing(pattern: str) -> str:
    return "%" + pattern.translate(str.maketrans({"\\": "\\\\", "%": "\\%", "_": "\\_", "*": "%"})) + "%"


async def find(database: Database, search: Search, limit: int | None = None) -> list[Email]:
    """Newest first."""
    given = {key: value for key, value in vars(search).items() if value is not None}
    where = " AND ".join(_CONDITIONS[key].format(f"${number}") for number, key in enumerate(given, 2))
    rows = await database.fetch(
        f"""
        SELECT {_COLUMNS}, summary
        FROM mailferry.emails AS email LEFT JOIN mailferry.dead_letters AS letter ON email_id = email.id
        WHERE {where or "true"} ORDER BY email.id DESC LIMIT $1
        """,
        limit,
        *(_containing(value) if key in ("sender", "subject") else value for key, value in given.items()),
    )
    emails = []
    for row in map(dict, rows):
        summary = json.loads(row.pop("summary") or "{}")
        emails.append(Email(**row, files=summary.get("files", []), notes=summary.get("notes", [])))
    return emails


async def original(database: Database, email_id: int) -> bytes | None:
    """Compressed."""
    content: bytes | None = await database.value(
        "SELECT content FROM mailferry.originals WHERE email_id = $1", email_id
    )
    return content


async def traceparents(database: Database, email_ids: Sequence[int]) -> dict[int, str | None]:
    rows = await database.fetch("SELECT id, traceparent FROM mailferry.emails WHERE id = ANY($1)", email_ids)
    return {row[0]: row[1] for row in rows}


async def imported_uidls(database: Database, reader: str, mailbox: str, uidvalidity: int | None) -> set[str]:
    rows = await database.fetch(
        """
        SELECT uidl FROM mailferry.emails
        WHERE reader = $1 AND mailbox = $2 AND uidvalidity IS NOT DISTINCT FROM $3 AND state IN ('open', 'acknowledged')
        """,
        reader, mailbox, uidvalidity,
    )  # fmt: skip
    return {row[0] for row in rows}


async def import_again(database: Database, ids: Sequence[int], writers: Sequence[str], traceparent: str | None) -> int:
    """Under a new import id, so that every writer writes. Returns how many were settled and had their original."""
    async with database.transaction() as connection:
        # The cleaner takes the same lock, so an original that the next statement sees will stay.
        await connection.execute("SELECT FROM mailferry.emails WHERE id = ANY($1) ORDER BY id FOR UPDATE", ids)
        reopened = await connection.fetch(
            f"""
            UPDATE mailferry.emails AS email SET {REOPEN}, import_id = gen_random_uuid(), writers = $2,
                traceparent = $3, records = NULL, summary = NULL
            WHERE id = ANY($1) AND state IN ('acknowledged', 'skipped', 'discarded')
                AND EXISTS (SELECT FROM mailferry.originals WHERE email_id = email.id)
            RETURNING id
            """,
            ids, writers, traceparent,
        )  # fmt: skip
    return len(reopened)


async def retry_now(database: Database, reader: str, writers: Sequence[str]) -> int:
    """Pins a reader's open emails to these writers. Those that gain one start from the parser again."""
    rows = await database.fetch(
        """
        UPDATE mailferry.emails SET stage = CASE WHEN writers @> $2 THEN stage ELSE 'parser' END, writers = $2,
            retry_at = CASE WHEN state = 'open' THEN now() END, outages = 0
        WHERE id IN (
            SELECT id FROM mailferry.emails WHERE reader = $1 AND state IN ('open', 'waiting') ORDER BY id FOR UPDATE)
        RETURNING id
        """,
        reader, writers,
    )  # fmt: skip
    return len(rows)


@dataclass(frozen=True)
class SetAsideRow:
    email_id: int
    reader: str
    attachment: str
    row_number: int
    reason: str
    cells: list[str | None]


async def set_aside_rows(
    database: Database, email_id: int | None, reader: str | None, limit: int | None
) -> list[SetAsideRow]:
    rows = await database.fetch(
        """
        SELECT email_id, reader, attachment, row_number, kept.reason, cells
        FROM mailferry.set_aside_rows AS kept JOIN mailferry.emails ON id = email_id
        WHERE ($1::bigint IS NULL OR email_id = $1) AND ($2::text IS NULL OR reader = $2)
        ORDER BY email_id DESC, attachment, row_number LIMIT $3
        """,
        email_id, reader, limit,
    )  # fmt: skip
    return [SetAsideRow(**{**row, "cells": json.loads(row["cells"])}) for row in rows]
