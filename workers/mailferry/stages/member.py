"""What every worker has, whatever its role: an identity, the two services, and the configuration as it now stands."""

import uuid
from collections.abc import Sequence

from mailferry.broker.rabbit import Broker
from mailferry.config.file import ConfigFile, Settings
from mailferry.config.readers import Reader
from mailferry.contracts.events import Stage
from mailferry.errors import Outage
from mailferry.stages.patience import patiently
from mailferry.store import readers, workers
from mailferry.store.database import Database
from mailferry.store.migrate import migrate

HEARTBEAT = 1


class Member:
    def __init__(self, role: Stage, file: ConfigFile, database: Database, broker: Broker, only: Sequence[str]) -> None:
        self.id = str(uuid.uuid4())
        self.role = role
        self.database = database
        self.broker = broker
        self.configuration = file.configuration()
        self.polls = list(only or self.configuration.readers) if role == "poller" else []
        self._file = file
        self._settings: Settings = {}

    async def join(self) -> None:
        """Waits for both services, for as long as it takes."""
        await patiently(self._prepare_ledger)
        await patiently(self.broker.connect)
        await patiently(self.heartbeat)

    async def _prepare_ledger(self) -> None:
        await migrate(self.database)
        await readers.enrol(self.database, list(self.configuration.readers))

    async def heartbeat(self) -> None:
        await workers.heartbeat(self.database, self.id, self.role, self.polls)
        await self.read_settings()

    async def read_settings(self) -> None:
        if (settings := await readers.stored_settings(self.database)) != self._settings:
            self.configuration, self._settings = self._file.configuration(settings), settings

    def reader(self, name: str) -> Reader:
        """During a rollout another worker may know the reader, so not knowing it is an outage."""
        if name not in self.configuration.readers:
            raise Outage(f'reader "{name}" is not in the configuration of the {self.role}.')
        return self.configuration.readers[name]
