"""What to log in with, for IMAP and POP3 alike."""

import base64
import math
import re
from dataclasses import dataclass, field

from mailferry.config.mail_servers import MailServer
from mailferry.errors import MailferryError, Outage
from mailferry.sources.oauth import ConsentRevoked, LoginRefused, Token, Tokens

__all__ = ["ConsentRevoked", "Credential", "Login", "LoginRefused"]

# Response codes of RFC 5530, 2449 and 3206, then the words of servers that use none.
_FINAL = re.compile(r"\[(AUTHENTICATIONFAILED|AUTHORIZATIONFAILED|EXPIRED|AUTH|SYS/PERM)\]", re.IGNORECASE)
_TEMPORARY = re.compile(
    r"\[(LIMIT|IN-?USE|SERVERBUG|LOGIN-DELAY|SYS/TEMP)\]|unavailable|too many|again later|temporar", re.IGNORECASE
)


@dataclass(frozen=True)
class Credential:
    username: str
    secret: str = field(repr=False)
    is_token: bool = False
    renew_at: float = math.inf
    """When, by `time.monotonic`, to replace a connection made with it: providers hang up once a token expires."""

    @property
    def xoauth2(self) -> bytes:
        """The SASL response, in base64."""
        return base64.b64encode(f"user={self.username}\1auth=Bearer {self.secret}\1\1".encode())

    @property
    def plain(self) -> bytes:
        """The response for SASL PLAIN (RFC 4616), in base64."""
        return base64.b64encode(f"\0{self.username}\0{self.secret}".encode())

    def hidden_in(self, text: str) -> str:
        """For servers that repeat a command they did not like."""
        escaped = self.secret.replace("\\", "\\\\").replace('"', '\\"')
        as_heard = self.secret.encode().decode("ascii", "replace")
        for spelling in filter(None, (self.xoauth2.decode(), self.plain.decode(), escaped, self.secret, as_heard)):
            text = text.replace(spelling, "...")
        return text


class Login:
    """Keep one for each account: it remembers the access token."""

    def __init__(self, name: str, server: MailServer) -> None:
        self._label = f'server "{name}"'
        self._server = server
        self._tokens: Tokens | None = None
        self._token: Token | None = None
        self._given: list[Credential] = []

    async def credential(self) -> Credential:
        """Ask before each login."""
        server = self._server
        if server.password:
            credential = Credential(server.username, server.password.reveal())
        else:
            self._tokens = self._tokens or Tokens(self._label, server)
            self._token = token = await self._tokens.current()
            credential = Credential(server.username, token.value, True, token.renew_at)
        if credential not in self._given:
            self._given = [credential, *self._given[:1]]  # a login with the one before may still be under way
        return credential

    def refused(self, said: str) -> MailferryError:
        """The error to raise when the server answers a login with `said`."""
        for credential in self._given:
            said = credential.hidden_in(said)
        said = said[:200].rstrip(".")
        if _TEMPORARY.search(said) and not _FINAL.search(said):
            return Outage(f"{self._label}: cannot log in just now: {said}.")
        if not (self._tokens and self._token):
            return LoginRefused(f"{self._label}: the login was refused ({said}). Check username and password.")
        self._tokens.forget()
        if self._token.uses > 1:  # it may have been withdrawn early, so only a new one can tell
            return Outage(f"{self._label}: the access token is no longer accepted ({said}). Asking for another.")
        if self._token.grants_nothing:
            return ConsentRevoked(
                f"{self._label}: the login was refused, and the token carries no permission: consent was revoked or "
                "never given. Have an administrator consent to IMAP.AccessAsApp or POP.AccessAsApp."
            )
        return LoginRefused(
            f"{self._label}: a new access token was refused ({said}). "
            f"Check oauth.scope, and that the application may open the mailbox of {self._server.username}."
        )
