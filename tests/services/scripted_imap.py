"""A loopback proxy that makes a real IMAP server behave like a quirky one, and records what it is sent."""

import math
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from mailferry.embedded.ports import LOOPBACK

HANG_UP = "<hang up>"
_TAGGED = re.compile(r"([A-Z]+\d+) (.*)", re.DOTALL)
_LITERAL = re.compile(rb"\{(\d+)\}\r\n$")


@dataclass
class Rule:
    pattern: re.Pattern
    effect: object
    times: float

    def applies(self, text) -> bool:
        if self.times and self.pattern.search(text):
            self.times -= 1
            return True
        return False

    def cancel(self) -> None:
        self.times = 0


class ScriptedImap:
    """Unencrypted. `commands` has every line sent, without its tag. Rules may be added at any time."""

    host = LOOPBACK

    def __init__(self, target_port: int) -> None:
        self.commands: list[str] = []
        self.connections = 0
        self.logged_in: set[socket.socket] = set()
        self.most_logged_in = 0
        self._target_port = target_port
        self._command_rules: list[Rule] = []
        self._response_rules: list[Rule] = []
        self._sockets: list[socket.socket] = []
        self._listener = socket.create_server((self.host, 0))
        self.port = self._listener.getsockname()[1]
        self._threads: list[threading.Thread] = []
        self._in_background(self._accept)

    def answer(self, command: str, *lines: str, times: float = math.inf) -> Rule:
        """Keeps a command from the server. The lines go back instead; `TAG` is its tag, and none is silence."""
        self._command_rules.append(rule := Rule(re.compile(command), lines, times))
        return rule

    def before(self, command: str, do: Callable[[], object], times: float = 1) -> Rule:
        self._command_rules.append(rule := Rule(re.compile(command), do, times))
        return rule

    def rewrite(self, pattern: bytes, replacement: bytes | Callable, times: float = math.inf) -> Rule:
        """`re.sub` on each whole response, its literals included."""
        self._response_rules.append(rule := Rule(re.compile(pattern, re.DOTALL), replacement, times))
        return rule

    def hide(self, *capabilities: str) -> None:
        for name in capabilities:
            self.rewrite(rb"(CAPABILITY [^\r]*?) %s(?=[ \]\r])" % re.escape(name).encode(), rb"\1")

    def advertise(self, *capabilities: str) -> None:
        self.rewrite(rb"CAPABILITY IMAP4rev1", b"CAPABILITY IMAP4rev1 " + " ".join(capabilities).encode())

    def cut(self) -> None:
        """Drops the open connections. New ones are still accepted."""
        _shut(*self._sockets)

    def sent(self, pattern: str) -> list[str]:
        return [command for command in self.commands if re.search(pattern, command)]

    def downloaded(self) -> list[int]:
        """The UIDs whose content was asked for, repeats included."""
        uids: list[int] = []
        for command in self.sent(r"^UID FETCH .*(BODY(\.PEEK)?\[(\]|TEXT|\d)|RFC822[ )])"):
            for span in command.split()[2].split(","):
                low, _, high = span.partition(":")
                uids += range(int(low), int(high or low) + 1)
        return sorted(uids)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _shut(self._listener)
        self._threads[0].join()
        self.cut()
        for thread in self._threads:
            thread.join()
        for each in (self._listener, *self._sockets):
            each.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.append(client)
                self._sockets.append(server := socket.create_connection((self.host, self._target_port)))
                self.connections += 1
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._in_background(self._carry_commands, client, server)
                self._in_background(self._carry_responses, client, server)

    def _carry_commands(self, client: socket.socket, server: socket.socket) -> None:
        with suppress(OSError), client.makefile("rb") as lines:
            for line in lines:
                text = line.decode(errors="replace").removesuffix("\r\n")
                tag, command = tagged.groups() if (tagged := _TAGGED.fullmatch(text)) else ("", text)
                self.commands.append(command)
                if command.startswith(("LOGIN ", "AUTHENTICATE ")):
                    self.logged_in.add(client)
                    self.most_logged_in = max(self.most_logged_in, len(self.logged_in))
                if (answers := self._consult(command)) is None:
                    server.sendall(line)
                    continue
                spoken = (each.replace("TAG", tag) + "\r\n" for each in answers if each != HANG_UP)
                client.sendall("".join(spoken).encode())
                if HANG_UP in answers:
                    break
        self.logged_in.discard(client)
        _shut(client, server)

    def _consult(self, command: str) -> tuple[str, ...] | None:
        for rule in self._command_rules:
            if rule.applies(command):
                if not callable(rule.effect):
                    return rule.effect
                rule.effect()
        return None

    def _carry_responses(self, client: socket.socket, server: socket.socket) -> None:
        with suppress(OSError), server.makefile("rb") as lines:
            for line in lines:
                response = line
                while literal := _LITERAL.search(line):
                    response += lines.read(int(literal[1])) + (line := lines.readline())
                for rule in self._response_rules:
                    if rule.applies(response):
                        response = rule.pattern.sub(rule.effect, response)
                client.sendall(response)
        _shut(client, server)

    def _in_background(self, function: Callable[..., None], *arguments: object) -> None:
        self._threads.append(thread := threading.Thread(target=function, args=arguments, daemon=True))
        thread.start()


def _shut(*sockets: socket.socket) -> None:
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
