"""Resets a reader's position, and works out beforehand what that would import."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Literal

from mailferry.config.configuration import Configuration
from mailferry.errors import ConfigError
from mailferry.operations.ledger import Ledger
from mailferry.operations.mailboxes import opened_source
from mailferry.store import history, readers
from mailferry.store.readers import Start

Target = Literal["now", "zero"] | date


@dataclass
class Forecast:
    """Of the emails that are in the mailbox now, and match."""

    imported_before: int = 0
    never_imported: int = 0


async def forecast(ledger: Ledger, name: str, to: Target, advance: Callable[[int], None]) -> Forecast:
    configuration = await _allowing(ledger, name, to)
    since = datetime.combine(to if isinstance(to, date) else date.min, datetime.min.time(), UTC)
    # A preview of all time that finds every email too large reads their headers and downloads nothing.
    reader = configuration.readers[name]
    window = datetime.now(UTC).timestamp() - max(since.timestamp() - 86400, 86400)
    headers_only = reader.model_copy(
        update={"preview_window": max(window, 0), "limits": reader.limits.model_copy(update={"email_size": 0})}
    )
    changed = configuration.model_copy(update={"readers": configuration.readers | {name: headers_only}})
    result, imported = Forecast(), None
    async with opened_source(changed, name) as source:
        async for each in source.preview():
            advance(1)
            if imported is None:
                mailbox = configuration.mailbox(name)
                imported = await history.imported_uidls(ledger.database, name, mailbox, each.uidvalidity)
            if not each.rejected_by and each.email.arrived_at.date() >= since.date():
                result.imported_before += each.email.uidl in imported
                result.never_imported += each.email.uidl not in imported
    return result


async def reset_position(ledger: Ledger, name: str, to: Target, *, skip_imported: bool) -> Start:
    configuration = await _allowing(ledger, name, to)
    async with opened_source(configuration, name) as source:
        start = await source.starting_point("now" if to == "now" else "beginning")
        if isinstance(to, date):
            start = replace(start, start_date=to)
        # Before logging out, so that a running poller has no time to import mail above the new position.
        await readers.reset(ledger.database, name, configuration.mailbox(name), start, skip_imported=skip_imported)
    return start


async def _allowing(ledger: Ledger, name: str, to: Target) -> Configuration:
    configuration = await ledger.configuration()
    protocol: str = configuration.servers[configuration.reader(name).server].protocol
    if protocol == "amqp":
        raise ConfigError(
            f'reader "{name}": a queue gives each message only once, so a reset would bring none back. '
            "To import from the kept originals: mailferry emails replay ID..."
        )
    if protocol != "imap" and to != "zero":
        raise ConfigError(f'reader "{name}": only IMAP has a position. A {protocol} reader can be reset --to zero.')
    return configuration
