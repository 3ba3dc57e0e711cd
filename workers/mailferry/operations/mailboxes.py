"""Reaches a reader's mailbox from a command, without the ledger."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from mailferry.config.configuration import Configuration
from mailferry.config.mail_servers import ImapServer
from mailferry.errors import ConfigError
from mailferry.sources.registry import Sources
from mailferry.sources.source import Source

_SPECIAL_USE = {"\\all", "\\archive", "\\drafts", "\\flagged", "\\junk", "\\sent", "\\trash"}  # RFC 6154


@asynccontextmanager
async def opened_source(configuration: Configuration, name: str) -> AsyncIterator[Source]:
    configuration.reader(name)
    sources = Sources()
    try:
        yield sources.open(configuration, name)
    finally:
        await sources.close()


@dataclass(frozen=True)
class ListedFolder:
    server: str
    name: str
    holds_mail: bool
    special_use: list[str]
    used_by: list[str]


async def list_folders(configuration: Configuration, only: str | None) -> list[ListedFolder]:
    """Of one IMAP server, or of all."""
    from mailferry.sources.imap.connection import ImapConnection
    from mailferry.sources.imap.folders import Folders
    from mailferry.sources.login import Login

    servers = {name: server for name, server in configuration.servers.items() if isinstance(server, ImapServer)}
    if not servers or (only and only not in servers):
        named = f' "{only}"' if only else ""
        raise ConfigError(f"there is no IMAP server{named}. Only those have folders: {', '.join(servers) or 'none'}.")
    listed = []
    for name in [only] if only else servers:
        connection = ImapConnection(name, servers[name], Login(name, servers[name]))
        try:
            await connection.open()
            folders = await Folders.list_on(connection, "", name)
        finally:
            connection.close()
        uses = [(folders.find(folder), use) for folder, use in _uses(configuration, name) if folder]
        for folder in sorted(folders.listed, key=lambda each: _place_in_tree(each.name)):
            special = sorted(flag[1:] for flag in folder.flags & _SPECIAL_USE)
            used_by = [use for found, use in uses if found == folder]
            listed.append(ListedFolder(name, folder.name, folder.holds_mail, special, used_by))
    return listed


def _place_in_tree(name: str) -> tuple[bool, list[str]]:
    levels = name.casefold().split("/")
    return levels[0] != "inbox", levels


def _uses(configuration: Configuration, server: str) -> Iterator[tuple[str | None, str]]:
    for name, reader in configuration.readers.items():
        if reader.server == server:
            yield reader.folder, name
            yield reader.on_success.move_to, f"{name} (on_success)"
            yield reader.on_failure.move_to, f"{name} (on_failure)"
