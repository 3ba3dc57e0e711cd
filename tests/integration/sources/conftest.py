import psycopg
import pytest

from tests.integration.sources.feeds import Queue
from tests.integration.sources.polling import polling_on
from tests.services.postgres import fresh_database
from tests.services.rabbitmq import fresh_vhost


@pytest.fixture(scope="module")
def ledger_url(shared_servers):
    with fresh_database(shared_servers.postgres()) as url:
        yield url


@pytest.fixture(scope="module")
def producers_url(shared_servers):
    """A virtual host that is not mailferry's own."""
    with fresh_vhost(*shared_servers.rabbitmq()) as url:
        yield url


@pytest.fixture
async def polling(ledger_url):
    async with polling_on(ledger_url) as polling:
        yield polling
    with psycopg.connect(ledger_url) as connection:
        for table in ("originals", "emails", "readers", "accounts", "connection_slots"):
            connection.execute(f"DELETE FROM mailferry.{table}")


@pytest.fixture
def queue(producers_url):
    return Queue(producers_url)
