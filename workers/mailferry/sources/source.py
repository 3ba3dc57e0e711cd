"""What the stages and commands ask of every protocol."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from mailferry.config.readers import OnFailure, OnSuccess, Reader
from mailferry.errors import ConfigError
from mailferry.sources.intake import Intake
from mailferry.store.arrivals import Arrival
from mailferry.store.readers import Start

Action = OnSuccess | OnFailure


@dataclass(frozen=True)
class Previewed:
    email: Arrival
    read: bool | None
    """None where the protocol has no such flag."""
    rejected_by: str | None
    """The setting that rejects the email."""
    content: bytes | None
    """None if it is rejected, too large, or not to be had."""
    uidvalidity: int | None = None


class Source(Protocol):
    """One reader's view of its server. Methods raise Outage or ConfigError."""

    async def starting_point(self, start: Literal["now", "beginning"] | None = None) -> Start:
        """Where a first run begins: by the reader's own settings, unless `start` is given."""

    async def poll(self, intake: Intake) -> None:
        """Hands `intake` all the new mail that is visible now."""

    async def watch(self, wake: Callable[[], None]) -> None:
        """Calls `wake` whenever there may be new mail. Returns if the server has no way of saying so."""

    async def apply(self, action: Action, uidvalidity: int | None, uidls: Sequence[str]) -> bool:
        """Idempotent; a vanished email counts as done. False, with nothing touched, if the numbering has changed."""

    def preview(self) -> AsyncIterator[Previewed]:
        """The mail of the preview window, whatever the position. Changes nothing."""

    def listing(self) -> AsyncIterator[Previewed]:
        """All the mail, whatever its age, judged by its headers alone and without content. Changes nothing."""

    async def check(self, passed: Callable[[str], None]) -> None:
        """Tries each step of reaching the mail, reporting those that pass. Changes nothing."""


def from_the_beginning(reader: Reader, start: Literal["now", "beginning"] | None) -> Start:
    """The starting point where there is no position, and only the ledger's rows say what has been taken."""
    if start == "now":
        raise ConfigError(
            f'server "{reader.server}" is not IMAP, so it has no position to move to now. '
            "To pass over old mail, give the reader a `since` date."
        )
    return Start()
