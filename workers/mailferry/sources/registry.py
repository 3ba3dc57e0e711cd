"""Opens the source for a reader. Readers of one account share its connections."""

from collections.abc import Callable
from typing import Any, Protocol, cast

from mailferry.config.configuration import Configuration
from mailferry.config.mail_servers import ImapServer, Pop3Server
from mailferry.config.servers import AmqpServer, FilesServer
from mailferry.sources.allowance import Allowance, Standing
from mailferry.sources.source import Source


class _Closable(Protocol):
    async def close(self) -> None: ...


class Sources:
    """Without a `standing`, as in commands that use no ledger, the account's shared budgets do not apply."""

    def __init__(self, standing: Standing | None = None) -> None:
        self._standing = standing
        self._accounts: dict[Any, _Closable] = {}

    def open(self, configuration: Configuration, name: str) -> Source:
        reader, standing = configuration.readers[name], self._standing
        database = standing.database if standing else None
        sharing = configuration.readers_by_mailbox[configuration.mailbox(name)]
        match server := configuration.servers[reader.server]:
            case ImapServer():
                from mailferry.sources.imap.account import ImapAccount
                from mailferry.sources.imap.source import ImapSource

                imap = self._shared(server, lambda: ImapAccount(reader.server, server, Allowance(server, standing)))
                return ImapSource(name, reader, imap)
            case Pop3Server():
                from mailferry.sources.pop3.account import Pop3Account
                from mailferry.sources.pop3.source import Pop3Source

                pop3 = self._shared(server, lambda: Pop3Account(reader.server, server, Allowance(server, standing)))
                deletes = any(configuration.readers[each].on_success.delete for each in sharing)
                return Pop3Source(name, reader, pop3, database, acknowledger_logs_in=deletes)
            case AmqpServer():
                from mailferry.sources.amqp.source import AmqpSource
                from mailferry.sources.amqp.upstream import Upstream

                upstream = self._shared(server, lambda: Upstream(reader.server, server))
                return AmqpSource(name, reader, upstream, database, sharing)
            case FilesServer():
                from mailferry.sources.files.source import FilesSource

                return FilesSource(reader, server)

    async def close(self) -> None:
        for account in self._accounts.values():
            await account.close()

    def _shared[Account: _Closable](self, server: object, make: Callable[[], Account]) -> Account:
        if server not in self._accounts:
            self._accounts[server] = make()
        return cast(Account, self._accounts[server])
