"""One Dovecot account, as a person with a mail program would handle it."""

import os
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path

from imapclient import IMAPClient, imap_utf7


@dataclass(frozen=True)
class Mailbox:
    host: str
    port: int
    """IMAP, plain or with STARTTLS."""
    tls_port: int
    pop3_port: int
    pop3_tls_port: int
    ca_file: Path
    username: str
    password: str
    home: Path

    @contextmanager
    def client(self, folder: str | None = None, *, readonly: bool = False) -> Iterator[IMAPClient]:
        """A new connection each time, so that no view is stale and a restart of the server breaks nothing."""
        with IMAPClient(self.host, self.port, ssl=False, timeout=120) as client:
            client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.login(self.username, self.password)
            client.has_capability = lambda _: True  # Dovecot obeys even the commands a test has told it to hide
            if folder is not None:
                client.select_folder(folder, readonly=readonly)
            yield client

    def create(self, folder: str) -> None:
        with self.client() as client:
            client.create_folder(folder)

    def folders(self) -> list[str]:
        with self.client() as client:
            return sorted(name for _, _, name in client.list_folders())

    def deliver(
        self, raw: bytes, folder: str = "INBOX", flags: Iterable[str] = (), arrived: datetime | None = None
    ) -> int:
        return self.deliver_many([raw], folder, flags, arrived)[0]

    def deliver_many(
        self, emails: Iterable[bytes], folder: str = "INBOX", flags: Iterable[str] = (), arrived: datetime | None = None
    ) -> list[int]:
        """Deliver in order, a thousand to a command, and return the UIDs."""
        details = {"flags": tuple(flags), **({"date": arrived} if arrived else {})}
        remaining = iter(emails)
        uids: list[int] = []
        with self.client() as client:
            while batch := [{"msg": raw, **details} for raw in islice(remaining, 1000)]:
                status, (reply,) = client.multiappend(folder, batch)
                if status != "OK":
                    raise RuntimeError(f"delivery to {folder} failed: {reply!r}")
                first = int(re.search(rb"APPENDUID \d+ (\d+)", reply)[1])
                uids += range(first, first + len(batch))
        return uids

    def uids(self, folder: str = "INBOX") -> list[int]:
        with self.client(folder, readonly=True) as client:
            return sorted(client.search("ALL"))

    def flags(self, folder: str = "INBOX") -> dict[int, set[str]]:
        r"""Each email's flags, such as `{1: {"\\Seen"}}`, without \Recent, which belongs to a connection."""
        with self.client(folder, readonly=True) as client:
            found = client.get_flags(client.search("ALL"))
        return {uid: {flag.decode() for flag in flags} - {"\\Recent"} for uid, flags in found.items()}

    def add_flags(self, uids: int | Iterable[int], flags: Iterable[str], folder: str = "INBOX") -> None:
        with self.client(folder) as client:
            client.add_flags(uids, list(flags))

    def uidvalidity(self, folder: str = "INBOX") -> int:
        with self.client() as client:
            return client.select_folder(folder, readonly=True)[b"UIDVALIDITY"]

    def move(self, uids: int | Iterable[int], to: str, folder: str = "INBOX") -> None:
        with self.client(folder) as client:
            client.move(uids, to)

    def expunge(self, uids: int | list[int], folder: str = "INBOX") -> None:
        """Delete these emails for good."""
        with self.client(folder) as client:
            client.delete_messages(uids)
            client.uid_expunge(uids)

    def renumber(self, folder: str = "INBOX", first_uid: int | None = None) -> dict[int, int]:
        """Give the folder a new UIDVALIDITY and its emails new UIDs, as a migration does. Returns `{old: new}`.

        By default every UID goes up by one, so that an old UID names the wrong email rather than none.
        """
        validity = self.uidvalidity(folder) + 1
        old = self.uids(folder)
        new = {uid: uid + 1 if first_uid is None else first_uid + index for index, uid in enumerate(old)}
        maildir = self.home / "mail" / imap_utf7.encode(folder).decode()
        uidlist = maildir / "dovecot-uidlist"
        header, *lines = uidlist.read_text().splitlines()
        entries = [line.split(" ", 1) for line in lines]
        header = re.sub(r" V\d+", f" V{validity}", header)
        header = re.sub(r" N\d+", f" N{max(new.values(), default=0) + 1}", header)
        renumbered = [f"{new[int(uid)]} {rest}" for uid, rest in entries if int(uid) in new]
        replacement = uidlist.with_suffix(".new")
        replacement.write_text("\n".join([header, *renumbered, ""]))
        os.chown(replacement, uidlist.stat().st_uid, -1)
        replacement.replace(uidlist)
        for index_file in maildir.glob("dovecot.index*"):
            index_file.unlink()
        return new
