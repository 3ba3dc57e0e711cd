"""Keeps all workers together within what one mail account allows."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from mailferry.config.mail_servers import MailServer
from mailferry.errors import Outage
from mailferry.store import accounts
from mailferry.store.database import Database

_LONGEST_HUSH = 5
MOST_WORKING = 3
RESERVED_SLOT = 0
"""Only acknowledgers may take it, so that a busy poller cannot keep them out."""


class Throttled(Outage):
    """The server asked us to stay away for `retry_after` seconds."""

    code = "throttled"


class BudgetSpent(Outage):
    code = "daily_bytes_spent"


@dataclass
class _Holding:
    """One worker's slots on one account, which several `[servers]` entries may name."""

    slots: set[int] = field(default_factory=set)
    changing: asyncio.Lock = field(default_factory=asyncio.Lock)
    servers: set[MailServer] = field(default_factory=set)


@dataclass(frozen=True)
class Standing:
    """The worker on whose behalf connections are made."""

    database: Database
    worker: str
    acknowledges: bool
    holdings: dict[str, _Holding] = field(default_factory=lambda: defaultdict(_Holding), compare=False)


class Allowance:
    def __init__(self, server: MailServer, standing: Standing | None) -> None:
        self._server = server
        self._standing = standing
        self.acknowledges = standing is not None and standing.acknowledges
        self.working = min(MOST_WORKING, server.max_connections // 2)
        """Slots, after the reserved one, that IDLE may never take: it would keep them, and no poll could run."""
        self._holding = standing.holdings[server.account] if standing else _Holding()
        self._holding.servers.add(server)
        self._held, self._changing = self._holding.slots, self._holding.changing

    async def take_slot(self, *, to_watch: bool = False) -> int | None:
        """The right to one more connection, or None if the account has none to spare."""
        slots = list(range(1 + self.working if to_watch else 1, self._server.max_connections))
        if self.acknowledges:
            slots = [RESERVED_SLOT, *reversed(slots)]
        async with self._changing:
            free = [slot for slot in slots if slot not in self._held]
            slot = free[0] if free else None
            if free and (standing := self._standing):
                slot = await accounts.take_slot(standing.database, self._server.account, standing.worker, free)
            if slot is not None:
                self._held.add(slot)
            return slot

    async def free_slot(self, slot: int) -> None:
        async with self._changing:
            self._held.discard(slot)
            if standing := self._standing:
                with suppress(Outage):  # the slot stays ours in the ledger, and we will take it again
                    await accounts.free_slot(standing.database, self._server.account, standing.worker, slot)

    async def contested(self) -> bool:
        """Whether somebody else may be waiting for a slot that an unused connection of ours would hold."""
        if len(self._holding.servers) > 1 or not self._standing:
            return len(self._holding.servers) > 1
        return await accounts.has_rival(self._standing.database, self._standing.worker)

    async def respect_pause(self) -> None:
        while self._standing:
            left, hushed = await accounts.pauses(self._standing.database, self._server.account)
            if left:
                raise Throttled(f"{self._server.host} asked for a pause, of which {left:.0f} s are left.", left)
            if self.acknowledges or not hushed:
                return
            await asyncio.sleep(0.02)

    @asynccontextmanager
    async def hushing_pollers(self) -> AsyncIterator[None]:
        await self._hush(_LONGEST_HUSH)
        try:
            yield
        finally:
            with suppress(Outage):  # it runs out by itself
                await self._hush(0)

    async def _hush(self, seconds: float) -> None:
        if self._standing:
            await accounts.hush(self._standing.database, self._server.account, seconds)

    async def pause(self, throttled: Throttled) -> None:
        if self._standing:
            await accounts.pause(self._standing.database, self._server.account, throttled.retry_after)

    async def spend(self, sizes: list[int]) -> int:
        """How many of these downloads may go ahead. Raises BudgetSpent rather than return none."""
        if not (self._standing and self._server.daily_bytes and sizes):
            return len(sizes)
        allowed = await accounts.spend_bytes(
            self._standing.database, self._server.account, sizes, self._server.daily_bytes
        )
        if not allowed:
            until_midnight = 86400 - datetime.now(UTC).timestamp() % 86400
            raise BudgetSpent("daily_bytes is spent. Downloads resume at midnight UTC.", until_midnight)
        return allowed

    async def correct(self, difference: int) -> None:
        """Sizes may be estimates, and a server may withhold what `spend` has charged for."""
        if self._standing and self._server.daily_bytes and difference:
            await accounts.correct_bytes(self._standing.database, self._server.account, difference)
