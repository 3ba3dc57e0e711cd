"""The connections that a process's writers share, and whom they trust."""

import ssl
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Protocol, cast

from mailferry.errors import ConfigError
from mailferry.store.database import Database


class Closable(Protocol):
    async def close(self) -> None: ...


class Clients:
    def __init__(self, ledger: Database, amqp_url: str) -> None:
        self.ledger = ledger
        self.amqp_url = amqp_url
        self._open: dict[Hashable, Any] = {}

    def shared[Client: Closable](self, key: Hashable, make: Callable[[], Client]) -> Client:
        if key not in self._open:
            self._open[key] = make()
        return cast(Client, self._open[key])

    async def close(self) -> None:
        while self._open:
            await self._open.popitem()[1].close()


def verifying_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ConfigError(f"cannot use ca_file {ca_file}: {error.strerror}. Name a readable PEM file.") from None
