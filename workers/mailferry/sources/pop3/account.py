"""One POP3 account in this process, and a visit to its maildrop."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import NamedTuple

from mailferry.config.mail_servers import Pop3Server
from mailferry.errors import ConfigError, Outage
from mailferry.sources.allowance import Allowance, Throttled
from mailferry.sources.login import Login, LoginRefused
from mailferry.sources.pop3.session import Broken, Locked, Reply, Session

_TURN_WAIT = 10
_LARGEST_LISTING = 500_000_000


class Entry(NamedTuple):
    """Names an email from one session to the next, which its number does not."""

    uidl: str
    twin: int
    """How many earlier emails have the same UIDL."""
    size: int


class Pop3Account:
    def __init__(self, name: str, server: Pop3Server, allowance: Allowance) -> None:
        self.name = name
        self.server = server
        self.allowance = allowance
        self.turn = asyncio.Lock()
        """Many servers allow one session at a time."""
        self._login = Login(name, server)
        self._refusal: tuple[float, LoginRefused] | None = None

    @asynccontextmanager
    async def maildrop(self, passed: Callable[[str], None] = lambda _: None) -> AsyncIterator[Maildrop]:
        maildrop = Maildrop(self, passed)
        try:
            await maildrop.enter()
            yield maildrop
            await maildrop.leave()
        except Throttled as throttled:
            with suppress(Outage):
                await self.allowance.pause(throttled)
            raise
        finally:
            await maildrop.drop()

    async def log_in(self, passed: Callable[[str], None]) -> Session:
        """Waits a little for a lock, which is likely another of our workers'. A wrong password is tried seldom."""
        if self._refusal and time.monotonic() < self._refusal[0]:
            raise self._refusal[1].with_traceback(None)
        pause, deadline = 0.1, time.monotonic() + _TURN_WAIT
        while True:
            session = Session(self.name, self.server)
            try:
                await session.open(self._login, passed)
                return session
            except BaseException as error:
                session.close()
                if isinstance(error, LoginRefused):
                    self._refusal = time.monotonic() + 10, error
                if not isinstance(error, Locked) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(pause := min(pause * 2, 2))

    async def take_slot(self) -> int:
        await self.allowance.respect_pause()
        deadline = time.monotonic() + _TURN_WAIT
        while (slot := await self.allowance.take_slot()) is None:
            if time.monotonic() > deadline:
                raise Outage(f'server "{self.name}": other workers are using all of max_connections.')
            await asyncio.sleep(0.1)
        return slot

    async def close(self) -> None:
        """No session outlasts its visit, since an open one sees no new mail."""


class Maildrop:
    """Logs in again by itself after `leave`, or after an email that made the server hang up."""

    def __init__(self, account: Pop3Account, passed: Callable[[str], None]) -> None:
        self._account = account
        self._passed = passed
        self._session: Session | None = None
        self._slot: int | None = None
        self._has_turn = False
        self._has_top = True
        self._numbers: dict[tuple[str, int], int] = {}
        self.entries: list[Entry] = []
        """Oldest first, as of the latest login."""

    @property
    def ambiguous(self) -> set[str]:
        """UIDLs that the server has given to more than one email."""
        return {entry.uidl for entry in self.entries if entry.twin}

    async def enter(self) -> Session:
        if self._session is None:
            self._has_turn = await self._account.turn.acquire()
            self._slot = await self._account.take_slot()
            self._session = session = await self._account.log_in(self._passed)
            self._has_top &= session.capabilities is None or "TOP" in session.capabilities
            await self._list(session)
        return self._session

    async def leave(self) -> None:
        """RSET first, or at QUIT Dovecot flags what was downloaded as read, and others may delete it."""
        if self._session:
            with suppress(Broken):
                if (await self._session.ask("RSET")).ok:
                    await self._session.ask("QUIT")
        await self.drop()

    async def drop(self) -> None:
        session, slot, self._session, self._slot = self._session, self._slot, None, None
        if session:
            session.close()
        if self._has_turn:
            self._has_turn = False
            self._account.turn.release()
        if slot is not None:
            await self._account.allowance.free_slot(slot)

    async def headers(self, entries: Sequence[Entry]) -> dict[Entry, bytes]:
        """Of those for which TOP works."""
        if not self._has_top:
            return {}
        replies = await self._fetch("TOP {} 0", entries, 1_000_000)
        return {entry: reply.body for entry, reply in replies.items() if reply and reply.body}

    async def download(self, entries: Sequence[Entry], largest: int) -> dict[Entry, Reply | None]:
        """Leaves out emails that have vanished, and gives None for those that the server withholds."""
        return await self._fetch("RETR {}", entries, largest)

    async def delete(self, entries: Sequence[Entry]) -> None:
        """Ends the session, as nothing is deleted until the server has agreed to QUIT."""
        session = await self.enter()
        await session.ask("RSET")  # as in `leave`
        commands = [f"DELE {self._numbers[entry[:2]]}" for entry in entries if entry[:2] in self._numbers]
        replies = [reply async for reply in session.ask_each(commands)]
        await session.require("QUIT")
        await self.drop()
        if refusal := next((reply for reply in replies if not reply.ok), None):
            raise Outage(f'server "{self._account.name}": DELE was refused: {refusal.text[:200]}')

    async def _fetch(self, command: str, entries: Sequence[Entry], largest: int) -> dict[Entry, Reply | None]:
        replies: dict[Entry, Reply | None] = {}
        while entries:
            session = await self.enter()
            entries = [entry for entry in entries if entry[:2] in self._numbers]
            commands = [command.format(self._numbers[entry[:2]]) for entry in entries]
            done = 0
            try:
                async with aclosing(session.ask_each(commands, largest=largest)) as answers:
                    async for reply in answers:
                        replies[entries[done]] = reply if reply.ok and reply.size else None
                        done += 1
            except Broken:  # this email must not hold up the others; if the server is gone, the next login says so
                replies[entries[done]] = None
                await self.drop()
                await self.enter()
            entries = entries[done + 1 :]
        return replies

    async def _list(self, session: Session) -> None:
        name = self._account.name
        uidls = await session.ask("UIDL", largest=_LARGEST_LISTING)
        if not uidls.ok and "UIDL" not in (session.capabilities or ()):
            raise ConfigError(
                f'server "{name}": it refused UIDL ({uidls.text[:200]}), without which new mail cannot be told '
                "from old. Use IMAP."
            )
        if not uidls.ok:
            raise Outage(f'server "{name}": UIDL was refused: {uidls.text[:200]}')
        sizes = _by_number((await session.require("LIST", largest=_LARGEST_LISTING)).body)
        seen: Counter[str] = Counter()
        self.entries, self._numbers = [], {}
        for number, uidl in _by_number(uidls.body).items():
            size = sizes.get(number, "").partition(" ")[0]
            self.entries.append(Entry(uidl, seen[uidl], int(size) if size.isdecimal() else 0))
            self._numbers[uidl, seen[uidl]] = number
            seen[uidl] += 1


def _by_number(listing: bytes) -> dict[int, str]:
    lines = (line.strip().partition(" ") for line in listing.decode("latin-1").replace("\0", "").split("\n"))
    return {int(number): value.strip() for number, _, value in lines if number.isdecimal()}
