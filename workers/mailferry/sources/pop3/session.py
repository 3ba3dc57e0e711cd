"""One POP3 session (RFC 1939, 2449, 2595, 5034).

poplib is not used: it blocks, cannot pipeline, and fails on any line over 2,048 bytes.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import NamedTuple

from mailferry.config.mail_servers import Pop3Server
from mailferry.errors import ConfigError, Outage
from mailferry.sources.allowance import Throttled
from mailferry.sources.dialing import dialing, no_starttls
from mailferry.sources.login import Credential, Login

_LOCKED = re.compile(r"\[IN-USE\]|\block(?!ed out)|in use|busy", re.IGNORECASE)
_ACCOUNT_LOCKED = re.compile(r"\[AUTH\]|account", re.IGNORECASE)
_BACK_OFF = re.compile(r"Suggested Backoff Time: (\d+) milliseconds|\[LOGIN-DELAY\]", re.IGNORECASE)
_END = b"\n.\r\n"
_LONGEST_STATUS = 65_536
_HEAD = 262_144
# So few commands fit any socket buffer, which keeps both ends from blocking on a write (RFC 2449, section 6.6).
_PIPELINED = 250


class Broken(Outage):
    """The connection was lost, or went silent, in the middle of a command."""


class Locked(Outage):
    """Another session has the maildrop."""

    code = "maildrop_locked"


class Reply(NamedTuple):
    ok: bool
    text: str
    body: bytes = b""
    """Only its beginning, if `size` is over the limit asked for."""
    size: int = 0


class Session:
    def __init__(self, name: str, server: Pop3Server) -> None:
        self.capabilities: dict[str, list[str]] | None = None
        """None if the server does not know CAPA."""
        self._name = name
        self._label = f'server "{name}"'
        self._server = server
        self._buffer = bytearray()
        self._reader: asyncio.StreamReader
        self._writer: asyncio.StreamWriter | None = None

    async def open(self, login: Login, passed: Callable[[str], None]) -> None:
        credential = await login.credential()
        await self._connect(passed)
        reply = await self._authenticate(credential)
        if not reply.ok:
            if _LOCKED.search(reply.text) and ("[IN-USE]" in reply.text or not _ACCOUNT_LOCKED.search(reply.text)):
                raise Locked(f"{self._label}: another mail program has the mailbox locked.")
            raise login.refused(reply.text)
        passed(f"log in as {credential.username}")
        listed = await self.ask("CAPA", largest=_HEAD)
        if listed.ok:
            lines = map(str.split, listed.body.decode("latin-1").upper().splitlines())
            self.capabilities = {words[0]: words[1:] for words in lines if words}

    def close(self) -> None:
        """Without QUIT, so the server changes nothing."""
        if self._writer:
            self._writer.transport.abort()
            self._writer = None

    async def ask(self, command: str, *, largest: int | None = None) -> Reply:
        """`largest` says that a body follows a positive answer, and how much of it is worth keeping."""
        self._send([command])
        return await self._reply(largest)

    async def require(self, command: str, *, largest: int | None = None) -> Reply:
        if not (reply := await self.ask(command, largest=largest)).ok:
            raise Outage(f"{self._label}: {command} was refused: {reply.text[:200]}")
        return reply

    async def ask_each(self, commands: Sequence[str], *, largest: int | None = None) -> AsyncGenerator[Reply]:
        """Read it to the end, or close the session."""
        at_once = _PIPELINED if "PIPELINING" in (self.capabilities or ()) else 1
        for start in range(0, len(commands), at_once):
            self._send(group := commands[start : start + at_once])
            for _ in group:
                yield await self._reply(largest)

    async def _connect(self, passed: Callable[[str], None]) -> None:
        server = self._server
        host, port = server.address
        context = None if server.security == "none" else server.tls_context()
        async with dialing(self._name, server):
            self._reader, self._writer = await asyncio.open_connection(
                host, port, ssl=context if server.security == "tls" else None, limit=1 << 20
            )
            passed(f"connect to {host}:{port}")
            greeting = await self._status_line()
            if not greeting.startswith(("+OK", "-ERR")):
                raise ConfigError(f"{self._label}: {host}:{port} does not speak POP3. Check port and protocol.")
            if greeting.startswith("-ERR"):
                raise ConnectionError(greeting[:200])
            if context and server.security == "starttls":
                # Anything that follows the agreement was sent in plain text, perhaps by someone else.
                if not (await self.ask("STLS")).ok or self._buffer:
                    raise no_starttls(self._name, server)
                await self._writer.start_tls(context, server_hostname=host)
        if context:
            passed("verify the TLS certificate")

    async def _authenticate(self, credential: Credential) -> Reply:
        if credential.is_token:
            # Microsoft 365 takes the token only on a line of its own.
            if not (await self.ask("AUTH XOAUTH2")).ok:
                raise ConfigError(f"{self._label}: it does not take OAuth tokens. Use a password.")
            self._send([credential.xoauth2.decode()])
            if (line := await self._status_line()).partition(" ")[0] == "+":
                return await self.ask("")  # the challenge describes a failure, and the verdict follows an empty line
            return self._judged(line)
        if re.search(r"[\r\n\0]", credential.username + credential.secret):
            raise ConfigError(f"{self._label}: username or password holds a line break. Remove it.")
        reply = await self.ask(f"USER {credential.username}")
        return await self.ask(f"PASS {credential.secret}") if reply.ok else reply

    def _send(self, commands: Sequence[str]) -> None:
        if not self._writer or self._writer.is_closing():
            raise Broken(f"{self._label}: the connection was closed.")
        self._writer.write("".join(f"{command}\r\n" for command in commands).encode())

    async def _reply(self, largest: int | None) -> Reply:
        reply = self._judged(await self._status_line())
        return Reply(True, reply.text, *await self._body(largest)) if reply.ok and largest is not None else reply

    def _judged(self, line: str) -> Reply:
        status, _, text = line.partition(" ")
        if status[:1] == "+":
            return Reply(True, text)
        if status.upper() != "-ERR":  # it may be part of an email, so it is not quoted
            raise Broken(f"{self._label}: it answered out of turn.")
        if hint := _BACK_OFF.search(text):
            seconds = min(int(hint[1] or 60_000) / 1000, 3600)
            raise Throttled(f"{self._label}: the account is throttled for {seconds:.0f} s.", seconds)
        return Reply(False, text)

    async def _status_line(self) -> str:
        while (end := self._buffer.find(b"\n")) < 0:
            if len(self._buffer) > _LONGEST_STATUS:
                raise Broken(f"{self._label}: it answered out of turn.")
            await self._receive()
        line = self._buffer[:end].decode("latin-1").rstrip().replace("\0", "")
        del self._buffer[: end + 1]
        return line

    async def _body(self, largest: int) -> tuple[bytes, int]:
        buffer = self._buffer
        buffer[:0] = b"\n"  # so that the first line starts like any other
        searched = dropped = 0
        while (end := buffer.find(_END, searched)) < 0:
            if len(buffer) > 2 * largest + 2 * _HEAD:  # LIST may have understated it; dots at most double it
                dropped += len(buffer) - largest - 2 * _HEAD
                del buffer[largest + _HEAD : -_HEAD]
            searched = max(len(buffer) - len(_END), 0)
            await self._receive()
        body = bytes(memoryview(buffer)[: end + 1]).replace(b"\n..", b"\n.")[1:]
        del buffer[: end + len(_END)]
        size = len(body) + dropped
        return body if size <= largest else body[:_HEAD], size

    async def _receive(self) -> None:
        try:
            async with asyncio.timeout(self._server.read_timeout):
                chunk = await self._reader.read(1 << 20)
        except OSError as error:
            raise Broken(f"{self._label}: {error.strerror or 'no answer in time'}.") from None
        if not chunk:
            raise Broken(f"{self._label}: the connection was closed.")
        self._buffer += chunk
