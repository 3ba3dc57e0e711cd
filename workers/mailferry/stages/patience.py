"""Carrying on through outages."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

from mailferry.errors import MailferryError, Outage
from mailferry.telemetry.logs import describe_unexpected

log = logging.getLogger(__name__)

_REPEAT_AFTER = 60
_complained_at: dict[str, float] = {}


def complain(error: Exception, subject: str = "") -> str:
    """Logs an error, but not the same one more than once a minute. Returns what may safely be said of it."""
    text = str(error) if isinstance(error, MailferryError) else f"unexpected {describe_unexpected(error)}"
    line = text if text.startswith(subject) else f"{subject}: {text}"
    now = asyncio.get_running_loop().time()
    for stale in [said for said, at in _complained_at.items() if at < now - _REPEAT_AFTER]:
        del _complained_at[stale]
    if line not in _complained_at:
        _complained_at[line] = now
        log.log(logging.WARNING if isinstance(error, Outage) else logging.ERROR, "%s", line)
    return text


def back_off(failures: int, longest: float) -> float:
    return min(0.25 * 2.0 ** min(failures, 20), longest)


async def patiently[Result](work: Callable[[], Awaitable[Result]], longest_pause: float = 2) -> Result:
    """Tries until there is no Outage."""
    failures = 0
    while True:
        try:
            return await work()
        except Outage as outage:
            complain(outage)
            await asyncio.sleep(max(back_off(failures, longest_pause), outage.retry_after))
            failures += 1


async def rest(seconds: float | None, wake: asyncio.Event) -> None:
    try:
        async with asyncio.timeout(seconds):
            await wake.wait()
    except TimeoutError:
        return
    wake.clear()


async def every(seconds: float, work: Callable[[], Awaitable[object]], wake: asyncio.Event | None = None) -> NoReturn:
    """Repeats housekeeping, whatever goes wrong with one round of it."""
    wake = wake or asyncio.Event()
    while True:
        try:
            await work()
        except Exception as error:
            complain(error)
        await rest(seconds, wake)
