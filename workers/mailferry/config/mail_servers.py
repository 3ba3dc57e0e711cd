"""IMAP and POP3 accounts."""

import ssl
from typing import ClassVar, Literal

from pydantic import Field

from mailferry.config.values import ConfigPath, Duration, Options, Secret, Size
from mailferry.errors import ConfigError


class MailServer(Options):
    """What IMAP and POP3 accounts have in common."""

    PORTS: ClassVar[tuple[int, int]]

    host: str = Field(min_length=1)
    """The server's name."""
    port: int | None = Field(None, gt=0, lt=65536)
    """By default, the standard port for the protocol and security."""
    security: Literal["tls", "starttls", "none"] = "tls"
    """Certificates are always verified, and `starttls` never falls back to plain text."""
    ca_file: ConfigPath | None = None
    """Certificates to trust instead of the system's."""
    username: str
    """The account, or the shared mailbox."""
    password: Secret
    """The account's password."""
    connect_timeout: Duration = Field(15, gt=0)
    """How long connecting may take."""
    read_timeout: Duration = Field(30, gt=0)
    """How long the server may stay silent in the middle of a command."""
    max_connections: int = Field(8, ge=2)
    """For the account, across all readers and workers. One is kept for acknowledgements."""
    daily_bytes: Size | None = None
    """Stop downloading until midnight UTC after this much."""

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

    protocol: Literal["imap"]


class Pop3Server(MailServer):
    PORTS = (110, 995)

    protocol: Literal["pop3"]
