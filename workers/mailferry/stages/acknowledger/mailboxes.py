"""Applies mailbox actions, with one command for all the batches that are waiting."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from mailferry.config.configuration import Configuration
from mailferry.sources.allowance import Standing
from mailferry.sources.registry import Sources
from mailferry.sources.source import Source
from mailferry.stages.member import Member
from mailferry.store.settlements import Located

Occasion = Literal["on_success", "on_failure"]
_Key = tuple[str, Occasion, int | None]


class Mailboxes:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._sources = Sources(Standing(member.database, member.id, acknowledges=True))
        self._opened: dict[str, tuple[Configuration, Source]] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._gathering: dict[_Key, tuple[list[str], asyncio.Task[bool]]] = {}
        self._applying: set[asyncio.Task[bool]] = set()
        for name in member.configuration.readers:
            self._source(name)  # imports its protocol now, rather than with mail waiting

    def sharing(self, name: str) -> list[str]:
        """The readers of this reader's mailbox, itself included."""
        configuration = self._member.configuration
        return configuration.readers_by_mailbox[configuration.mailbox(name)]

    async def apply(self, name: str, occasion: Occasion, uidvalidity: int | None, emails: Sequence[Located]) -> bool:
        """False, with nothing touched, if the folder has been renumbered since."""
        # Where the reader has since been pointed elsewhere, the same UID is somebody else's email.
        mailbox = self._member.configuration.mailbox(name)
        if not (uidls := [email.uidl for email in emails if email.mailbox == mailbox]):
            return False
        key = name, occasion, uidvalidity
        if key not in self._gathering:
            self._applying.add(task := asyncio.create_task(self._apply_gathered(key)))
            task.add_done_callback(self._forget)
            self._gathering[key] = [], task
        gathered, task = self._gathering[key]
        gathered += uidls
        await asyncio.wait([task])  # unlike shield, logs nothing if it fails after this batch was cancelled
        return task.result()

    async def _apply_gathered(self, key: _Key) -> bool:
        name, occasion, uidvalidity = key
        async with self._turns[name]:
            uidls, _ = self._gathering.pop(key)
            return await self._source(name).apply(getattr(self._member.reader(name), occasion), uidvalidity, uidls)

    def _forget(self, task: asyncio.Task[bool]) -> None:
        self._applying.discard(task)
        if not task.cancelled():
            task.exception()  # its batches may all have been cancelled, and asyncio would log the error as unseen

    def _source(self, name: str) -> Source:
        configuration = self._member.configuration
        if name not in self._opened or self._opened[name][0] is not configuration:
            self._opened[name] = configuration, self._sources.open(configuration, name)
        return self._opened[name][1]

    async def close(self) -> None:
        for task in self._applying:
            task.cancel()
        await asyncio.gather(*self._applying, return_exceptions=True)
        await self._sources.close()
