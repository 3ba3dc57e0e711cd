"""Delivers the samples, and reads what became of them from the table, the ledger and the mailbox."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import asyncpg

from mailferry.config.file import ConfigFile
from mailferry.operations.demo.installation import PATIENCE, Installation
from mailferry.operations.demo.samples import SAMPLES, Row, Sample
from mailferry.store import dead_letters
from mailferry.store.database import Database
from mailferry.store.dead_letters import DeadLetter
from mailferry.store.reports import reader_reports


@dataclass(frozen=True)
class Outcome:
    uid: int
    sample: Sample
    rows: list[Row]
    dead_letter: DeadLetter | None


@dataclass(frozen=True)
class Ending:
    rows: int
    position: int | None
    held_by: int | None
    processed: int
    unread: int


async def tell(demo: Installation, show: Callable[[Outcome], None]) -> Ending:
    """Raises a MailferryError unless each expected thing really happens."""
    return await _Story(demo).tell(show)


class _Story:
    def __init__(self, demo: Installation) -> None:
        self._demo = demo
        self._database = Database(demo.postgres_url, size=1)
        self._configuration = ConfigFile.read(demo.configuration).configuration()

    async def tell(self, show: Callable[[Outcome], None]) -> Ending:
        try:
            for sample in SAMPLES:
                show(await self._deliver(sample))
            return await self._until(self._ending, "the table, the position or the mailbox is not as it should be")
        finally:
            await self._database.close()

    async def _deliver(self, sample: Sample) -> Outcome:
        with self._demo.mailbox() as client:
            uid: int = client.folder_status("INBOX", ["UIDNEXT"])[b"UIDNEXT"]
            client.append("INBOX", sample.as_bytes())

        async def outcome() -> Outcome | None:
            letter = next((each for each in await dead_letters.find(self._database) if each.uid == uid), None)
            if letter and sample.fate != "failed":
                raise self._demo.failure(f'"{sample.subject}" became a dead letter: {letter.reason.rstrip(".")}')
            rows = await self._rows(uid)
            expected = sorted(sample.rows) if sample.fate == "imported" else []
            return (
                Outcome(uid, sample, rows, letter) if rows == expected and (letter or sample.fate != "failed") else None
            )

        return await self._until(outcome, f'"{sample.subject}" was not {sample.fate} within {PATIENCE} s')

    async def _ending(self) -> Ending | None:
        (report,) = await reader_reports(self._database, self._configuration)
        rows = await self._rows()
        with self._demo.mailbox() as client:
            processed = client.folder_status("Processed", ["MESSAGES"])[b"MESSAGES"]
            unread = client.folder_status("INBOX", ["UNSEEN"])[b"UNSEEN"]
        downloaded = await self._database.value("SELECT count(*) FROM mailferry.originals")
        good = [sample for sample in SAMPLES if sample.fate == "imported"]
        held_by = report.held_by.uid if report.held_by else None
        if (
            rows == sorted(row for sample in good for row in sample.rows)
            and (processed, unread) == (len(good), len(SAMPLES) - len(good))
            and (report.open, report.failed) == (0, 1)
            and downloaded == sum(sample.fate != "ignored" for sample in SAMPLES)
        ):
            return Ending(len(rows), report.position, held_by, processed, unread)
        return None

    async def _rows(self, uid: int | None = None) -> list[Row]:
        rows = await self._database.fetch(
            """
            SELECT "order", item, quantity::text, price::text FROM orders
            WHERE $1::text IS NULL OR "EML.Uidl" = $1 ORDER BY 1
            """,
            uid and str(uid),
        )
        return [tuple(row) for row in rows]

    async def _until[Found](self, look: Callable[[], Awaitable[Found | None]], fault: str) -> Found:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            self._demo.require_running()
            try:
                if found := await look():
                    return found
            except asyncpg.UndefinedTableError:
                pass  # the workers have yet to create it
            await asyncio.sleep(0.1)
        raise self._demo.failure(fault)
