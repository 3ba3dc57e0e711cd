"""Opens the source for a reader. Readers of one account share its connections."""

from typing import TYPE_CHECKING

from mailferry.config.configuration import Configuration
from mailferry.sources.allowance import Allowance, Standing
from mailferry.sources.source import Source

if TYPE_CHECKING:
    from mailferry.sources.imap.account import ImapAccount


class Sources:
    """Without a `standing`, as in commands that use no ledger, the account's shared budgets do not apply."""

    def __init__(self, standing: Standing | None = None) -> None:
        self._standing = standing
        self._imap_accounts: dict[object, ImapAccount] = {}

    def open(self, configuration: Configuration, name: str) -> Source:
        from mailferry.sources.imap.account import ImapAccount
        from mailferry.sources.imap.source import ImapSource

        reader = configuration.readers[name]
        server = configuration.servers[reader.server]
        if server not in self._imap_accounts:
            self._imap_accounts[server] = ImapAccount(reader.server, server, Allowance(server, self._standing))
        return ImapSource(name, reader, self._imap_accounts[server])

    async def close(self) -> None:
        for account in self._imap_accounts.values():
            await account.close()
