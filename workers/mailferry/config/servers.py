"""Where mail comes from."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from mailferry.config.mail_servers import ImapServer, Pop3Server
from mailferry.config.values import ConfigPath, Duration, Options, Secret

_AMQP_PORTS = (5672, 5671)


class AmqpServer(Options):
    """A queue that another system fills with emails."""

    protocol: Literal["amqp"]
    host: str = Field(min_length=1)
    """The broker's name."""
    port: int | None = Field(None, gt=0, lt=65536)
    """By default 5671, or 5672 without TLS."""
    security: Literal["tls", "none"] = "tls"
    """Certificates are always verified."""
    ca_file: ConfigPath | None = None
    """Certificates to trust instead of the system's."""
    username: str
    """A user who may read the queue, and for replies write to the default exchange."""
    password: Secret
    """The user's password."""
    vhost: str = Field("/", min_length=1)
    """The virtual host."""
    queue: str = Field(min_length=1, max_length=255)
    """The queue to consume. It must exist."""
    connect_timeout: Duration = Field(15, gt=0)
    """How long connecting may take."""
    read_timeout: Duration = Field(30, gt=0)
    """How long the broker may take to answer a request."""
    preview_any_queue: bool = False
    """Let `preview` look into a queue that may count each look towards a delivery limit, as quorum queues do."""

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or _AMQP_PORTS[self.security == "tls"]

    @property
    def account(self) -> str:
        """Identifies the queue, whoever logs in and with or without TLS."""
        port = "" if self.address[1] in _AMQP_PORTS else f":{self.port}"
        return f"{self.host.lower()}{port}/{self.vhost.strip('/')}/{self.queue}"


class FilesServer(Options):
    """Mail on a disk."""

    protocol: Literal["files"]
    path: ConfigPath
    """A folder of `.eml` files, an mbox, or with `delimiter` a flat file of emails."""
    delimiter: str | None = Field(None, max_length=200)
    """What stands between the emails of a flat file."""
    settle_time: Duration = 1
    """How long a file must have been left alone before it counts as written."""

    @field_validator("delimiter")
    @classmethod
    def _more_than_a_line_end(cls, delimiter: str | None) -> str | None:
        if delimiter is not None and not (delimiter := delimiter.strip(" \t\r\n")):
            raise ValueError("every email holds blank lines, so they cannot be what parts two. Use visible text")
        return delimiter

    @property
    def account(self) -> str:
        """Only the path's last name, so that mounting the same mail elsewhere does not import it again."""
        return self.path.name


Server = Annotated[ImapServer | Pop3Server | AmqpServer | FilesServer, Field(discriminator="protocol")]
