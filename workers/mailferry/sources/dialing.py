"""Reaching a mail server: the time limit, and what each way of failing means."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mailferry.config.mail_servers import MailServer
from mailferry.errors import ConfigError, Outage


@asynccontextmanager
async def dialing(name: str, server: MailServer) -> AsyncIterator[None]:
    """Wrap the connect, the greeting and any TLS handshake in this. Raise an OSError for a wrong greeting."""
    host, port = server.address
    try:
        async with asyncio.timeout(server.connect_timeout):
            yield
    except ssl.SSLCertVerificationError as error:
        raise ConfigError(
            f'server "{name}": the certificate of {host} is not trusted: {error.verify_message.rstrip(".")}. '
            "Check host, or set ca_file if it has a private authority."
        ) from None
    except OSError as error:
        if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER" and server.security == "tls":
            raise ConfigError(
                f'server "{name}": {host}:{port} does not speak TLS. Check port, or try security = "starttls".'
            ) from None
        silent = "no answer in time" if isinstance(error, TimeoutError) else "the connection was closed"
        cause = error.strerror or str(error) or silent
        raise Outage(f'server "{name}": cannot reach {host}:{port}: {cause}. Check host, port and security.') from None


def no_starttls(name: str, server: MailServer) -> ConfigError:
    """For a server that refuses to upgrade, or sends anything between agreeing and the handshake."""
    host, port = server.address
    return ConfigError(f'server "{name}": {host}:{port} does not offer STARTTLS. Try security = "tls".')
