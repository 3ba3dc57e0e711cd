from functools import partial

import pytest

from mailferry.store.database import Database
from mailferry.store.migrate import migrate
from mailferry.writers import Destinations
from tests.integration.writers.receiver import Receiver
from tests.integration.writers.samples import open_writer
from tests.services.postgres import fresh_database


@pytest.fixture(scope="module")
def ledger_url(shared_servers):
    """One database for a module, emptied for each test: much quicker than one each."""
    with fresh_database(shared_servers.postgres()) as url:
        yield url


@pytest.fixture
async def ledger(ledger_url):
    database = Database(ledger_url)
    await migrate(database)
    await database.execute(
        'DROP TABLE IF EXISTS orders, "Orders"; DROP DOMAIN IF EXISTS amount; DELETE FROM mailferry.receipts'
    )
    yield database
    await database.close()


@pytest.fixture
async def writer(ledger):
    """Opens a writer from its options, and the reader's as keywords."""
    destinations = Destinations(ledger, "")
    yield partial(open_writer, destinations)
    await destinations.close()


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server
