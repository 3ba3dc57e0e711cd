import asyncio

import pytest

from mailferry.errors import Outage
from mailferry.store.database import Database
from tests.services import Proxy


async def test_a_database_that_falls_silent_while_an_old_statement_is_closed_is_an_outage(postgres_url, monkeypatch):
    monkeypatch.setattr("mailferry.store.database._PLAN_LIFE", 0.1)
    with Proxy.before(postgres_url) as proxy:
        database = Database(proxy.route(postgres_url), size=1, timeout=2)
        await database.value("SELECT 1")
        await asyncio.sleep(0.3)
        proxy.black_hole_from(b"C")  # the protocol's Close

        with pytest.raises(Outage, match="did not answer in time"):
            await asyncio.wait_for(database.value("SELECT 2"), 20)

        proxy.restore()
        assert await database.value("SELECT 3") == 3
        await database.close()
