"""A POP3 server with the faults that Dovecot cannot be given."""

import asyncio
import re
from collections import Counter


class ScriptedPop3:
    """Allows one session at a time. `mail` is a list of (UIDL, content); `answers` overrides replies by command."""

    def __init__(self):
        self.mail = []
        self.capabilities = ["UIDL", "TOP"]
        self.answers = {}
        """An empty answer hangs up."""
        self.heard = Counter()
        self.lines = []
        self.locked = False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.server = {"protocol": "pop3", "host": "127.0.0.1", "port": port, "security": "none"}
        self.server |= {"username": "intake", "password": "secret"}
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await self._server.wait_closed()

    async def _serve(self, reader, writer):
        view, doomed, has_lock = [], [], False
        writer.write(b"+OK\r\n")
        try:
            while raw := await reader.readline():
                line = raw.decode().strip()
                command, *arguments = line.split()
                self.heard[command] += 1
                self.lines.append(line)
                answer = self.answers.get(line, self.answers.get(command))
                if answer == b"":
                    return
                if answer is None and command == "PASS" and self.locked:
                    answer = b"-ERR maildrop already locked"
                elif answer is None and command == "PASS":
                    view, self.locked, has_lock = list(self.mail), True, True
                elif answer is None:
                    answer = self._answer(command, arguments, view, doomed)
                writer.write((answer or b"+OK") + b"\r\n")
                if command == "QUIT":
                    return
        except ConnectionError:
            pass
        finally:
            self.locked &= not has_lock
            writer.close()

    def _answer(self, command, arguments, view, doomed):
        email = view[int(arguments[0]) - 1] if command in ("TOP", "RETR", "DELE") else None
        match command:
            case "CAPA":
                return _lines("".join(f"{each}\r\n" for each in self.capabilities).encode())
            case "UIDL" | "LIST":
                values = (uidl if command == "UIDL" else len(content) for uidl, content in view)
                return _lines("".join(f"{number} {value}\r\n" for number, value in enumerate(values, 1)).encode())
            case "TOP":
                return _lines(email[1].partition(b"\r\n\r\n")[0] + b"\r\n\r\n")
            case "RETR":
                return _lines(email[1])
            case "DELE":
                doomed.append(email)
            case "QUIT":
                self.mail = [each for each in self.mail if each not in doomed]
        return None


def _lines(content):
    return b"+OK\r\n" + re.sub(rb"(?m)^\.", b"..", content) + b"."
