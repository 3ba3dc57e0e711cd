"""Brings the ledger's schema up to date from the numbered SQL files."""

from dataclasses import dataclass
from importlib.resources import files

from mailferry.errors import ConfigError
from mailferry.store.database import Connection, Database

_BOOKKEEPING = """\
CREATE SCHEMA IF NOT EXISTS mailferry;
CREATE TABLE mailferry.migrations (number integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
"""


@dataclass(frozen=True)
class Migration:
    number: int
    name: str
    sql: str


def all_migrations() -> list[Migration]:
    migrations = [Migration(0, "000_bookkeeping.sql", _BOOKKEEPING)]
    for file in sorted(files(__package__).joinpath("migrations").iterdir(), key=lambda file: file.name):
        migrations.append(Migration(int(file.name[:3]), file.name, file.read_text()))
    return migrations


def script(migration: Migration) -> str:
    return f"{migration.sql}\nINSERT INTO mailferry.migrations (number) VALUES ({migration.number});\n"


async def pending_migrations(connection: Connection) -> list[Migration]:
    known = all_migrations()
    # pg_tables, unlike to_regclass, sees a table that was created while this session waited for the lock.
    if not await connection.fetchval(
        "SELECT true FROM pg_tables WHERE (schemaname, tablename) = ('mailferry', 'migrations')"
    ):
        return known
    applied = {row["number"] for row in await connection.fetch("SELECT number FROM mailferry.migrations")}
    if max(applied, default=0) > known[-1].number:
        raise ConfigError("the ledger was written by a newer mailferry. Upgrade this installation.")
    return [migration for migration in known if migration.number not in applied]


async def migrate(database: Database) -> list[Migration]:
    """Applies what is missing and returns it. Safe when many workers start together."""
    async with database.transaction() as connection:
        await connection.execute("SELECT pg_advisory_xact_lock(hashtext('mailferry.migrations'))")
        pending = await pending_migrations(connection)
        for migration in pending:
            await connection.execute(script(migration), timeout=3600)
    return pending
