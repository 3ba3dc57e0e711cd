"""Overlaps downloads while keeping their results in order."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any


async def in_order[Job, Result](
    jobs: AsyncGenerator[Job], work: Callable[[Job], Awaitable[Result]], ahead: int
) -> AsyncGenerator[Result]:
    """At most `ahead` jobs are begun and not yet consumed. An error comes out in its turn. Use with `aclosing`."""
    room = asyncio.Semaphore(ahead)
    begun: asyncio.Queue[asyncio.Future[Result] | None] = asyncio.Queue()

    async def begin_each() -> None:
        try:
            async with aclosing(jobs):
                async for job in jobs:
                    await room.acquire()
                    begun.put_nowait(asyncio.ensure_future(work(job)))
        finally:
            begun.put_nowait(None)

    beginner = asyncio.create_task(begin_each())
    try:
        while running := await begun.get():
            yield await running
            room.release()
        await beginner
    finally:
        unfinished: list[asyncio.Future[Any]] = [beginner]
        unfinished += filter(None, (begun.get_nowait() for _ in range(begun.qsize())))
        for each in unfinished:
            each.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
