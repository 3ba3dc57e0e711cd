"""IMAP and POP3 accounts."""

import re
import ssl
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from mailferry.config.oauth import OAuth, Provider
from mailferry.config.values import ConfigPath, Duration, Options, Secret, Size
from mailferry.errors import ConfigError


def _bare_host(host: str) -> str:
    if not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[\da-fA-F.]*(:[\da-fA-F.]*){2,}", host := host.strip()):
        raise ValueError('expected a name such as "mail.example.com". The port has a key of its own')
    return host


class MailServer(Options):
    """What IMAP and POP3 accounts have in common."""

    PORTS: ClassVar[tuple[int, int]]
    PROVIDERS: ClassVar[dict[str, dict[str, object]]]

    provider: Provider | None = None
    """Fills in `host`, and chooses how `oauth` works."""
    host: Annotated[str, AfterValidator(_bare_host)]
    """The server's name."""
    port: int | None = Field(None, gt=0, lt=65536)
    """By default, the standard port for the protocol and security."""
    security: Literal["tls", "starttls", "none"] = "tls"
    """Certificates are always verified, and `starttls` never falls back to plain text."""
    ca_file: ConfigPath | None = None
    """Certificates to trust instead of the system's."""
    username: str
    """The account, or the shared mailbox."""
    password: Secret | None = None
    """The account's password, unless it uses `oauth`."""
    oauth: OAuth | None = None
    """Log in with OAuth 2."""
    connect_timeout: Duration = Field(15, gt=0)
    """How long connecting may take."""
    read_timeout: Duration = Field(30, gt=0)
    """How long the server may stay silent in the middle of a command."""
    max_connections: int = Field(8, ge=2)
    """For the account, across all readers and workers. One is kept for acknowledgements."""
    daily_bytes: Size | None = None
    """Stop downloading until midnight UTC after this much. 2 GB for IMAP with `provider = "gmail"`."""

    @model_validator(mode="before")
    @classmethod
    def _from_provider(cls, given: Any) -> Any:
        return cls.PROVIDERS.get(str(given.get("provider")), {}) | given if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _one_way_to_log_in(self) -> Self:
        if self.provider == "microsoft365" and not self.oauth:
            raise ValueError("Microsoft 365 accepts no passwords. Give it an oauth table instead")
        if bool(self.password) == bool(self.oauth):
            raise ValueError("needs either password or oauth. Give one of them")
        if self.oauth:
            self.oauth.check(self.provider)
        return self

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or self.PORTS[self.security == "tls"]

    @property
    def account(self) -> str:
        """Identifies the mailbox, whatever the server is called here and however it is reached."""
        return f"{self.username}@{self.host}".lower()

    def tls_context(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise ConfigError(f"ca_file {self.ca_file} cannot be read as PEM certificates: {error}") from None


class ImapServer(MailServer):
    PORTS = (143, 993)
    PROVIDERS: ClassVar = {
        "microsoft365": {"host": "outlook.office365.com"},
        # Past 2,500 MB in a day, Gmail locks the account out for another.
        "gmail": {"host": "imap.gmail.com", "daily_bytes": "2GB"},
    }

    protocol: Literal["imap"]
    idle_renewal: Duration = Field(240, gt=0, le=29 * 60)
    """How often IDLE is begun again, which also finds out a connection that has gone deaf."""


class Pop3Server(MailServer):
    PORTS = (110, 995)
    PROVIDERS: ClassVar = {"microsoft365": {"host": "outlook.office365.com"}, "gmail": {"host": "pop.gmail.com"}}

    protocol: Literal["pop3"]
