"""Prints records as JSON Lines."""

import fcntl
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from mailferry.contracts.records import ParsedEmail
from mailferry.errors import BadEmail, Outage
from mailferry.store import receipts
from mailferry.store.database import Database
from mailferry.writers.feed import Feed
from mailferry.writers.layout import PIECE
from mailferry.writers.messages import key_of, record_lines
from mailferry.writers.threads import in_thread

KEY_FIELD = "EML.IdempotencyKey"
_this_process = threading.Lock()


class StdoutWriter:
    def __init__(self, feed: Feed, ledger: Database) -> None:
        self.name = feed.writer
        self._feed, self._ledger = feed, ledger

    async def write(self, emails: Sequence[ParsedEmail]) -> dict[int, BadEmail]:
        with self._feed.named_in_errors():
            emails = await receipts.unwritten(self._ledger, self.name, emails)
            try:
                refused = await in_thread(self._print, emails)
            except OSError as error:
                raise Outage(f"cannot write to standard output: {error.strerror}. Restart what reads it.") from None
            await receipts.record(self._ledger, self.name, [e.import_id for e in emails if e.id not in refused])
            return refused

    def _print(self, emails: list[ParsedEmail]) -> dict[int, BadEmail]:
        refused = {}
        gathered = bytearray()
        for email in emails:
            keyed = f'%s,"{KEY_FIELD}":"{key_of(email, self.name)}:%d"}}\n'.encode()
            try:
                for number, line in enumerate(record_lines(self._feed, email), 1):
                    gathered += keyed % (line[:-1], number)
                    if len(gathered) > PIECE:
                        _write(gathered)
                        gathered = bytearray()
            except BadEmail as error:
                refused[email.id] = error
        _write(gathered)
        return refused

    async def check(self) -> None:
        """A worker's standard output cannot be seen from here."""


def _write(lines: bytearray) -> None:
    with _this_process, _turn_among_processes():
        unwritten = memoryview(lines)
        while unwritten:  # an unbuffered stream may take only some
            unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]
        sys.stdout.buffer.flush()


@contextmanager
def _turn_among_processes() -> Iterator[None]:
    """Workers share one standard output, and a pipe keeps only short writes in one piece."""
    with suppress(OSError):
        fcntl.lockf(sys.stdout, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.lockf(sys.stdout, fcntl.LOCK_UN)
