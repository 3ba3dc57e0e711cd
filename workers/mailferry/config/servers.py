"""Where mail comes from."""

from typing import Annotated

from pydantic import Field

from mailferry.config.mail_servers import ImapServer

Server = Annotated[ImapServer, Field(discriminator="protocol")]
