"""aioimaplib's protocol with its receive path replaced. The only module that imports aioimaplib.

As shipped, that path recurses once per line, alters the text, logs credentials and never notices a lost socket.
"""

import asyncio
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aioimaplib.aioimaplib import Command, IMAP4ClientProtocol
from msgspec import Struct

_LITERAL_SIZE = re.compile(rb"\{(\d+)\}")
_DATA = re.compile(rb"\* (?!(?:OK|NO|BAD|BYE) )", re.IGNORECASE)  # a status response is free text, with no literals
_FETCH = re.compile(rb"\* (\d++ FETCH [^{\r\n]*+(?:\{(\d{1,9})\})?)\r\n")
_REST_OF_FETCH = re.compile(rb"(.*\))\r\n")
_LONGEST_LINE = 100_000_000  # a SEARCH reply for ten million emails


class Line(Struct, gc=False):
    """An untagged response. Each literal's `{size}` stays in the text, and its bytes are in `literals`."""

    text: bytes
    literals: Sequence[bytes]


class Reply(NamedTuple):
    status: str
    text: str
    lines: list[Line]


class ImapProtocol(IMAP4ClientProtocol):  # type: ignore[misc]
    """Runs one command at a time. After any error or cancellation it must be discarded."""

    transport: asyncio.Transport

    def __init__(self, read_timeout: float) -> None:
        super().__init__(asyncio.get_running_loop())
        self.greeting: asyncio.Future[bytes] = self.loop.create_future()
        self.on_idle_line: Callable[[Line], None] | None = None
        self.lost = False
        self._read_timeout = read_timeout
        self._heard_at = 0.0
        self._command: Command | None = None
        self._lines: list[Line] = []
        self._continuations: list[bytes] = []
        # The response being put together.
        self._unread = bytearray()
        self._text = b""
        self._literals: list[bytes] = []
        self._literal_pieces: list[bytes] = []
        self._literal_left = 0

    @property
    def has_unread_data(self) -> bool:
        return bool(self._unread or self._text or self._lines)

    @property
    def farewell(self) -> str:
        """Why the server hung up during the last command, if it said."""
        said = (line.text[4:] for line in reversed(self._lines) if line.text[:4].upper() == b"BYE ")
        return next(said, b"").decode("ascii", "replace")

    async def run(self, name: str, *arguments: str, continuations: Sequence[bytes] = (), silence: float = 0) -> Reply:
        """`continuations` answer the server's `+` requests in turn. `silence` lengthens the read time-out."""
        if self.lost:
            raise ConnectionResetError("the server closed the connection")
        self._command = command = Command(name, self.new_tag(), *arguments, loop=self.loop)
        self._continuations, self._lines = list(continuations), []
        self.send(str(command))
        self._heard_at = self.loop.time()
        while self._command is command:
            try:
                async with asyncio.timeout_at(self._heard_at + self._read_timeout + silence):
                    await command.wait()
            except TimeoutError:
                await asyncio.sleep(0.01)  # the silence may have been ours: let waiting data in first
                if self.loop.time() >= self._heard_at + self._read_timeout + silence:
                    raise
        status, (text,) = command.response
        if status == "LOST":
            raise ConnectionResetError("the server closed the connection")
        lines, self._lines = self._lines, []
        return Reply(status, text.decode("ascii", "replace"), lines)

    def send(self, line: str) -> None:
        self.transport.write(line.encode("ascii") + b"\r\n")

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost = True
        if not self.greeting.done():
            self.greeting.set_result(b"")
        self._finish("LOST", b"")

    def data_received(self, data: bytes) -> None:
        self._heard_at = self.loop.time()
        if self._unread:
            self._unread += data
            if b"\n" not in data:
                if len(self._unread) > _LONGEST_LINE:
                    self.transport.abort()
                return
            data = bytes(self._unread)
            self._unread.clear()
        start, end = 0, len(data)
        while start < end:
            if self._literal_left:
                piece = data[start : start + self._literal_left]
                start += len(piece)
                self._literal_left -= len(piece)
                self._literal_pieces.append(piece)
                if not self._literal_left:
                    self._literals.append(b"".join(self._literal_pieces))
                    self._literal_pieces = []
            elif not self._text and (after := self._take_whole_fetches(data, start)) > start:
                start = after
            elif (line_end := data.find(b"\n", start)) < 0:
                self._unread += data[start:]
                return
            else:
                self._line_received(data[start:line_end].removesuffix(b"\r"))
                start = line_end + 1

    def _take_whole_fetches(self, data: bytes, start: int) -> int:
        """Nearly all of a backlog is FETCH responses with one literal or none. Returns where they end."""
        while fetch := _FETCH.match(data, start):
            text, size = fetch.groups()
            start_of_literal = fetch.end()
            if not size:
                line, start = Line(text, []), start_of_literal
            elif rest := _REST_OF_FETCH.match(data, end_of_literal := start_of_literal + int(size)):
                line, start = Line(text + rest[1], [data[start_of_literal:end_of_literal]]), rest.end()
            else:
                break
            (self.on_idle_line or self._lines.append)(line)
        return start

    def _line_received(self, line: bytes) -> None:
        text = self._text + line
        if line.endswith(b"}") and _DATA.match(text) and (size := _LITERAL_SIZE.fullmatch(line, line.rfind(b"{"))):
            self._text, self._literal_left = text, int(size[1])
            if not self._literal_left:
                self._literals.append(b"")
            return
        literals, self._text, self._literals = self._literals, b"", []
        if not self.greeting.done():
            self.greeting.set_result(text)
        elif text[:1] == b"*":
            (self.on_idle_line or self._lines.append)(Line(text[2:], literals))
        elif text[:1] == b"+":
            self._continuation(text)
        elif self._command and text.startswith(f"{self._command.tag} ".encode()):
            _, status, explanation = (*text.split(b" ", 2), b"")[:3]
            self._finish(status.decode("ascii", "replace").upper(), explanation)

    def _continuation(self, line: bytes) -> None:
        if self._continuations:
            self.transport.write(self._continuations.pop(0) + b"\r\n")
        elif self.on_idle_line:
            self.on_idle_line(Line(line, ()))

    def _finish(self, status: str, text: bytes) -> None:
        if command := self._command:
            self._command = None
            command.close(text, status)
