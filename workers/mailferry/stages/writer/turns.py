"""Shares one writer out among the readers, so that those whose destinations hang hold up no other."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from mailferry.errors import Outage

_SPARE_TURNS = 2
_MOST_IN_HAND = 24
_STUCK_AFTER = 3
_STILL_STUCK_AFTER = 0.2


def batches_in_hand(readers: int) -> int:
    """Enough to leave room when each reader is stuck with its own turn and its earliest, and the spares are too."""
    return min(2 * readers + _SPARE_TURNS + 2, _MOST_IN_HAND)


@dataclass
class _Lane:
    """One reader's share of this worker. It is `troubled` from a failure or a vain wait until its next success."""

    writing: int = 0
    moved_at: float = 0
    troubled: bool = False


class Turns:
    """Each reader has one turn of its own, and all share the spare ones."""

    def __init__(self, *, shared: bool) -> None:
        self._shared = shared
        self._lanes: dict[str, _Lane] = defaultdict(_Lane)
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def take(self, reader: str, has_earlier: Callable[[], Awaitable[bool]]) -> AsyncIterator[None]:
        """Batches do not queue here behind a stuck destination: they would fill the prefetch and starve the rest.

        The reader's earliest goes ahead even so, since the others may be waiting for it to set the columns.
        """
        lane, clock = self._lanes[reader], asyncio.get_running_loop().time
        while not self._is_free(lane):
            stuck_at = lane.moved_at + self._patience(lane) if self._shared else None
            if stuck_at is not None and clock() >= stuck_at:
                lane.troubled = True
                if await has_earlier():
                    raise Outage("its writers are still busy with earlier emails.")
                break
            with suppress(TimeoutError):
                async with asyncio.timeout_at(stuck_at):
                    await self._freed.wait()
        lane.writing += 1
        lane.moved_at = clock()
        try:
            yield
            lane.troubled = False
        except Exception:
            lane.troubled = self._shared
            raise
        finally:
            lane.writing -= 1
            self._freed.set()
            self._freed.clear()

    def _is_free(self, lane: _Lane) -> bool:
        spares_taken = sum(each.writing - 1 for each in self._lanes.values() if each.writing)
        return not lane.writing or (not lane.troubled and spares_taken < _SPARE_TURNS)

    def _patience(self, lane: _Lane) -> float:
        """Shrinks as readers get stuck, because their waits add up for the mail that is queued behind them all."""
        stuck = sum(each.troubled for each in self._lanes.values() if each.writing)
        return _STILL_STUCK_AFTER if lane.troubled else _STUCK_AFTER / (1 + stuck)
