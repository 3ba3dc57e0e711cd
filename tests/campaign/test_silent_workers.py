"""Moments too brief for the campaign's dice to hit often."""

import asyncio

import pytest

from mailferry.errors import Outage
from mailferry.store.database import Database
from tests.campaign.installation import Link


@pytest.fixture
async def database(postgres_url):
    database = Database(postgres_url)
    await database.execute("CREATE TABLE position AS SELECT 1 AS uid")
    yield database
    await database.close()


async def test_a_worker_silent_between_preparing_and_running_a_statement_loses_its_locks(database):
    free = "SELECT count(*) FROM (SELECT FROM position FOR UPDATE SKIP LOCKED) AS unlocked"
    with pytest.raises(Outage):
        async with database.transaction() as silent:
            await silent.execute("SELECT FROM position FOR UPDATE")
            await silent.prepare("UPDATE position SET uid = $1")
            await database.end_stalled_sessions()
            assert await database.value(free) == 0
            async with asyncio.timeout(8):
                while not await database.value(free):
                    await database.end_stalled_sessions(silence=0)
            unlocked = True
    assert unlocked


async def test_a_cancellation_is_not_lost_with_the_connection(database):
    async def work():
        async with database.connection() as connection:
            connection.terminate()
            asyncio.current_task().cancel()
            await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(work())


async def test_one_silent_connection_condemns_the_rest_of_its_pool(postgres_url):
    with Link.before(postgres_url) as link:
        database = Database(link.route(postgres_url), timeout=2)
        async with database.connection(), database.connection(), database.connection():
            link.strand()
        with pytest.raises(Outage):
            await database.value("SELECT 1")
        async with database.connection() as first, database.connection() as second:
            assert [await first.fetchval("SELECT 1"), await second.fetchval("SELECT 2")] == [1, 2]
        link.cut()
        await database.close()


async def test_a_database_that_falls_silent_while_an_old_statement_is_closed_is_an_outage(postgres_url, monkeypatch):
    monkeypatch.setattr("mailferry.store.database._PLAN_LIFE", 0.1)
    with Link.before(postgres_url) as link:
        database = Database(link.route(postgres_url), size=1, timeout=2)
        await database.value("SELECT 1")
        await asyncio.sleep(0.3)
        link.black_hole_from(b"C")  # the protocol's Close

        with pytest.raises(Outage, match="did not answer in time"):
            await asyncio.wait_for(database.value("SELECT 2"), 20)

        link.restore()
        assert await database.value("SELECT 3") == 3
        await database.close()


async def test_a_session_ended_inside_a_transaction_is_not_asked_to_roll_back(database, caplog):
    """The server's last words have arrived, and the end of the connection has not."""
    with Link.before(database.url) as link:
        link.passes_on_closing = False
        doomed = Database(link.route(database.url))
        with pytest.raises(Outage):
            async with doomed.transaction() as connection:
                await database.execute("SELECT pg_terminate_backend($1, 5000)", connection.get_server_pid())
                await asyncio.sleep(0.2)
                await connection.copy_to_table("position", source=memoryview(b"2\n"))
        await doomed.close()
        link.cut()
    assert "active transaction" not in caplog.text
