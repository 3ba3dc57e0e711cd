"""What the queue, webhook and stdout writers share: keys, chunks, confirmations and at-least-once delivery."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple
from uuid import UUID, uuid5

from mailferry.config.writers import MessageOptions
from mailferry.contracts.records import ParsedEmail
from mailferry.errors import BadEmail, Outage
from mailferry.store import receipts
from mailferry.store.database import Database
from mailferry.writers.feed import Feed
from mailferry.writers.json_lines import json_lines

# Well inside the half hour after which RabbitMQ takes an unacknowledged batch back.
_LONGEST_BATCH = 300
_RECEIPTS_EVERY = 0.25


class Message(NamedTuple):
    key: str
    body: bytes


def key_of(email: ParsedEmail, writer: str) -> str:
    return str(uuid5(UUID(email.import_id), writer))


def record_lines(feed: Feed, email: ParsedEmail) -> Iterator[bytes]:
    """Each record as JSON. All tables are vetted before the first line, so a refused email sends nothing."""
    for table, fields in [(table, feed.fields(table)) for table in feed.tables(email)]:
        for piece in json_lines(table, email.eml, fields):
            yield from piece[:-1].split(b"\n")


def messages(feed: Feed, options: MessageOptions, email: ParsedEmail) -> Iterator[Message]:
    """Each body is a RecordsMessage, spelled by hand because the records are JSON already."""
    total, email_key, first = sum(table.count for table in feed.tables(email)), key_of(email, feed.writer), 1
    for chunk in _chunks(record_lines(feed, email), options):
        last = first + len(chunk) - 1
        # The key names the records, so a change of chunk size between retries cannot give other records an old key.
        key = f"{email_key}:{first}-{last}"
        envelope = {
            "type": "records",
            "version": 1,
            "idempotency_key": key,
            "reader": feed.reader,
            "import_id": email.import_id,
            "arrived_at": email.arrived_at.isoformat(),
            "first_record": first,
            "total_records": total,
            "last": last == total,
        }
        yield Message(key, b'%s, "records": [%s]}' % (json.dumps(envelope)[:-1].encode(), b",".join(chunk)))
        first = last + 1


def _chunks(lines: Iterator[bytes], options: MessageOptions) -> Iterator[list[bytes]]:
    chunk: list[bytes] = []
    size, most_records, most_bytes = 0, options.chunk_records, options.chunk_size
    for line in lines:
        if chunk and (len(chunk) == most_records or size + len(line) > most_bytes):
            yield chunk
            chunk, size = [], 0
        chunk.append(line)
        size += len(line) + 1
    if chunk:
        yield chunk


def require_success(answer: bytes, path: str) -> None:
    try:
        value = json.loads(answer)
    except ValueError, RecursionError:
        raise not_confirmed("the receiver's answer is not JSON") from None
    for step in path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    if value is not True:
        found = "nothing" if value is None else "false" if value is False else "something other than a boolean"
        raise not_confirmed(f'the receiver\'s answer has {found} at "{path}", not true')


def not_confirmed(fault: str) -> BadEmail:
    return BadEmail("not_confirmed", f"{fault}. Look in the receiver's log, then replay the email.")


async def deliver(
    ledger: Database,
    writer: str,
    emails: Sequence[ParsedEmail],
    send: Callable[[ParsedEmail], Awaitable[None]],
    concurrency: int,
) -> dict[int, BadEmail]:
    """Sends emails, several at a time, and records each receipt soon after its email is through."""
    clock = asyncio.get_running_loop().time
    began = recorded = clock()
    waiting = iter(emails)
    sent: list[str] = []
    refused: dict[int, BadEmail] = {}
    failures: list[Exception] = []

    async def record() -> None:
        nonlocal sent, recorded
        through, sent, recorded = sent, [], clock()
        await receipts.record(ledger, writer, through)

    async def work() -> None:
        # After a failure the others finish the email in hand, so that it need not be sent again.
        while not failures and (email := next(waiting, None)):
            try:
                if clock() - began > _LONGEST_BATCH:
                    raise Outage("the receiver is slow, so the rest of this batch will follow later.")
                await send(email)
                sent.append(email.import_id)
                if clock() - recorded > _RECEIPTS_EVERY:
                    await record()
            except BadEmail as error:
                refused[email.id] = error
            except Exception as error:
                failures.append(error)

    await asyncio.gather(*[work() for _ in range(min(concurrency, len(emails)))])
    await record()
    if failures:
        raise max(failures, key=lambda error: getattr(error, "retry_after", 0))
    return refused
