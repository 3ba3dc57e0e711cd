"""What to log in with, for IMAP and POP3 alike."""

import base64
from dataclasses import dataclass, field

from mailferry.config.mail_servers import MailServer
from mailferry.errors import ConfigError, MailferryError, Outage


class LoginRefused(ConfigError):
    code = "login_refused"


@dataclass(frozen=True)
class Credential:
    username: str
    secret: str = field(repr=False)
    is_token: bool = False

    @property
    def xoauth2(self) -> bytes:
        """The SASL response, in base64."""
        return base64.b64encode(f"user={self.username}\1auth=Bearer {self.secret}\1\1".encode())


class Login:
    """Keep one for each account: it remembers the access token."""

    def __init__(self, name: str, server: MailServer) -> None:
        self._label = f'server "{name}"'
        self._server = server
        self._secret = ""

    async def credential(self) -> Credential:
        """Ask before each login."""
        self._secret = self._server.password.reveal()
        return Credential(self._server.username, self._secret)

    def refused(self, said: str) -> MailferryError:
        """The error to raise when the server answers a login with `said`."""
        said = said.replace(self._secret, "...") if self._secret else said
        if "[SYS/TEMP]" in said.upper():
            return Outage(f"{self._label}: cannot log in just now: {said}")
        return LoginRefused(f"{self._label}: the login was refused ({said}). Check username and password.")
