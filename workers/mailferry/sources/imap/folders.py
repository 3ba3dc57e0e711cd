"""Finds the server's own name for a folder that a person named."""

from dataclasses import dataclass

from imapclient import imap_utf7

from mailferry.errors import ConfigError
from mailferry.selection.patterns import fold
from mailferry.sources.imap.connection import ImapConnection
from mailferry.sources.imap.syntax import parse

_TRASH_NAMES = ("Deleted Items", "Trash", "Deleted Messages", "[Gmail]/Trash", "[Gmail]/Bin")


@dataclass(frozen=True)
class Folder:
    name: str
    """As people write it: decoded, with `/` between levels."""
    on_server: str
    delimiter: str
    flags: frozenset[str]

    @property
    def holds_mail(self) -> bool:
        return not self.flags & {"\\noselect", "\\nonexistent"}


class Folders:
    def __init__(self, reader: str, server: str, listed: list[Folder]) -> None:
        self._reader = reader
        self._server = server
        self.listed = listed

    @classmethod
    async def list_on(cls, connection: ImapConnection, reader: str, server: str) -> "Folders":
        listed = []
        for line in (await connection.run("LIST", '""', '"*"')).lines:
            if line.text[:5].upper() == b"LIST ":
                flags, separator, raw, *_ = parse(line, 5)
                raw, delimiter = raw or b"NIL", (separator or b"/").decode()
                if raw.isascii():  # otherwise it is not modified UTF-7, and could not be named in a command
                    name = imap_utf7.decode(raw).replace(delimiter, "/")
                    listed.append(Folder(name, raw.decode(), delimiter, frozenset(f.decode().lower() for f in flags)))
        return cls(reader, server, sorted(listed, key=lambda folder: (folder.name.upper() != "INBOX", folder.name)))

    def find(self, name: str, *, parent: bool = False) -> Folder | None:
        """Ignores case, and looks beneath the inbox too, where some servers keep every folder."""
        candidates = [folder for folder in self.listed if parent or folder.holds_mail]
        for wanted in (name, f"INBOX/{name}"):
            for spelled in (str, fold):
                for folder in candidates:
                    if spelled(folder.name) == spelled(wanted.replace(folder.delimiter, "/")):
                        return folder
        return None

    def require(self, name: str, *, parent: bool = False, advice: str = "") -> Folder:
        if folder := self.find(name, parent=parent):
            return folder
        names = ", ".join(folder.name for folder in self.listed if folder.holds_mail)
        raise ConfigError(
            f'reader "{self._reader}": folder "{name}" does not exist on server "{self._server}". '
            f"It has: {names}.{advice}"
        )

    def name_for_new(self, name: str) -> str:
        """Only the leaf may be new."""
        above, _, leaf = name.rpartition("/")
        parent = self.require(above, parent=True) if above else None
        prefix = parent.on_server + parent.delimiter if parent else ""
        return f"{prefix}{imap_utf7.encode(leaf).decode()}"

    def trash(self) -> Folder:
        flagged = (folder for folder in self.listed if "\\trash" in folder.flags)
        if trash := next(flagged, None) or next(filter(None, map(self.find, _TRASH_NAMES)), None):
            return trash
        raise ConfigError(
            f'reader "{self._reader}": server "{self._server}" has no trash folder for delete = true. '
            'Create one called Trash, use move_to, or set delete = "permanently".'
        )
