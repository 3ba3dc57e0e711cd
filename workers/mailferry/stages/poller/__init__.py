"""The poller: takes leases, follows their readers' mailboxes, and runs their rescuer and cleaner."""

import asyncio

from mailferry.sources.allowance import Standing
from mailferry.sources.registry import Sources
from mailferry.stages.member import HEARTBEAT, Member
from mailferry.stages.patience import every
from mailferry.stages.poller.follower import Follower
from mailferry.stages.poller.rescuer import Rescuer
from mailferry.store import cleaning, readers, workers


class Poller:
    """With `once`, each reader stops after its first complete poll."""

    def __init__(self, member: Member, *, once: bool = False) -> None:
        self._member = member
        self._once = once
        self._sources = Sources(Standing(member.database, member.id, acknowledges=False))
        self._followers: dict[str, Follower] = {}

    async def run(self) -> None:
        rescuer = Rescuer(self._member, self._followers.keys())
        database, changed = self._member.database, asyncio.Event()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(every(HEARTBEAT, self._follow_leases, changed))
                tasks.create_task(every(HEARTBEAT, lambda: readers.listen_for_changes(database, changed.set)))
                tasks.create_task(every(0.5, rescuer.send_due))
                tasks.create_task(every(0.5, rescuer.send_lost))
                tasks.create_task(every(1, self._clean))
                tasks.create_task(every(5, database.end_stalled_sessions))
        finally:
            await asyncio.gather(*(follower.stop() for follower in self._followers.values()))
            await self._sources.close()

    async def _follow_leases(self) -> None:
        await self._member.read_settings()
        member, configuration = self._member, self._member.configuration
        accounts = {name: configuration.servers[configuration.readers[name].server].account for name in member.polls}
        revisions = await workers.share_leases(member.database, member.id, accounts)
        for name, follower in list(self._followers.items()):
            reader = configuration.readers[name]
            if name not in revisions or (follower.reader is not reader and follower.reader != reader):
                await self._followers.pop(name).stop()
        for name, revision in revisions.items():
            if name not in self._followers:
                source = self._sources.open(configuration, name)
                self._followers[name] = Follower(member, name, source, revision, once=self._once)
            self._followers[name].notice(revision)

    async def _clean(self) -> None:
        if keep := {name: follower.reader.keep_originals for name, follower in self._followers.items()}:
            await cleaning.drop_expired(self._member.database, keep)
            await asyncio.sleep(min(*keep.values(), 300))
