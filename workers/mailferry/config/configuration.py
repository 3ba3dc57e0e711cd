"""The whole configuration, and the rules that span its servers and readers."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Self

from pydantic import BaseModel, model_validator

from mailferry.config.mail_servers import ImapServer
from mailferry.config.readers import Reader
from mailferry.config.servers import Server
from mailferry.config.values import Options, Secret
from mailferry.errors import ConfigError

_IMAP_ONLY = ("folder", "only_unread", "search", "server_search", "create_folders")


class Configuration(Options):
    servers: dict[str, Server] = {}  # noqa: RUF012
    readers: dict[str, Reader] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _readers_fit_together(self) -> Self:
        for name, reader in self.readers.items():
            if reader.server not in self.servers:
                known = ", ".join(self.servers) or "none"
                raise ValueError(f"readers.{name}.server: there is no [servers.{reader.server}]. Servers: {known}")
            self._check_protocol(name, reader)
        self._check_shared_folders()
        self._check_move_cycles()
        return self

    def reader(self, name: str) -> Reader:
        if name not in self.readers:
            raise ConfigError(f'there is no reader "{name}". Readers: {", ".join(self.readers) or "none"}.')
        return self.readers[name]

    def mailbox(self, name: str, folder: str | None = None) -> str:
        """Identifies what a reader reads. Its position means nothing anywhere else."""
        reader = self.readers[name]
        server = self.servers[reader.server]
        place = f"{server.protocol}://{server.account}"
        return f"{place}/{(folder or reader.folder).casefold()}" if isinstance(server, ImapServer) else place

    @cached_property
    def readers_by_mailbox(self) -> dict[str, list[str]]:
        sharing: dict[str, list[str]] = {}
        for name in self.readers:
            sharing.setdefault(self.mailbox(name), []).append(name)
        return sharing

    def _check_protocol(self, name: str, reader: Reader) -> None:
        protocol: str = self.servers[reader.server].protocol
        if protocol == "imap":
            return
        given = {key: key in reader.model_fields_set and getattr(reader, key) for key in _IMAP_ONLY} | {
            "start": reader.start not in (None, "beginning"),
            "on_success.mark_read": "mark_read" in reader.on_success.model_fields_set and reader.on_success.mark_read,
            "on_success.move_to": reader.on_success.move_to,
            "on_success.delete": protocol == "amqp" and reader.on_success.delete,
            "on_failure.move_to": reader.on_failure.move_to,
        }
        for key, is_given in given.items():
            if is_given:
                raise ValueError(
                    f'readers.{name}.{key}: needs IMAP, and server "{reader.server}" is {protocol}. Remove it'
                )

    def _check_shared_folders(self) -> None:
        for names in self.readers_by_mailbox.values():
            if len(names) > 1 and self.servers[self.readers[names[0]].server].protocol == "amqp":
                raise ValueError(
                    f"readers.{names[1]}.server: {names[0]} reads the same queue, and a queue gives each message to "
                    "one reader. Give each reader a queue of its own"
                )
            for key in ("on_success", "on_failure"):
                actions = {name: getattr(self.readers[name], key) for name in names}
                fates = {
                    name: (action.move_to or "").casefold() or getattr(action, "delete", False)
                    for name, action in actions.items()
                }
                if len({fate for fate in fates.values() if fate}) > 1:
                    first, *others = (name for name in names if fates[name])
                    raise ValueError(
                        f"readers.{first}.{key}: conflicts with {', '.join(others)} on the same folder, as an email "
                        "can go only one way. Give them the same action, or leave it to one of them"
                    )

    def _check_move_cycles(self) -> None:
        moves: TopologicalSorter[str] = TopologicalSorter()
        movers = {}
        for name, reader in self.readers.items():
            for folder in filter(None, (reader.on_success.move_to, reader.on_failure.move_to)):
                moves.add(self.mailbox(name, folder), self.mailbox(name))
                movers[self.mailbox(name), self.mailbox(name, folder)] = name
        try:
            moves.prepare()
        except CycleError as error:
            cycle = error.args[1]
            raise ValueError(
                f"readers.{movers[cycle[0], cycle[1]]}: move_to brings mail back to a folder it was read from, so it "
                "would be imported for ever. Move it to another folder"
            ) from None


def secrets_in(options: object, key: str) -> Iterator[tuple[str, Secret]]:
    """Every secret under an option, with its key."""
    if isinstance(options, Secret):
        yield key, options
    elif isinstance(options, BaseModel | Mapping):
        for name, value in dict(options).items():
            yield from secrets_in(value, f"{key}.{name}")
    elif isinstance(options, tuple | list):
        for index, value in enumerate(options):
            yield from secrets_in(value, f"{key}[{index}]")
