"""Tells whether a UIDL still names the email that the ledger has under it.

RFC 1939 keeps a UIDL unique only "for as long as the entity using the unique-id exists". Trusting it beyond that
would pass over a new email, or delete it in place of the old one.
"""

import hashlib
from collections.abc import Sequence

from mailferry.errors import Outage
from mailferry.extract.headers import read_envelope
from mailferry.sources.intake import arrival_time
from mailferry.sources.pop3.account import Entry, Maildrop
from mailferry.store.by_uidl import Row, newest_rows
from mailferry.store.database import Database

_STRETCH = 250


class Recogniser:
    def __init__(self, database: Database, reader: str, largest: int) -> None:
        self._database = database
        self._reader = reader
        self._largest = largest

    async def suspects(self, maildrop: Maildrop, known: Sequence[Entry]) -> dict[Entry, bytes | None]:
        """Those that look like other emails, with their headers. New mail comes last, so this mostly costs one TOP."""
        suspects: dict[Entry, bytes | None] = {}
        end, step = len(known), 1
        while end:
            stretch = known[max(end - step, 0) : end]
            rows = await newest_rows(self._database, self._reader, [entry.uidl for entry in stretch])
            headers = await maildrop.headers(stretch)
            for entry in reversed(stretch):
                if (row := rows.get(entry.uidl)) and _looks_like(row, entry, headers.get(entry)):
                    return suspects
                suspects[entry] = headers.get(entry)
            end, step = end - len(stretch), _STRETCH
        return suspects

    async def still_there(self, maildrop: Maildrop, entries: Sequence[Entry], names: Sequence[str]) -> list[Entry]:
        """The entries that are the emails which the ledger has under these names."""
        rows = await newest_rows(self._database, self._reader, names)
        renamed = {on_server(name) for name in rows}
        candidates = [entry for entry in entries if entry.uidl in rows or entry.uidl in renamed]
        headers, digests = await maildrop.headers(candidates), {row["sha256"] for row in rows.values()}
        return [
            entry
            for entry in candidates
            if (entry.uidl in rows and _looks_like(rows[entry.uidl], entry, headers.get(entry)))
            or await self._digest(maildrop, entry) in digests
        ]

    async def _digest(self, maildrop: Maildrop, entry: Entry) -> bytes:
        if not (reply := (await maildrop.download([entry], self._largest)).get(entry)):
            raise Outage(f'reader "{self._reader}": an email that is due for deletion cannot be looked at just now.')
        return hashlib.sha256(reply.body).digest()


def on_server(name: str) -> str:
    """The UIDL of an email that the ledger has renamed, or else nothing."""
    return name.rpartition("#")[0]


def _looks_like(row: Row, entry: Entry, header: bytes | None) -> bool:
    """Sizes may be estimates, so they decide only where there is no TOP."""
    remembered = row["sender"], row["subject"], row["header_id"]
    if not (row["sha256"] or any(remembered)):
        return True  # the server never handed any of it over
    if header is None:
        return bool(entry.size == row["size"])
    envelope = read_envelope(header)
    # A time with a fraction is our own, which stood in for a stamp that was missing or ahead of our clock.
    same_time = row["arrived_at"].microsecond or row["arrived_at"] == arrival_time(header)
    return bool(same_time) and (envelope.from_address, envelope.subject, envelope.message_id) == remembered
