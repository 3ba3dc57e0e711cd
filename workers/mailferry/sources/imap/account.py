"""One account's connections in this process, shared by its readers and kept within its budget."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from mailferry.config.mail_servers import ImapServer
from mailferry.errors import ConfigError, Outage
from mailferry.sources.allowance import MOST_WORKING, Allowance, Throttled
from mailferry.sources.imap.connection import ImapConnection
from mailferry.sources.login import Login

MOST_FETCHING = MOST_WORKING
_LINGER = 90
_BRIEFLY = 1
_SLOT_WAIT = 10


@dataclass(eq=False)
class _Held:
    connection: ImapConnection
    slot: int
    expiry: asyncio.TimerHandle | None = None


class ImapAccount:
    def __init__(self, name: str, server: ImapServer, allowance: Allowance) -> None:
        self.name = name
        self.server = server
        self.allowance = allowance
        self.login = Login(name, server)
        self.folder_names: dict[str, tuple[str, str]] = {}
        """For each reader: its folder on the server, and as the configuration spells it."""
        fetching = allowance.working
        self._working = asyncio.Semaphore(1 if allowance.acknowledges else fetching)
        # Readers beyond these wait their turn for IDLE, and meanwhile rely on polling.
        self._watching = asyncio.Semaphore(server.max_connections - 1 - fetching)
        self._spare: list[_Held] = []
        self._freeing: set[asyncio.Task[None]] = set()
        self._first_login = asyncio.Lock()
        self._refusal: tuple[float, ConfigError] | None = None
        self._proven = False

    @property
    def has_spare(self) -> bool:
        return any(held.connection.usable for held in self._spare)

    @asynccontextmanager
    async def connection(self, *, to_watch: bool = False) -> AsyncIterator[ImapConnection]:
        async with self._watching if to_watch else self._working:
            await self.allowance.respect_pause()
            held = await self._take(to_watch)
            try:
                yield held.connection
            except BaseException as error:
                self._discard(held)
                await self._note(error)
                raise
            if to_watch or not held.connection.usable:
                self._discard(held)
            else:
                held.expiry = asyncio.get_running_loop().call_later(_BRIEFLY, self._review, held)
                self._spare.append(held)

    async def close(self) -> None:
        self._discard_spares()
        await asyncio.gather(*self._freeing)

    def _review(self, held: _Held) -> None:
        """A connection that lies unused is kept for the next poll, unless its slot may be wanted."""

        async def decide(unused_since: asyncio.TimerHandle | None) -> None:
            contested = True
            with suppress(Outage):
                contested = await self.allowance.contested()
            if held in self._spare and held.expiry is unused_since:
                held.expiry = asyncio.get_running_loop().call_later(0 if contested else _LINGER, self._discard, held)

        self._in_background(decide(held.expiry))

    async def _take(self, to_watch: bool) -> _Held:
        deadline = asyncio.get_running_loop().time() + _SLOT_WAIT
        while True:
            while self._spare and not to_watch:
                held = self._spare.pop()
                if held.expiry:
                    held.expiry.cancel()
                if held.connection.usable:
                    return held
                self._discard(held)
            if (slot := await self.allowance.take_slot(to_watch=to_watch)) is not None:
                return await self._open(slot)
            if asyncio.get_running_loop().time() > deadline:
                raise Outage(f'server "{self.name}": other workers are using all of max_connections.')
            await asyncio.sleep(0.1)

    async def _open(self, slot: int) -> _Held:
        held = _Held(ImapConnection(self.name, self.server, self.login), slot)
        try:
            await self._log_in(held.connection)
        except BaseException as error:
            self._discard(held)
            await self._note(error)
            raise
        return held

    async def _log_in(self, connection: ImapConnection) -> None:
        """A wrong password is tried by one reader at a time, and seldom, lest the account be locked."""
        if not self._proven:
            async with self._first_login:
                now = asyncio.get_running_loop().time()
                if self._refusal and now < self._refusal[0]:
                    raise self._refusal[1].with_traceback(None)
                if not self._proven:
                    try:
                        await connection.open()
                    except ConfigError as error:
                        self._refusal = now + 10, error
                        raise
                    self._proven = True
                    return
        await connection.open()

    async def _note(self, error: BaseException) -> None:
        if isinstance(error, Outage):
            self._discard_spares()  # whatever befell one connection has probably befallen the rest
        if isinstance(error, asyncio.CancelledError):
            self._discard_spares()  # the lease may have passed to a poller that needs their slots
        if isinstance(error, ConfigError):
            self._proven = False
        if isinstance(error, Throttled):
            with suppress(Outage):
                await self.allowance.pause(error)

    def _discard_spares(self) -> None:
        for held in list(self._spare):
            self._discard(held)

    def _discard(self, held: _Held) -> None:
        if held in self._spare:
            self._spare.remove(held)
        if held.expiry:
            held.expiry.cancel()
        held.connection.close()
        self._in_background(self.allowance.free_slot(held.slot))

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._freeing.add(task)
        task.add_done_callback(self._freeing.discard)
