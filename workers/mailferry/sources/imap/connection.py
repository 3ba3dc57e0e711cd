"""One logged-in IMAP connection. Whatever goes wrong with it comes out as an Outage or a ConfigError."""

import asyncio
import math
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mailferry.config.mail_servers import ImapServer
from mailferry.errors import ConfigError, Outage
from mailferry.sources.allowance import Throttled
from mailferry.sources.dialing import dialing, no_starttls
from mailferry.sources.imap.protocol import ImapProtocol, Line, Reply
from mailferry.sources.imap.syntax import fetched, quoted, uid_sets
from mailferry.sources.login import Credential, Login

# Microsoft 365 says how long to stay away. Gmail does not.
_BACK_OFF = re.compile(
    r"Suggested Backoff Time: (\d+) milliseconds|\[THROTTLED\]|exceeded (command or )?bandwidth limits", re.IGNORECASE
)
_UNSTATED_BACK_OFF_MS = 300_000
_NEWS = re.compile(rb"(\d{1,10}) EXISTS", re.IGNORECASE)


class Broken(Outage):
    """The connection was lost, or went silent, in the middle of a command."""


class Refused(Outage):
    """The server answered NO or BAD."""


@dataclass(frozen=True)
class Selected:
    folder: str
    writable: bool
    uidvalidity: int
    highest_uid: int
    """No email visible to this session has a higher one."""
    emails: int

    def may_have_news_since(self, earlier: Selected) -> bool:
        grown = self.highest_uid > earlier.highest_uid or self.emails > earlier.emails
        return grown or self.uidvalidity != earlier.uidvalidity


