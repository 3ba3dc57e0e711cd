"""Which Postgres servers must prove who they are."""

import os
import ssl
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

_THIS_MACHINE = ("", "localhost", "127.0.0.1", "::1")


def verified(url: str, ca_file: Path | None = None) -> str:
    """Postgres's default accepts any certificate, or none. Here another machine is verified unless the URL opts out."""
    try:
        parts = urlsplit(url)
        hosts = [urlsplit(f"//{each}").hostname for each in parts.netloc.rpartition("@")[2].split(",")]
    except ValueError:
        return url  # asyncpg refuses it too
    query = dict(parse_qsl(parts.query))
    named = [host or query.get("host") or os.environ.get("PGHOST", "") for host in hosts]
    if ca_file:
        query["sslrootcert"] = str(ca_file)
    if "sslrootcert" in query or not all(h in _THIS_MACHINE or h.lower().startswith(("/", "%2f")) for h in named):
        query.setdefault("sslmode", os.environ.get("PGSSLMODE", "verify-full"))
    if query.get("sslmode") == "require":
        query["sslmode"] = "verify-full"
    if query.get("sslmode", "").startswith("verify") and "sslrootcert" not in query:
        import certifi

        query["sslrootcert"] = (
            os.environ.get("PGSSLROOTCERT") or ssl.get_default_verify_paths().cafile or certifi.where()
        )
    return url if query == dict(parse_qsl(parts.query)) else f"{url.partition('?')[0]}?{urlencode(query)}"


def tls_fault(error: Exception) -> str | None:
    """The error with its fix, if it is about TLS."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted: {error.verify_message.rstrip('.')}. Use the host name that it was made "
            "for. If its authority is private, end the URL with ?sslrootcert=FILE, or set a writer's ca_file."
        )
    if "rejected SSL upgrade" in str(error):
        return "it offers no TLS. If its network is private, end the URL with ?sslmode=disable."
    return None
