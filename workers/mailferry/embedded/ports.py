"""Chooses loopback ports."""

import secrets
import socket
from collections.abc import Collection

LOOPBACK = "127.0.0.1"

# Below the range Linux gives to outgoing connections, any of which could take a port between two runs.
_CANDIDATES = range(15_000, 32_000)


def free_port(preferred: int | None = None, avoid: Collection[int] = ()) -> int:
    port = preferred or secrets.choice(_CANDIDATES)
    while port in avoid or not _is_free(port):
        port = secrets.choice(_CANDIDATES)
    return port


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True
