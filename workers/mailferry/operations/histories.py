"""Answers "what happened to that email?"."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pydantic import TypeAdapter

from mailferry.config.values import Duration
from mailferry.contracts.parcels import decompress
from mailferry.errors import MailferryError
from mailferry.operations.ledger import Ledger
from mailferry.store import dead_letters, history, receipts
from mailferry.store.history import Email, Search

NOT_TAKEN = "Mail that the filters reject leaves no trace here. To see why it was rejected: mailferry preview READER"


@dataclass(frozen=True)
class Receipt:
    writer: str
    stored: bool
    at: datetime | None
    """Unknown for a writer that keeps its receipts in a database of its own."""


@dataclass(frozen=True)
class History:
    email: Email
    timeline: dict[str, datetime]
    receipts: list[Receipt]
    same_message_id: list[int]
    """When it was looked up by Message-ID: the other emails that have it."""


async def emails_named(ledger: Ledger, name: str) -> list[Email]:
    """By id or by Message-ID, which several may share. Newest first, and never none."""
    is_id = name.isascii() and name.isdecimal() and len(name) < 19
    search = Search(ids=[int(name)]) if is_id else Search(message_id=name)
    if not name.strip("<> ") or not (emails := await history.find(ledger.database, search, 100)):
        raise MailferryError(f"the ledger has no email {name}. {NOT_TAKEN}")
    return emails


async def history_of(ledger: Ledger, name: str) -> History:
    email, *others = await emails_named(ledger, name)
    times = await receipts.receipts_of(ledger.database, email.import_id)
    letters = await dead_letters.find(ledger.database, email_ids=[email.id])
    stored = {*times, *(email.writers if email.written_at else ()), *(letters[0].written_by if letters else ())}
    events = {
        "arrived": email.arrived_at,
        "taken": email.matched_at,
        "parsed": email.parsed_at,
        "written": email.written_at,
        f"failed in the {letters[0].stage}" if letters else email.state: email.settled_at,
        "next try": email.retry_at if email.state == "open" else None,
    }
    return History(
        email,
        {event: at for event, at in events.items() if at},
        [Receipt(writer, writer in stored, times.get(writer)) for writer in dict.fromkeys([*email.writers, *times])],
        [other.id for other in others],
    )


async def original_of(ledger: Ledger, name: str) -> tuple[int, bytes]:
    email, *_ = await emails_named(ledger, name)
    if (content := await history.original(ledger.database, email.id)) is None:
        raise no_original(email)
    return email.id, decompress(content)


def no_original(email: Email) -> MailferryError:
    return MailferryError(
        f"email {email.id} has no original in the ledger: it was never downloaded, or keep_originals has passed. "
        f"To take it from the mailbox again, see: mailferry position reset --help"
    )


def moment(text: str) -> datetime:
    """A local date or time, or an age. Raises ValueError."""
    try:
        return datetime.fromisoformat(text).astimezone()
    except ValueError:
        return datetime.now(UTC) - timedelta(seconds=TypeAdapter(Duration).validate_python(text))
