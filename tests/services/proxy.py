"""A loopback TCP proxy that fails on request."""

import queue
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

from mailferry.embedded.ports import LOOPBACK, free_port


class Proxy:
    """Listens on `.port` from construction until `close()`, and forwards to a loopback port.

    `round_trip` seconds are added to every exchange without limiting throughput, and may be changed at any time.
    """

    host = LOOPBACK

    def __init__(self, target_port: int, *, round_trip: float = 0) -> None:
        self.target_port = target_port
        self.round_trip = round_trip
        self.port = free_port()
        self.connections = 0
        self.bytes_to_client = 0
        self.bytes_to_server = 0
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._flowing = threading.Event()
        self._listener: socket.socket | None = None
        self.restore()

    @classmethod
    def before(cls, url: str, *, round_trip: float = 0) -> Self:
        return cls(urlsplit(url).port, round_trip=round_trip)

    def route(self, url: str) -> str:
        """The same URL, through this proxy."""
        parts = urlsplit(url)
        credentials, at, _ = parts.netloc.rpartition("@")
        return parts._replace(netloc=f"{credentials}{at}{self.host}:{self.port}").geturl()

    def cut(self) -> None:
        """Drop the open connections. New ones are still accepted."""
        with self._lock:
            for connection in self._sockets:
                _drop(connection)

    def refuse(self) -> None:
        """Drop the open connections and refuse new ones, like a server that is down."""
        if listener := self._listener:
            self._listener = None
            listener.shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
            listener.close()
        self.cut()

    def black_hole(self) -> None:
        """Keep connections open and deliver nothing, not even a close, until `restore()`."""
        self._flowing.clear()

    def black_hole_from(self, opening: bytes) -> None:
        """Become a black hole when the client sends something that begins so."""
        self._last_words = opening

    def restore(self) -> None:
        self._last_words: bytes | None = None
        self._flowing.set()
        if self._listener is None:
            self._listener = socket.create_server((self.host, self.port))
            self._acceptor = _in_background(self._accept, self._listener)

    def close(self) -> None:
        self.refuse()
        self._flowing.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                with self._lock:
                    self.connections += 1
                    self._sockets.add(client)
                _in_background(self._serve, client)

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket() as server:
            with suppress(OSError):
                server.connect((self.host, self.target_port))
                with self._lock:
                    self._sockets.add(server)
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                upstream = _in_background(self._carry, client, server, "bytes_to_server")
                self._carry(server, client, "bytes_to_client")
                upstream.join()
            with self._lock:
                self._sockets -= {client, server}

    def _carry(self, source: socket.socket, sink: socket.socket, counter: str) -> None:
        # Reading carries on while earlier chunks wait out their delay, as on a long wire.
        wire: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        deliverer = _in_background(self._deliver, wire, source, sink)
        with suppress(OSError):
            while chunk := source.recv(1 << 18):
                with self._lock:
                    setattr(self, counter, getattr(self, counter) + len(chunk))
                if counter == "bytes_to_server" and self._last_words and chunk.startswith(self._last_words):
                    self.black_hole()
                wire.put((time.monotonic() + self.round_trip / 2, chunk))
        wire.put((0, b""))
        deliverer.join()

    def _deliver(self, wire: queue.SimpleQueue, source: socket.socket, sink: socket.socket) -> None:
        try:
            while True:
                due, chunk = wire.get()
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                self._flowing.wait()
                if not chunk:
                    sink.shutdown(socket.SHUT_WR)
                    return
                sink.sendall(chunk)
        except OSError:
            _drop(source)


def _drop(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.shutdown(socket.SHUT_RDWR)


def _in_background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
