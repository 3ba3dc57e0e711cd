"""Drives an ImapSource in this process, against Dovecot behind a scripted proxy and a real ledger."""

import asyncio
import uuid

import pytest

from mailferry.config.configuration import Configuration
from mailferry.sources.allowance import Standing
from mailferry.sources.intake import Intake
from mailferry.sources.registry import Sources
from mailferry.store import readers, workers
from mailferry.store.database import Database
from mailferry.store.migrate import migrate
from tests.services.oauth import token_server
from tests.services.postgres import fresh_database
from tests.services.scripted_imap import ScriptedImap
from tests.services.site import imap_server, reader


class Reading:
    """One reader, with a worker of its own unless `beside` shares another's."""

    def __init__(self, standing, sources, server, options):
        self.name = f"orders-{uuid.uuid4().hex[:8]}"
        self.standing, self.sources, self.database = standing, sources, standing.database
        document = {"servers": {"shop": server}, "readers": {self.name: reader(**options)}}
        self.configuration = Configuration.model_validate(document)
        self.reader = self.configuration.readers[self.name]
        self.source = sources.open(self.configuration, self.name)

    async def poll(self):
        """Returns the UIDs that this poll handed to the parser."""
        database, worker, published = self.database, self.standing.worker, []

        async def publish(event):
            published.extend(email.id for email in event.emails)

        await readers.enrol(database, [self.name])
        await database.execute("UPDATE mailferry.readers SET lease = $2 WHERE name = $1", self.name, worker)
        scan = await readers.begin_scan(database, self.name, worker)
        if not scan.mailbox:
            start = await self.source.starting_point()
            scan = await readers.establish(database, scan, self.configuration.mailbox(self.name), start)
        await self.source.poll(Intake(database, self.reader, scan, publish))
        rows = await database.fetch("SELECT uid FROM mailferry.emails WHERE id = ANY($1) ORDER BY uid", published)
        return [row["uid"] for row in rows]

    async def states(self):
        return dict(await self.database.fetch("SELECT uid, state FROM mailferry.emails WHERE reader = $1", self.name))

    async def confirm(self, uids, mailbox):
        uidvalidity = mailbox.uidvalidity(self.reader.folder)
        return await self.source.apply(self.reader.on_success, uidvalidity, list(map(str, uids)))

    async def check(self):
        await self.source.check((steps := []).append)
        return steps


@pytest.fixture(scope="session")
def ledger_url(shared_servers):
    with fresh_database(shared_servers.postgres()) as url:
        yield url


@pytest.fixture
def proxy(mailbox):
    with ScriptedImap(mailbox.port) as proxy:
        yield proxy


@pytest.fixture
async def reading(ledger_url, mailbox, proxy):
    """`await reading(server={...}, **options)`. With `account`, that mailbox is reached without the proxy."""
    database, opened = Database(ledger_url), []
    await migrate(database)

    async def open_reader(*, server=None, account=None, beside=None, role="poller", **options):
        server = (imap_server(account) if account else imap_server(mailbox, port=proxy.port)) | (server or {})
        if "oauth" in server:
            del server["password"]
        if beside:
            return Reading(beside.standing, beside.sources, server, options)
        standing = Standing(database, str(uuid.uuid4()), acknowledges=role == "acknowledger")
        opened.append(each := Reading(standing, Sources(standing), server, options))
        await workers.heartbeat(database, standing.worker, role, [each.name])
        await database.execute("UPDATE mailferry.workers SET alive_until = now() + interval '1h'")
        return each

    yield open_reader
    for each in opened:
        await each.sources.close()
        await workers.leave(database, each.standing.worker)
    await database.close()


@pytest.fixture
async def watching(reading):
    """Starts a reader's IDLE, and gives the event that it sets."""
    tasks = []

    def watch(each):
        tasks.append(task := asyncio.create_task(each.source.watch((woken := asyncio.Event()).set)))
        return woken, task

    yield watch
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.fixture(scope="session")
def shared_token_server():
    with token_server() as server:
        yield server


@pytest.fixture
def tokens(shared_token_server):
    shared_token_server.reset()
    return shared_token_server
