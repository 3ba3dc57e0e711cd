"""Serves /livez, /readyz and /metrics from threads, so that a worker whose event loop is stuck can still say so."""

import http.client
import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from mailferry.errors import ConfigError
from mailferry.telemetry.settings import Address, TelemetrySettings

log = logging.getLogger(__name__)

_WORKER_TIMEOUT = 2

Answer = tuple[int, str]
Pages = Mapping[str, Callable[[], Answer]]


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    paths: Sequence[str]


def public_listeners(settings: TelemetrySettings) -> list[Listener]:
    """Health and metrics may share an address."""
    paths: dict[Address, list[str]] = {}
    if settings.health_address:
        paths[settings.health_address] = ["/livez", "/readyz"]
    if settings.metrics_address:
        paths.setdefault(settings.metrics_address, []).append("/metrics")
    return [Listener(_listen(address, served), served) for address, served in paths.items()]


def inner_listener(public: Sequence[Listener]) -> Listener:
    """Where one of `run`'s workers answers. Made before the fork, so that its replacement has the same port."""
    return Listener(socket.create_server(("127.0.0.1", 0)), [path for each in public for path in each.paths])


def _listen(address: Address, paths: Sequence[str]) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        prefix = "MAILFERRY_HEALTH" if "/livez" in paths else "OTEL_EXPORTER_PROMETHEUS"
        raise ConfigError(
            f"cannot listen on {address.host}, port {address.port}: {(error.strerror or '').partition(' (')[0]}. "
            f"Change {prefix}_PORT or {prefix}_HOST; each command on a machine needs a port of its own."
        ) from None


def serve(listeners: Sequence[Listener], pages: Pages) -> None:
    """Until the process ends."""
    for listener in listeners:
        server = _Server(listener.socket, {path: pages[path] for path in listener.paths})
        threading.Thread(target=server.serve_forever, args=(3600,), name="endpoints", daemon=True).start()


def worker_pages(not_live: Callable[[], list[str]], not_ready: Callable[[], list[str]]) -> Pages:
    def metrics() -> Answer:
        from mailferry.telemetry.prometheus import own_page

        return HTTPStatus.OK, own_page()

    return {"/livez": lambda: _verdict(not_live()), "/readyz": lambda: _verdict(not_ready()), "/metrics": metrics}


def gathered_pages(workers: Mapping[str, Listener]) -> Pages:
    """The same pages for several workers as one."""

    def answers(path: str) -> Iterator[tuple[str, Answer]]:
        with ThreadPoolExecutor(len(workers)) as threads:
            return zip(workers, threads.map(partial(_ask, path), workers.values()), strict=True)

    def health(path: str) -> Answer:
        unwell = ((role, text) for role, (status, text) in answers(path) if status != HTTPStatus.OK)
        return _verdict([f"{role}: {fault}" for role, text in unwell for fault in text.splitlines()])

    def metrics() -> Answer:
        from mailferry.telemetry.prometheus import merged

        return HTTPStatus.OK, merged(text for _, (status, text) in answers("/metrics") if status == HTTPStatus.OK)

    return {"/livez": partial(health, "/livez"), "/readyz": partial(health, "/readyz"), "/metrics": metrics}


def _ask(path: str, worker: Listener) -> Answer:
    host, port = worker.socket.getsockname()
    connection = http.client.HTTPConnection(host, port, timeout=_WORKER_TIMEOUT)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    except OSError, http.client.HTTPException:
        return _verdict(["it does not answer"])
    finally:
        connection.close()


def _verdict(faults: list[str]) -> Answer:
    return HTTPStatus.SERVICE_UNAVAILABLE if faults else HTTPStatus.OK, "\n".join(faults or ["ok"]) + "\n"


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listening: socket.socket, pages: Pages) -> None:
        socketserver.BaseServer.__init__(self, listening.getsockname(), _Handler)
        self.socket = listening
        self.pages = pages

    def handle_error(self, *_: object, **__: object) -> None:
        if not isinstance(sys.exception(), OSError):  # a caller that hung up is no fault of ours
            log.exception("a health or metrics request failed")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        pages = self.server.pages
        page = pages.get(self.path.partition("?")[0])
        status, text = page() if page else (HTTPStatus.NOT_FOUND, f"This port serves {', '.join(pages)}.\n")
        body = text.encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: object, **__: object) -> None:
        """Probes would drown the log."""
