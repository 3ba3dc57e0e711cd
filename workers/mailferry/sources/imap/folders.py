"""Finds the server's own name for a folder that a person named."""

from dataclasses import dataclass

from imapclient import imap_utf7

from mailferry.errors import ConfigError
from mailferry.selection.patterns import fold
from mailferry.sources.imap.connection import ImapConnection
from mailferry.sources.imap.syntax import parse, quoted

_TRASH_NAMES = (
    *("Deleted Items", "Trash", "Deleted Messages", "[Gmail]/Trash", "[Gmail]/Bin", "Bin", "Deleted"),
    *("Gelöschte Elemente", "Papierkorb", "Éléments supprimés", "Corbeille", "Elementos eliminados", "Papelera"),
)
_MOST_NAMED = 50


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

    def ancestors(self) -> list[Folder]:
        """Servers may leave out of their list the levels that hold only other folders."""
        names, on_server = self.name.split("/"), self.on_server.split(self.delimiter)
        return [
            Folder("/".join(names[:depth]), self.delimiter.join(on_server[:depth]), self.delimiter, frozenset())
            for depth in range(1, len(on_server))
        ]


class Folders:
    def __init__(self, reader: str, server: str, listed: list[Folder], *, labels: bool) -> None:
        self._reader = reader
        self._server = server
        self.listed = listed
        self.labels = labels
        """Gmail's folders are labels: expunging an email from one leaves it in the account."""

    @classmethod
    async def list_on(cls, connection: ImapConnection, reader: str, server: str) -> Folders:
        listed = []
        # RFC 6154 lets a server keep the special uses back unless it is asked.
        uses = ["RETURN (SPECIAL-USE)"] if {"SPECIAL-USE", "LIST-EXTENDED"} <= connection.capabilities else []
        for line in (await connection.run("LIST", '""', '"*"', *uses)).lines:
            if line.text[:5].upper() == b"LIST ":
                flags, separator, raw, *_ = parse(line, 5)
                on_server, delimiter = (raw or b"NIL").decode("latin-1"), (separator or b"/").decode("latin-1")
                if on_server.isascii() and on_server.isprintable():  # otherwise it could not be named in a command
                    name = _decoded(on_server).replace(delimiter, "/")
                    listed.append(Folder(name, on_server, delimiter, frozenset(f.decode().lower() for f in flags)))
        listed.sort(key=lambda folder: (folder.name.upper() != "INBOX", folder.name))
        return cls(reader, server, listed, labels="X-GM-EXT-1" in connection.capabilities)

    def find(self, name: str, *, parent: bool = False) -> Folder | None:
        """Ignores case, and looks beneath the inbox too, where some servers keep every folder."""
        candidates = [folder for folder in self.listed if folder.holds_mail]
        if parent:
            candidates = [*self.listed, *(above for folder in self.listed for above in folder.ancestors())]
        name = name.strip("/")
        for wanted in (name, f"INBOX/{name}"):
            for spelled in (str, fold):
                for folder in candidates:
                    if spelled(folder.name) == spelled(wanted.replace(folder.delimiter, "/")):
                        return folder
        return None

    def require(self, name: str, *, parent: bool = False, advice: str = "") -> Folder:
        if folder := self.find(name, parent=parent):
            return folder
        held = [folder.name for folder in self.listed if folder.holds_mail]
        names = ", ".join(held[:_MOST_NAMED]) + (f" and {len(held) - _MOST_NAMED} more" if held[_MOST_NAMED:] else "")
        raise ConfigError(
            f'reader "{self._reader}": folder "{name}" does not exist on server "{self._server}". '
            f"It has: {names}.{advice}"
        )

    def names_for_new(self, name: str) -> list[str]:
        """Only the leaf may be new. Some servers take a top-level folder only beneath the inbox."""
        above, _, leaf = name.strip("/").rpartition("/")
        parents = [self.require(above, parent=True)] if above else [None, self.find("INBOX")]
        prefixes = (parent.on_server + parent.delimiter if parent else "" for parent in parents)
        return [prefix + imap_utf7.encode(leaf).decode() for prefix in prefixes]

    async def create(self, connection: ImapConnection, name: str) -> Folders:
        """Returns the folders as they then are."""
        for on_server in self.names_for_new(name):
            reply = await connection.attempt("CREATE", quoted(on_server))
            folders = await self.list_on(connection, self._reader, self._server)
            if created := folders.find(name):  # if not by us, then by another worker
                await connection.attempt("SUBSCRIBE", quoted(created.on_server))  # or mail programs may not show it
                return folders
        raise ConfigError(
            f'reader "{self._reader}": server "{self._server}" would not create folder "{name}" ({reply.text[:200]}). '
            "Create it yourself, or choose another."
        )

    def trash(self) -> Folder:
        flagged = (folder for folder in self.listed if "\\trash" in folder.flags and folder.holds_mail)
        if trash := next(flagged, None) or next(filter(None, map(self.find, _TRASH_NAMES)), None):
            return trash
        raise ConfigError(
            f'reader "{self._reader}": server "{self._server}" has no trash folder for delete = true. '
            'Create one called Trash, use move_to, or set delete = "permanently".'
        )


def _decoded(on_server: str) -> str:
    try:
        return str(imap_utf7.decode(on_server.encode()))
    except UnicodeDecodeError:  # such as R&D, made by a program that did not encode it
        return on_server
