"""Describes and downloads the emails of one folder under one numbering."""

import hashlib
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from mailferry.config.readers import Reader
from mailferry.errors import Outage
from mailferry.selection.attachments import worth_downloading
from mailferry.selection.emails import kinds_taken
from mailferry.sources.imap.account import ImapAccount
from mailferry.sources.imap.connection import Broken, ImapConnection
from mailferry.sources.imap.structure import leaves
from mailferry.sources.imap.syntax import internal_date
from mailferry.sources.intake import Screen
from mailferry.store.arrivals import Arrival

# Microsoft Defender delivers this in place of attachments that it is still scanning.
_PLACEHOLDER = re.compile(r"(Safe Attachments|ATP) Scan In Progress", re.IGNORECASE)


@dataclass(slots=True)
class Described:
    email: Arrival
    uid: int
    read: bool = False
    rejected_by: str | None = None
    wanted: bool = False
    """Whether to download it now."""

    @property
    def fingerprint(self) -> int:
        """Tells an email again under a new UID, without its content."""
        email = self.email
        traits = email.message_id or email.arrived_at.timestamp(), email.sender, email.subject, email.size
        return int.from_bytes(hashlib.sha256(repr(traits).encode()).digest()[:7])


class Fetcher:
    def __init__(self, account: ImapAccount, reader: Reader, folder: str, uidvalidity: int) -> None:
        self._account = account
        self._reader = reader
        self._folder = folder
        self._uidvalidity = uidvalidity
        self._screen = Screen(reader)
        self._kinds = kinds_taken(reader)
        fields = "FROM SUBJECT MESSAGE-ID" + (" AUTHENTICATION-RESULTS" if reader.dmarc_verified_by else "")
        self._description = f"FLAGS INTERNALDATE RFC822.SIZE BODY.PEEK[HEADER.FIELDS ({fields})] BODYSTRUCTURE"

    async def describe(self, uids: Sequence[int]) -> list[Described]:
        """Leaves out emails that have vanished."""
        emails, withheld = await self._fetch(uids, self._description)
        described = [self._judge(uid, items) for uid, items in emails.items()]
        for uid in withheld:
            reason = "the server lists the email but does not describe it"
            described.append(Described(Arrival(str(uid), "", "", "", datetime.now(UTC), 0, uid, reason=reason), uid))
        return sorted(described, key=lambda each: each.uid)

    async def download(self, uids: Sequence[int]) -> dict[int, bytes | None]:
        """Leaves out emails that have vanished, and gives None for those that the server withholds."""
        emails, withheld = await self._fetch(uids, "BODY.PEEK[]")
        return {uid: items[b"BODY["] for uid, items in emails.items()} | dict.fromkeys(withheld)

    def _judge(self, uid: int, items: dict[bytes, Any]) -> Described:
        read = b"\\seen" in (items.get(b"FLAGS") or b"").lower()
        size, arrived_at = int(items.get(b"RFC822.SIZE") or 0), internal_date(items.get(b"INTERNALDATE"))
        email, rejected_by = self._screen(str(uid), items[b"BODY["], size, arrived_at, read=read)
        email.uid = uid
        if rejected_by:
            return Described(email, uid, read, rejected_by)
        parts = leaves(items.get(b"BODYSTRUCTURE"))
        if parts and any(name and _PLACEHOLDER.match(name) for _, name in parts):
            email.reason = "the provider is still scanning the email's attachments"
            return Described(email, uid, read)
        if parts and not worth_downloading(parts, self._reader, self._kinds):
            names = ", ".join(name for _, name in parts if name)[:500]
            email.state, email.failure = "skipped", None
            email.reason = f"no attachment matches. It has: {names}" if names else "it has no attachment"
            return Described(email, uid, read, "attachment")
        return Described(email, uid, read, wanted=email.failure is None)

    async def _fetch(self, uids: Sequence[int], items: str) -> tuple[dict[int, dict[bytes, Any]], list[int]]:
        """What the server handed over, and the UIDs that it did not hand over although they still exist."""
        if not uids:
            return {}, []
        answers = await self._fetch_around_faults(uids, items)
        # An empty section counts as no answer, but for an email that has none of the headers asked for.
        emails = {
            uid: answer
            for uid in uids
            if (answer := answers.get(uid))
            and (answer.get(b"BODY[") or (answer.get(b"BODY[") == b"" and int(answer.get(b"RFC822.SIZE") or 0)))
        }
        if len(emails) == len(uids):
            return emails, []
        async with self._opened(None) as connection:
            return emails, await connection.search_among([uid for uid in uids if uid not in emails])

    async def _fetch_around_faults(self, uids: Sequence[int], items: str) -> dict[int, dict[bytes, Any]]:
        """An email that makes the server hang up is closed in on, so that it holds up no other."""
        fetching = False
        try:
            async with self._opened(uids[-1]) as connection:
                fetching = True
                return await connection.fetch(uids, items)
        except Broken:
            if not fetching:
                raise
        half = len(uids) // 2
        if not half:
            return {}
        return await self._fetch_around_faults(uids[:half], items) | await self._fetch_around_faults(uids[half:], items)

    @asynccontextmanager
    async def _opened(self, seeing: int | None) -> AsyncIterator[ImapConnection]:
        async with self._account.connection() as connection:
            if (await connection.select(self._folder, seeing=seeing)).uidvalidity != self._uidvalidity:
                raise Outage(f'server "{self._account.name}": the folder was renumbered during the poll.')
            yield connection
