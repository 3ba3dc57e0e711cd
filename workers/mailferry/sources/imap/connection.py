"""One logged-in IMAP connection. Whatever goes wrong with it comes out as an Outage or a ConfigError."""

import asyncio
import re
import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mailferry.config.mail_servers import ImapServer
from mailferry.errors import ConfigError, Outage
from mailferry.sources.allowance import Throttled
from mailferry.sources.imap.protocol import ImapProtocol, Line, Reply
from mailferry.sources.imap.syntax import fetched, quoted, uid_sets

_BACK_OFF = re.compile(r"Suggested Backoff Time: (\d+) milliseconds|\[THROTTLED\]", re.IGNORECASE)
_TEMPORARY = re.compile(r"\[(UNAVAILABLE|LIMIT|INUSE|SERVERBUG)\]|too many|try again|temporar", re.IGNORECASE)
_NEWS = re.compile(rb"\+|\d+ EXISTS", re.IGNORECASE)
_IDLE_RENEWAL = 240


class Broken(Outage):
    """The connection was lost, or went silent, in the middle of a command."""


class Refused(Outage):
    """The server answered NO or BAD."""


class LoginRefused(ConfigError):
    code = "login_refused"


@dataclass(frozen=True)
class Selected:
    folder: str
    writable: bool
    uidvalidity: int
    highest_uid: int
    """No email visible to this session has a higher one."""
    emails: int


