"""Reaching a Postgres writer's own database."""

import os
import ssl
from urllib.parse import parse_qsl, urlencode, urlsplit

from mailferry.config.writers import PostgresOptions
from mailferry.errors import ConfigError, MailferryError, Outage
from mailferry.store.database import Database
from mailferry.writers.clients import Clients, verifying_context

_THIS_MACHINE = ("", "localhost", "127.0.0.1", "::1")


def database_for(options: PostgresOptions, clients: Clients) -> Database:
    if options.url is None or (url := options.url.reveal()) == clients.ledger.url:
        return clients.ledger
    return clients.shared(
        ("postgres", url, options.ca_file), lambda: Database(verified(url, options), "the target database")
    )


def verified(url: str, options: PostgresOptions) -> str:
    """Postgres's default accepts any certificate, or none. Here another machine is verified unless the URL opts out."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ConfigError("its url is not like postgresql://user:password@host/name.") from None
    query = dict(parse_qsl(parts.query))
    host = parts.hostname or query.get("host") or os.environ.get("PGHOST", "")
    if options.ca_file:
        verifying_context(options.ca_file)
        query["sslrootcert"] = str(options.ca_file)
    if options.ca_file or not (host in _THIS_MACHINE or host.lower().startswith(("/", "%2f"))):
        query.setdefault("sslmode", os.environ.get("PGSSLMODE", "verify-full"))
    if query.get("sslmode") == "require":
        query["sslmode"] = "verify-full"
    if query.get("sslmode", "").startswith("verify") and "sslrootcert" not in query:
        import certifi

        query["sslrootcert"] = (
            os.environ.get("PGSSLROOTCERT") or ssl.get_default_verify_paths().cafile or certifi.where()
        )
    return f"{url.partition('?')[0]}?{urlencode(query)}" if query else url


def tls_outage(error: MailferryError) -> Outage | None:
    """The error with its fix, if it is about TLS."""
    if isinstance(cause := error.__context__, ssl.SSLCertVerificationError):
        return Outage(
            f"the database's certificate is not trusted: {cause.verify_message.rstrip('.')}. "
            "Use the host name that it was made for, and set ca_file if its authority is private."
        )
    if "rejected SSL upgrade" in str(error):
        return Outage("the database offers no TLS. If its network is private, end url with ?sslmode=disable.")
    return None
