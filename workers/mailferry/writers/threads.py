"""Blocking work, off the event loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


async def in_thread[**P, T](work: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
    """A thread cannot be cancelled, so a cancelled caller waits for it, lest it write on without its lock."""
    running = asyncio.get_running_loop().run_in_executor(None, lambda: work(*arguments, **named))
    try:
        await asyncio.wait([running])
    except asyncio.CancelledError:
        while not running.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([running])
        running.exception()  # or asyncio would log it as unseen
        raise
    return running.result()
