"""Whether a worker is ready, and whether it is past helping itself.

An outage of a service makes a worker unready but leaves it live, since restarting it would cure nothing.
"""

import time

from mailferry.broker.topology import CONSUMING_STAGES, work_queue
from mailferry.stages.member import Member
from mailferry.store.workers import ALIVE_FOR

STUCK_AFTER = 60


class Health:
    """The event loop examines the worker; the endpoints' threads only read what it found."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._examined_at = self._consuming_at = time.monotonic()
        self._heartbeat_at: float | None = None
        self._broker_faults = ["not connected to the broker"]
        self.stopping = False

    async def heartbeat(self) -> None:
        self._heartbeat_at = self._heartbeat_at or 0
        await self._member.heartbeat()
        self._heartbeat_at = time.monotonic()

    async def examine(self) -> None:
        broker, role = self._member.broker, self._member.role
        lost: list[str] = []
        if broker.connected:
            lost = await broker.not_consuming([work_queue(role)] if role in CONSUMING_STAGES else [])
        connected = broker.connected
        self._broker_faults = (
            [f"not consuming {queue}" for queue in lost] if connected else ["not connected to the broker"]
        )
        self._examined_at = time.monotonic()
        if not (lost and connected and self._heartbeat_at):
            self._consuming_at = self._examined_at

    def not_ready(self) -> list[str]:
        if self.stopping:
            return ["stopping"]
        if self._heartbeat_at is None:
            return ["waiting to reach the ledger's database and the broker"]
        silent = not self._heartbeat_at or time.monotonic() > self._heartbeat_at + ALIVE_FOR
        return [*self._broker_faults, *(["no heartbeat is reaching the ledger's database"] if silent else [])]

    def not_live(self) -> list[str]:
        if time.monotonic() > self._examined_at + STUCK_AFTER:
            return [f"its event loop has not run for {STUCK_AFTER} s"]
        if self._examined_at > self._consuming_at + STUCK_AFTER:
            return [f"{fault} for {STUCK_AFTER} s, though connected" for fault in self._broker_faults]
        return []
