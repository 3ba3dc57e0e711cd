"""Describes and downloads the emails of one folder under one numbering."""

import re
from collections.abc import AsyncIterator, Container, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from mailferry.config.readers import Reader
from mailferry.errors import Outage
from mailferry.selection.attachments import worth_downloading
from mailferry.selection.emails import kinds_taken
from mailferry.sources.imap.account import ImapAccount
from mailferry.sources.imap.connection import Broken, ImapConnection
from mailferry.sources.imap.structure import leaves
from mailferry.sources.imap.syntax import internal_date
from mailferry.sources.intake import Screen, fingerprint
from mailferry.store.arrivals import Arrival

# Microsoft Defender delivers this in place of attachments that it is still scanning.
_PLACEHOLDER = re.compile(rb'"(?:Safe Attachments|ATP) Scan In Progress', re.IGNORECASE)
_STILL_SCANNING = "the provider is still scanning the email's attachments"
_ESSENTIALS = "FLAGS INTERNALDATE RFC822.SIZE"


class Described(Struct):
    email: Arrival
    uid: int
    read: bool = False
    rejected_by: str | None = None
    wanted: bool = False
    """Whether to download it now."""
    parts_known: bool = True

    def withheld(self, content: bytes | None) -> str | None:
        """Why this download is not yet the email, if it is not."""
        if not content:
            return "the server lists the email but does not hand it over"
        # The placeholder is small, and has its name near the end.
        return None if self.parts_known or not _PLACEHOLDER.search(content[-100_000:]) else _STILL_SCANNING

    @property
    def fingerprint(self) -> int:
        """Tells an email again under a new UID, without its content."""
        email = self.email
        traits = email.message_id or email.arrived_at.timestamp(), email.sender, email.subject, email.size
        return fingerprint(repr(traits).encode())


class Fetcher:
    def __init__(self, account: ImapAccount, reader: Reader, folder: str, uidvalidity: int) -> None:
        self._account = account
        self._reader = reader
        self._folder = folder
        self._uidvalidity = uidvalidity
        self._screen = Screen(reader)
        self._second_screen = Screen(_timeless(reader))
        self._kinds = kinds_taken(reader)
        fields = "FROM SUBJECT MESSAGE-ID" + (" AUTHENTICATION-RESULTS" if reader.dmarc_verified_by else "")
        self._description = f"{_ESSENTIALS} BODY.PEEK[HEADER.FIELDS ({fields})] BODYSTRUCTURE"

    async def describe(self, uids: Sequence[int], waiting: Container[int] = ()) -> list[Described]:
        """Leaves out emails that have vanished."""
        emails, withheld = await self._fetch(uids, self._description)
        if len(uids) == 1 and withheld:
            # Exchange refuses to work out the structure of some emails that it will hand over whole.
            emails, withheld = await self._fetch(uids, f"{_ESSENTIALS} BODY.PEEK[HEADER]")
        described = [
            _screened(uid, items, self._second_screen if uid in waiting else self._screen)
            for uid, items in emails.items()
        ]
        for each in described:
            if not each.rejected_by:
                self._judge_parts(each, emails[each.uid].get(b"BODYSTRUCTURE") or b"")
        for uid in withheld:
            reason = "the server lists the email but does not describe it"
            described.append(Described(Arrival(str(uid), "", "", "", datetime.now(UTC), 0, uid, reason=reason), uid))
        return sorted(described, key=lambda each: each.uid)

    async def download(self, uids: Sequence[int]) -> dict[int, bytes | None]:
        """Leaves out emails that have vanished, and gives None for those that the server withholds."""
        emails, withheld = await self._fetch(uids, "BODY.PEEK[]")
        return {uid: items[b"BODY["] for uid, items in emails.items()} | dict.fromkeys(withheld)

    def _judge_parts(self, described: Described, structure: bytes) -> None:
        email = described.email
        if _PLACEHOLDER.search(structure):
            email.reason = _STILL_SCANNING
        elif (parts := leaves(structure)) and not worth_downloading(parts, self._reader, self._kinds):
            names = ", ".join(name for _, name in parts if name)[:500]
            email.state, email.failure, described.rejected_by = "skipped", None, "attachment"
            email.reason = f"no attachment matches. It has: {names}" if names else "it has no attachment"
        else:
            described.wanted, described.parts_known = email.failure is None, parts is not None

    async def _fetch(self, uids: Sequence[int], items: str) -> tuple[dict[int, dict[bytes, Any]], list[int]]:
        """What the server handed over, and the UIDs that it did not hand over although they still exist."""
        if not uids:
            return {}, []
        answers = await self._fetch_around_faults(uids, items)
        # An empty section is no answer: even an email with none of the headers asked for has its blank line.
        emails = {uid: answer for uid in uids if (answer := answers.get(uid)) and answer.get(b"BODY[")}
        if len(emails) == len(uids):
            return emails, []
        async with self._opened(None) as connection:
            return emails, await connection.search_among([uid for uid in uids if uid not in emails])

    async def _fetch_around_faults(self, uids: Sequence[int], items: str) -> dict[int, dict[bytes, Any]]:
        """An email that makes the server hang up is closed in on, so that it holds up no other."""
        if (answers := await self._try(uids, items)) is not None:
            return answers
        if not (half := len(uids) // 2):
            return {}
        if await self._try(uids[:1], "FLAGS") is None and await self._try(uids[-1:], "FLAGS") is None:
            raise Outage(f'server "{self._account.name}": it hangs up, or goes silent, whatever it is asked to FETCH.')
        return await self._fetch_around_faults(uids[:half], items) | await self._fetch_around_faults(uids[half:], items)

    async def _try(self, uids: Sequence[int], items: str) -> dict[int, dict[bytes, Any]] | None:
        """None if the connection broke during the FETCH itself."""
        fetching = False
        try:
            async with self._opened(uids[-1]) as connection:
                fetching = True
                return await connection.fetch(uids, items)
        except Broken:
            if not fetching:
                raise
        return None

    @asynccontextmanager
    async def _opened(self, seeing: int | None) -> AsyncIterator[ImapConnection]:
        async with self._account.connection() as connection:
            if (await connection.select(self._folder, seeing=seeing)).uidvalidity != self._uidvalidity:
                raise Outage(f'server "{self._account.name}": the folder was renumbered during the poll.')
            yield connection


def _screened(uid: int, items: dict[bytes, Any], screen: Screen) -> Described:
    read = b"\\seen" in (items.get(b"FLAGS") or b"").lower()
    size, arrived_at = int(items.get(b"RFC822.SIZE") or 0), internal_date(items.get(b"INTERNALDATE"))
    email, rejected_by = screen(str(uid), items[b"BODY["], size, arrived_at, read=read)
    email.uid = uid
    return Described(email, uid, read, rejected_by)


def _timeless(reader: Reader) -> Reader:
    """For an email that has had to wait: being read meanwhile, or growing old, must not lose it."""
    search = None if reader.search_terms[0] == "UNSEEN" else reader.search
    return reader.model_copy(update={"only_unread": False, "since_days": None, "search": search})