class ImapConnection:
    def __init__(self, name: str, server: ImapServer, login: Login) -> None:
        self._name = name
        self._label = f'server "{name}"'
        self._server = server
        self._login = login
        self._renew_at = math.inf
        self._protocol = ImapProtocol(server.read_timeout)
        self.capabilities: set[str] = set()
        self.selected: Selected | None = None
        self.round_trip = math.inf
        """The least time that a command has taken."""

    @property
    def usable(self) -> bool:
        return not self._protocol.lost and time.monotonic() < self._renew_at

    def close(self) -> None:
        if not self._protocol.lost and (transport := self._protocol.transport):
            with suppress(OSError, RuntimeError):
                self._protocol.send(f"{self._protocol.new_tag()} LOGOUT")
            transport.abort()
        self._protocol.lost = True

    async def open(self, passed: Callable[[str], None] = lambda _step: None) -> None:
        credential = await self._login.credential()
        if credential.is_token:
            passed("get an access token")
        async with dialing(self._name, self._server):
            greeting = await self._connect(passed)
        await self._learn_capabilities(greeting)
        reply = await self._log_in(credential)
        if reply.status != "OK":
            raise self._login.refused(reply.text)
        self._renew_at = credential.renew_at
        await self._learn_capabilities(f"{reply.text}\n{_untagged(reply.lines)}")  # they change with the login
        passed(f"log in as {credential.username}")

    async def _connect(self, passed: Callable[[str], None]) -> str:
        """Returns the greeting, unless it came before the encryption and so cannot be believed."""
        loop, protocol, security = asyncio.get_running_loop(), self._protocol, self._server.security
        host, port = self._server.address
        context = None if security == "none" else self._server.tls_context()
        await loop.create_connection(lambda: protocol, host, port, ssl=context if security == "tls" else None)
        passed(f"connect to {host}:{port}")
        greeting = (await protocol.greeting).decode("ascii", "replace")
        if greeting.upper().startswith("* BYE"):
            self._heed(greeting)
            raise Outage(f"{self._label}: it turned the connection away: {greeting[6:200]}")
        if not greeting.upper().startswith("* OK"):  # PREAUTH would rule STARTTLS out
            raise ConnectionRefusedError("it did not greet us as an IMAP server that is ready for a login")
        if context and security == "starttls":
            # Anything sent ahead of the handshake could be an attacker's.
            if (await self.attempt("STARTTLS")).status != "OK" or protocol.has_unread_data:
                raise no_starttls(self._name, self._server)
            secured = await loop.start_tls(protocol.transport, protocol, context, server_hostname=host)
            assert secured is not None
            protocol.transport, greeting = secured, ""
        if context:
            passed("verify the TLS certificate")
        return greeting

    async def _learn_capabilities(self, said: str) -> None:
        """Most servers save us from asking."""
        pattern = re.compile(r"(?:^|\[)CAPABILITY ([^\]\n]*)", re.IGNORECASE | re.MULTILINE)
        listed = pattern.search(said) or pattern.search(_untagged((await self.run("CAPABILITY")).lines))
        self.capabilities = set(listed[1].upper().split()) if listed else set()

    async def _log_in(self, credential: Credential) -> Reply:
        if credential.is_token and "AUTH=XOAUTH2" in self.capabilities:
            # A refusal comes as a further challenge, and the server waits for an empty answer to it.
            return await self.attempt("AUTHENTICATE", "XOAUTH2", answers=[credential.xoauth2, b""])
        if not credential.is_token and "LOGINDISABLED" not in self.capabilities:
            return await self.attempt("LOGIN", strings=[credential.username, credential.secret])
        if not credential.is_token and "AUTH=PLAIN" in self.capabilities:
            return await self.attempt("AUTHENTICATE", "PLAIN", answers=[credential.plain, b"*"])
        kind, instead = ("OAuth tokens (XOAUTH2)", "password") if credential.is_token else ("passwords", "oauth")
        advice = 'Try security = "starttls"' if self._server.security == "none" else f"Use {instead} instead"
        raise ConfigError(f"{self._label}: it takes no {kind} on this connection. {advice}.")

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
            first, began = pieces[0].decode().strip(), time.monotonic()
            reply = await self._protocol.run(
                name, *filter(None, [first]), continuations=[*pieces[1:], *answers], silence=silence
            )
        except OSError as error:
            self.close()
            self._heed(farewell := self._protocol.farewell)
            cause = f"{str(error) or 'no answer in time'} during {name}"
            said = f" It said: {farewell[:200]}" if farewell and name not in ("LOGIN", "AUTHENTICATE") else ""
            raise Broken(f"{self._label}: {cause}.{said}") from None
        self.round_trip = min(self.round_trip, time.monotonic() - began)
        if reply.status != "OK":
            notices = (line for line in reply.lines if line.text[:3].upper() in (b"NO ", b"BAD", b"BYE"))
            self._heed(f"{reply.text}\n{_untagged(notices)}")
        return reply

    def _heed(self, said: str) -> None:
        """Raises for a refusal that is about the account, so that no email takes the blame."""
        if hint := _BACK_OFF.search(said):
            seconds = min(int(hint[1] or _UNSTATED_BACK_OFF_MS) / 1000, 3600)
            raise Throttled(f"{self._label}: the account is throttled for {math.ceil(seconds)} s.", seconds)
        if "authenticated but not connected" in said.lower():
            raise Outage(
                f'{self._label}: it says "authenticated but not connected". If that lasts, check that IMAP is enabled '
                f"for {self._server.username}, and that the application has permission for that mailbox."
            )

    async def run(self, name: str, *arguments: str, strings: Sequence[str] = ()) -> Reply:
        reply = await self.attempt(name, *arguments, strings=strings)
        if reply.status != "OK":
            raise Refused(f"{self._label}: {name} was refused: {reply.text[:200]}")
        return reply

    def sees(self, folder: str, writable: bool, uid: int | None) -> bool:
        """Whether this session has the folder open and has been told of the UID: commands silently skip others."""
        known = self.selected
        return bool(known and uid and (known.folder, known.writable) == (folder, writable) and uid <= known.highest_uid)

    async def select(self, folder: str, *, writable: bool = False, seeing: int | None = None) -> Selected:
        if self.selected and self.sees(folder, writable, seeing):
            return self.selected
        self.selected = None
        reply = await self.run("SELECT" if writable else "EXAMINE", quoted(folder))
        said = _untagged(reply.lines).upper()
        uidvalidity, uidnext, emails = (
            int(found[1]) if (found := re.search(pattern, said)) else None
            for pattern in (r"\[UIDVALIDITY (\d+)", r"\[UIDNEXT (\d+)", r"(\d+) EXISTS")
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
        if low > high:
            return []
        wanted = f"UID {low}:{high} {criteria}".strip()
        # RFC 9738: such a server looks at no more emails than this in one command.
        limit = re.search(r"MESSAGELIMIT=([1-9]\d*)", " ".join(self.capabilities))
        if limit and self.selected and high - low >= (step := int(limit[1])):
            # UIDs may be sparse, so go by sequence numbers. Going downwards, an expunge meanwhile can hide none.
            windows = [f"{max(top - step + 1, 1)}:{top} {wanted}" for top in range(self.selected.emails, 0, -step)]
        else:
            windows = [wanted]
        return sorted({uid for window in windows for uid in await self.search(window) if low <= uid <= high})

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

    async def idle(self, wake: Callable[[int], None], unwanted: asyncio.Event, *, wake_at_start: bool) -> bool:
        """One round of IDLE, which can go deaf without closing. Returns whether `unwanted` cut it short.

        `wake` is told how many emails the folder now holds, or 0 if the server has not said.
        """
        ending: asyncio.Task[None] | None = None
        length = max(min(self._server.idle_renewal, self._renew_at - time.monotonic()), 0)
        over_at = time.monotonic() + min(length, 5)
        cut_short = False

        async def end() -> None:
            nonlocal cut_short
            with suppress(TimeoutError):
                async with asyncio.timeout(length):
                    cut_short = await unwanted.wait()
            if not self._protocol.lost:
                self._protocol.send("DONE")

        def heard(line: Line) -> None:
            nonlocal ending
            if line.text[:1] == b"+" and not ending:
                ending = asyncio.create_task(end())
                if wake_at_start:
                    wake(0)
            elif news := _NEWS.match(line.text):
                wake(int(news[1]))

        self._protocol.on_idle_line = heard
        try:
            if (await self.attempt("IDLE", silence=length)).status != "OK":
                raise Refused(f"{self._label}: IDLE was refused.")
        finally:
            self._protocol.on_idle_line = None
            if ending:
                ending.cancel()
        if not cut_short:  # a server that ends each round at once must not spin us
            await asyncio.sleep(over_at - time.monotonic())
        return cut_short


def _untagged(lines: Iterable[Line]) -> str:
    return b"\n".join(line.text for line in lines).decode("ascii", "replace")
