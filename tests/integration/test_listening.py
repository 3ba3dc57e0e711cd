import asyncio

from mailferry.store import readers
from mailferry.store.database import Database
from mailferry.store.migrate import migrate


async def test_a_poller_hears_of_a_setting_and_notices_losing_its_ear(postgres_url):
    database, heard = Database(postgres_url), asyncio.Event()
    await migrate(database)
    await readers.enrol(database, ["orders"])
    listening = asyncio.create_task(readers.listen_for_changes(database, heard.set))
    listener = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
    async with asyncio.timeout(30):
        while not (pid := await database.value(f"{listener} AND state = 'idle'")):
            await asyncio.sleep(0.01)
        await database.execute("""UPDATE mailferry.readers SET settings = '{"batch_size": 1}'""")
        await heard.wait()
        await database.execute("SELECT pg_terminate_backend($1)", pid)
        await listening
    assert await readers.stored_settings(database) == {"orders": {"batch_size": 1}}
    await database.close()
