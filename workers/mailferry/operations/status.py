"""Gathers everything that `status` shows."""

import socket
from dataclasses import asdict, dataclass
from typing import Any, get_args

from mailferry.contracts.events import Stage
from mailferry.errors import MailferryError
from mailferry.operations.ledger import Ledger, connected_broker
from mailferry.store import reports
from mailferry.store.reports import ReaderReport, Totals, Worker


@dataclass(frozen=True)
class Status:
    readers: list[ReaderReport]
    totals: dict[str, Totals]
    workers: list[Worker]
    queues: dict[str, dict[str, int]] | None
    broker_error: str | None
    deleted_readers: list[str]
    unreadable_messages: int

    def document(self) -> dict[str, Any]:
        readers = {each.name: asdict(each) | asdict(self.totals[each.name]) for each in self.readers}
        return {key: value for key, value in vars(self).items() if key != "totals"} | {"readers": readers}


async def gather_status(ledger: Ledger) -> Status:
    database, configuration = ledger.database, await ledger.configuration()
    try:
        async with connected_broker(ledger.amqp_url) as broker:
            queues, broker_error = {name: asdict(depth) for name, depth in (await broker.depths()).items()}, None
    except MailferryError as error:
        queues, broker_error = None, str(error)
    # In this order, an email that is settled between the two is counted twice for a moment, and never not at all.
    readers = await reports.reader_reports(database, configuration)
    totals = await reports.totals(database)
    return Status(
        readers,
        {name: totals.get(name, Totals()) for name in configuration.readers},
        await reports.live_workers(database),
        queues,
        broker_error,
        [name for name in await reports.enrolled_readers(database) if name not in configuration.readers],
        await reports.unreadable_messages(database),
    )


def missing_roles(workers: list[Worker]) -> list[str]:
    return [role for role in get_args(Stage) if not any(worker.role == role for worker in workers)]


async def workers_notice(ledger: Ledger) -> str | None:
    """What to tell someone who has just left work for the workers, if they are not ready for it."""
    workers = await reports.live_workers(ledger.database)
    if missing := missing_roles(workers):
        who = " or ".join(missing) if workers else "worker"
        return f"No {who} is running, so this waits for the next `mailferry run`."
    edited = ledger.file.path.stat().st_mtime
    if any(worker.host == socket.gethostname() and worker.started_at.timestamp() < edited for worker in workers):
        return f"{ledger.file.path.name} has changed since the workers started. They use the old one until restarted."
    return None
