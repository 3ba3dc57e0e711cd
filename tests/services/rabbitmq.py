"""Throwaway virtual hosts on a real RabbitMQ."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import httpx

from mailferry.embedded import rabbitmq
from mailferry.embedded.ports import LOOPBACK
from mailferry.embedded.server import USER


class RabbitMQ(rabbitmq.RabbitMQ):
    """The private broker with its HTTP API, which makes a virtual host far sooner than rabbitmqctl."""

    port_names = (*rabbitmq.RabbitMQ.port_names, "api")
    plugins = ("rabbitmq_management",)

    @property
    def api_url(self) -> str:
        return f"http://{USER}:{self.password}@{LOOPBACK}:{self.ports['api']}/api"

    def _configuration(self) -> dict[str, str]:
        api = {"management.tcp.ip": LOOPBACK, "management.tcp.port": str(self.ports["api"])}
        return super()._configuration() | api


@contextmanager
def fresh_vhost(server_url: str, api_url: str) -> Iterator[str]:
    name = f"test_{uuid.uuid4().hex}"
    server = urlsplit(server_url)
    everything = {"configure": ".*", "write": ".*", "read": ".*"}
    with httpx.Client(base_url=api_url, timeout=60, trust_env=False, headers={"Connection": "close"}) as api:
        api.put(f"/vhosts/{name}", json={}).raise_for_status()
        try:
            api.put(f"/permissions/{name}/{unquote(server.username)}", json=everything).raise_for_status()
            yield server._replace(path=f"/{name}").geturl()
        finally:
            api.delete(f"/vhosts/{name}").raise_for_status()
