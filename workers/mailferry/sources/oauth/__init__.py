"""Access tokens. `grants` and `endpoint` need the `oauth` extra, so they are imported only when one is wanted."""

import asyncio
import time
from dataclasses import dataclass, field

from mailferry.config.mail_servers import MailServer
from mailferry.errors import ConfigError, Outage

_MARGIN = 300


class ConsentRevoked(ConfigError):
    code = "consent_revoked"


class LoginRefused(ConfigError):
    code = "login_refused"


@dataclass
class Token:
    """Times are those of `time.monotonic`."""

    value: str = field(repr=False)
    renew_at: float
    expires_at: float
    grants_nothing: bool
    uses: int = 0


class Tokens:
    """One account's token, renewed five minutes before it expires, or half way through a short life."""

    def __init__(self, label: str, server: MailServer) -> None:
        assert server.oauth is not None
        try:
            from mailferry.sources.oauth.grants import Grants

            self._grants = Grants(label, server, server.oauth)
        except ImportError as error:
            raise ConfigError(
                f'{label}: oauth needs {error.name}, which is not installed. Run: pip install "mailferry[oauth]"'
            ) from None
        self._token: Token | None = None
        self._renewing = asyncio.Lock()

    async def current(self) -> Token:
        async with self._renewing:
            token, now = self._token, time.monotonic()
            if token is None or now >= token.renew_at:
                try:
                    value, life, grants_nothing = await asyncio.to_thread(self._grants.obtain)
                    token = Token(value, now + max(life - _MARGIN, life / 2), now + life, grants_nothing)
                except Outage:
                    # The margin is there for this: the old token serves while the endpoint is away.
                    now = time.monotonic()
                    if token is None or token.expires_at - now < 10:
                        raise
                    token.renew_at = (now + token.expires_at) / 2
                self._token = token
            token.uses += 1
            return token

    def forget(self) -> None:
        self._token = None