class ImapConnection:
    def __init__(self, name: str, server: ImapServer) -> None:
        self._label = f'server "{name}"'
        self._server = server
        self._protocol = ImapProtocol(server.read_timeout)
        self.capabilities: set[str] = set()
        self.selected: Selected | None = None

    @property
    def usable(self) -> bool:
        return not self._protocol.lost

    def close(self) -> None:
        if self.usable and (transport := self._protocol.transport):
            with suppress(OSError, RuntimeError):
                self._protocol.send(f"{self._protocol.new_tag()} LOGOUT")
            transport.abort()
        self._protocol.lost = True

    async def open(self, passed: Callable[[str], None] = lambda _step: None) -> None:
        server = self._server
        host, port = server.address
        try:
            async with asyncio.timeout(server.connect_timeout):
                await self._connect(host, port, passed)
        except ssl.SSLCertVerificationError as error:
            raise ConfigError(
                f"{self._label}: the certificate of {host} is not trusted: {error.verify_message.rstrip('.')}. "
                "Check host, or set ca_file if it has a private authority."
            ) from None
        except OSError as error:
            cause = error.strerror or str(error) or "no answer in time"
            raise Outage(
                f"{self._label}: cannot reach {host}:{port}: {cause}. Check host, port and security."
            ) from None
        await self._log_in()
        passed(f"log in as {server.username}")

    async def _connect(self, host: str, port: int, passed: Callable[[str], None]) -> None:
        loop, protocol, security = asyncio.get_running_loop(), self._protocol, self._server.security
        context = None if security == "none" else self._server.tls_context()
        await loop.create_connection(lambda: protocol, host, port, ssl=context if security == "tls" else None)
        passed(f"connect to {host}:{port}")
        if not (await protocol.greeting).upper().startswith(b"* OK"):
            raise ConnectionRefusedError("it did not greet us as an IMAP server that is ready for a login")
        if context and security == "starttls":
            # Anything sent ahead of the handshake could be an attacker's.
            if (await self.attempt("STARTTLS")).status != "OK" or protocol.has_unread_data:
                raise ConfigError(f'{self._label}: {host}:{port} does not offer STARTTLS. Try security = "tls".')
            secured = await loop.start_tls(protocol.transport, protocol, context, server_hostname=host)
            assert secured is not None
            protocol.transport = secured
        if context:
            passed("verify the TLS certificate")

    async def _log_in(self) -> None:
        password = self._server.password.reveal()
        reply = await self.attempt("LOGIN", strings=[self._server.username, password])
        if reply.status != "OK":
            said = reply.text.replace(password, "...") if password else reply.text
            if _TEMPORARY.search(reply.text):
                raise Outage(f"{self._label}: cannot log in just now: {said}")
            raise LoginRefused(f"{self._label}: the login was refused ({said}). Check username and password.")
        # Capabilities change with the login, and most servers save us from asking.
        if not (listed := re.search(r"\[CAPABILITY ([^\]]*)", reply.text)):
            lines = (await self.run("CAPABILITY")).lines
            listed = re.search(r"CAPABILITY (.*)", b"\n".join(line.text for line in lines).decode("ascii", "replace"))
        self.capabilities = set(listed[1].upper().split()) if listed else set()

    async def attempt(
        self, name: str, *arguments: str, strings: Sequence[str] = (), answers: Sequence[bytes] = (), silence: float = 0
    ) -> Reply:
        """Returns NO and BAD too. `strings` are further arguments, of any text; `answers` go to `+` requests."""
        pieces = [" ".join(arguments).encode()]
        for text in strings:
            if text.isascii() and text.isprintable():
                pieces[-1] += b" " + quoted(text).encode()
            else:
                pieces[-1] += b" {%d}" % len(text.encode())
                pieces.append(text.encode())
        try:
            first = pieces[0].decode().strip()
            reply = await self._protocol.run(
                name, *filter(None, [first]), continuations=[*pieces[1:], *answers], silence=silence
            )
        except OSError as error:
            self.close()
            raise Broken(f"{self._label}: {str(error) or 'no answer in time'} during {name}.") from None
        if reply.status != "OK" and (hint := _BACK_OFF.search(reply.text)):
            seconds = min(int(hint[1] or 60_000) / 1000, 3600)
            raise Throttled(f"{self._label}: the account is throttled for {seconds:.0f} s.", seconds)
        return reply

    async def run(self, name: str, *arguments: str, strings: Sequence[str] = ()) -> Reply:
        reply = await self.attempt(name, *arguments, strings=strings)
        if reply.status != "OK":
            raise Refused(f"{self._label}: {name} was refused: {reply.text[:200]}")
        return reply

    async def select(self, folder: str, *, writable: bool = False, seeing: int | None = None) -> Selected:
        """Keeps the open folder only if this session has been told of UID `seeing`: commands silently skip others."""
        known = self.selected
        if known and seeing and (known.folder, known.writable) == (folder, writable) and seeing <= known.highest_uid:
            return known
        self.selected = None
        reply = await self.run("SELECT" if writable else "EXAMINE", quoted(folder))
        said = b"\n".join(line.text for line in reply.lines).upper()
        uidvalidity, uidnext, emails = (
            int(found[1]) if (found := re.search(pattern, said)) else None
            for pattern in (rb"\[UIDVALIDITY (\d+)", rb"\[UIDNEXT (\d+)", rb"(\d+) EXISTS")
        )
        if uidvalidity is None:
            raise Refused(f"{self._label}: it gave no UIDVALIDITY for the folder, so its UIDs cannot be trusted.")
        if writable and "[READ-ONLY]" in reply.text.upper():
            raise ConfigError(f"{self._label}: the folder is read-only. Grant write access, or turn the actions off.")
        highest = uidnext - 1 if uidnext else max(await self.search("UID *") if emails else [], default=0)
        self.selected = Selected(folder, writable, uidvalidity, highest, emails or 0)
        return self.selected

    async def search(self, criteria: str) -> list[int]:
        reply = await self.run("UID SEARCH", criteria)
        results = (line.text.split()[1:] for line in reply.lines if line.text[:6].upper() == b"SEARCH")
        return sorted({int(word) for words in results for word in words if word.isdigit()})

    async def search_range(self, low: int, high: int, criteria: str = "") -> list[int]:
        """Never uses `*`, which would match the highest UID even below `low`."""
        limits = (int(name.partition("=")[2]) for name in self.capabilities if name.startswith("MESSAGELIMIT="))
        step = next(limits, 2**32)  # RFC 9738: such a server looks at no more emails than this in one command
        found = []
        for start in range(low, high + 1, step):
            found += await self.search(f"UID {start}:{min(start + step - 1, high)} {criteria}".strip())
        return [uid for uid in found if low <= uid <= high]

    async def search_among(self, uids: Sequence[int], criteria: str = "") -> list[int]:
        found = [uid for each in uid_sets(uids) for uid in await self.search(f"UID {each} {criteria}".strip())]
        return sorted(set(found).intersection(uids))

    async def fetch(self, uids: Sequence[int], items: str) -> dict[int, dict[bytes, Any]]:
        """Whatever the server hands over. It answers NO when some of the emails are gone or unreadable."""
        emails = {}
        for uid_set in uid_sets(uids):
            reply = await self.attempt("UID FETCH", uid_set, f"(UID {items})")
            if reply.status == "BAD":
                raise Refused(f"{self._label}: FETCH was refused: {reply.text[:200]}")
            emails.update(fetched(reply.lines))
        return emails

    async def idle(self, wake: Callable[[], None]) -> None:
        """One round of IDLE, which can go deaf without closing. Wakes once at its start, to cover the time before."""
        renewal: asyncio.TimerHandle | None = None

        def heard(line: Line) -> None:
            nonlocal renewal
            if line.text[:1] == b"+":
                renewal = asyncio.get_running_loop().call_later(_IDLE_RENEWAL, self._protocol.send, "DONE")
            if _NEWS.match(line.text):
                wake()

        self._protocol.on_idle_line = heard
        try:
            if (await self.attempt("IDLE", silence=_IDLE_RENEWAL)).status != "OK":
                raise Refused(f"{self._label}: IDLE was refused.")
        finally:
            self._protocol.on_idle_line = None
            if renewal:
                renewal.cancel()
