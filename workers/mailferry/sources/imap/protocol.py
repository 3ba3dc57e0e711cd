"""aioimaplib's protocol with its receive path replaced. The only module that imports aioimaplib.

As shipped, that path recurses once per line, alters the text, logs credentials and never notices a lost socket.
"""

import asyncio
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aioimaplib.aioimaplib import Command, IMAP4ClientProtocol
from msgspec import Struct

_LITERAL_SIZE = re.compile(rb"\{(\d{1,18})\}")
_DATA = re.compile(rb"\* (?!(?:OK|NO|BAD|BYE) )", re.IGNORECASE)  # a status response is free text, with no literals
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
        self._unread: list[bytes] = []
        self._unread_size = 0
        self._text = b""
        self._literals: list[bytes] = []
        self._literal_size = 0

    @property
    def has_unread_data(self) -> bool:
        return bool(self._unread_size or self._text or self._lines)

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
        self._unread.append(data)
        self._unread_size += len(data)
        if self._unread_size > self._literal_size and b"\n" in data:
            data = b"".join(self._unread)
            self._unread.clear()
            self._unread.append(rest := data[self._take_lines(data) :])
            self._unread_size = len(rest)
        elif self._unread_size > self._literal_size + _LONGEST_LINE:
            self.transport.abort()

    def _take_lines(self, data: bytes) -> int:
        """Takes each whole line, with the literal before it if one was announced. Returns where the last one ends."""
        start, text, size = 0, self._text, self._literal_size
        while (end := data.find(b"\n", start + size)) >= 0:
            if text:
                self._literals.append(data[start : start + size])
            line = data[start + size : end].removesuffix(b"\r")
            text += line
            start = end + 1
            if line[-1:] == b"}" and _DATA.match(text) and (found := _LITERAL_SIZE.fullmatch(line, line.rfind(b"{"))):
                size = int(found[1])
            else:
                self._response_received(text)
                text, size, self._literals = b"", 0, []
        self._text, self._literal_size = text, size
        return start

    def _response_received(self, text: bytes) -> None:
        if not self.greeting.done():
            self.greeting.set_result(text)
        elif text[:1] == b"*":
            (self.on_idle_line or self._lines.append)(Line(text[2:], self._literals))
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
