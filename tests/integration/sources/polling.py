"""One reader's source against a real ledger, with no workers around it."""

import uuid
from contextlib import asynccontextmanager

from mailferry.config.configuration import Configuration
from mailferry.contracts.parcels import decompress
from mailferry.errors import Outage
from mailferry.selection.emails import filters_digest
from mailferry.sources.allowance import Standing
from mailferry.sources.intake import Intake
from mailferry.sources.registry import Sources
from mailferry.store import readers, workers
from mailferry.store.database import Database
from mailferry.store.migrate import migrate


class Polling:
    def __init__(self, database):
        self.database = database
        self.broker_is_away = False
        self.source = None
        self._worker = str(uuid.uuid4())
        self._opened = []

    def open(self, server, *, acknowledges=False, **options):
        """As a process that has just started."""
        self.configuration = Configuration.model_validate(
            {"servers": {"shop": server}, "readers": {"orders": {"server": "shop", **options}}}
        )
        self._opened.append(sources := Sources(Standing(self.database, self._worker, acknowledges)))
        source = sources.open(self.configuration, "orders")
        self.source = self.source if acknowledges else source
        return source

    async def poll(self):
        database, reader = self.database, self.configuration.readers["orders"]
        await workers.heartbeat(database, self._worker, "poller", ["orders"])
        await database.execute("UPDATE mailferry.readers SET lease = $1", self._worker)
        scan = await readers.begin_scan(database, "orders", self._worker)
        if scan.mailbox != (mailbox := self.configuration.mailbox("orders")):
            scan = await readers.establish(database, scan, mailbox, await self.source.starting_point())
        if scan.filters != filters_digest(reader):
            scan = await readers.reconsider(database, scan, filters_digest(reader))
        await self.source.poll(Intake(database, reader, scan, self._publish))
        return await self.rows()

    async def rows(self):
        rows = await self.database.fetch(
            """
            SELECT email.*, content, letter.code, letter.reason AS verdict FROM mailferry.emails AS email
            LEFT JOIN mailferry.originals ON originals.email_id = email.id
            LEFT JOIN mailferry.dead_letters AS letter ON letter.email_id = email.id ORDER BY email.id
            """
        )
        return [dict(row, content=row["content"] and decompress(row["content"])) for row in rows]

    async def settle_all(self):
        await self.database.execute("UPDATE mailferry.emails SET state = 'acknowledged' WHERE state = 'open'")

    async def close(self):
        for sources in self._opened:
            await sources.close()

    async def _publish(self, _event):
        if self.broker_is_away:
            raise Outage("the broker is unavailable")


@asynccontextmanager
async def polling_on(postgres_url):
    database = Database(postgres_url)
    polling = Polling(database)
    try:
        await migrate(database)
        await readers.enrol(database, ["orders"])
        yield polling
    finally:
        await polling.close()
        await database.close()


def column(rows, name):
    return [row[name] for row in rows]
