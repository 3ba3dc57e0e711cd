"""Runs a person's own SQL in the ledger's database."""

import os
import shutil
import signal
import subprocess
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import asyncpg

from mailferry.embedded.postgres import Postgres
from mailferry.errors import ConfigError, MailferryError
from mailferry.operations.services import named_services
from mailferry.store.database import Database


@dataclass(frozen=True)
class Answer:
    columns: list[str]
    rows: list[tuple[Any, ...]]
    more: bool = False
    status: str = ""
    """What Postgres says of a statement that returns no rows."""


async def run_query(database: Database, query: str, limit: int | None) -> Answer:
    async with database.connection() as connection:
        try:
            statement = await connection.prepare(query)
            if not (columns := [column.name for column in statement.get_attributes()]):
                return Answer([], [], status=await connection.execute(query))
            async with connection.transaction():
                rows = await (await statement.cursor()).fetch(limit + 1) if limit else await statement.fetch()
        except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            if connection.is_closed():
                raise
            advice = getattr(error, "hint", None) or ""
            raise MailferryError(f"Postgres refused the query: {error.args[0]}. {advice}".strip()) from None
    return Answer(columns, list(map(tuple, rows[:limit])), more=len(rows) > (limit or len(rows)))


def open_psql(url: str) -> int:
    """The password travels in the environment, which other users cannot read, unlike the command line."""
    if not (psql := shutil.which("psql") if named_services() else Postgres.program.prefix / "bin/psql"):
        raise ConfigError('psql is not installed. Install it, or give a query: mailferry sql "SELECT ..."')
    parts = urlsplit(url)
    login, at, place = parts.netloc.rpartition("@")
    user, _, password = login.partition(":")
    options = dict(parse_qsl(parts.query))
    password = options.pop("password", unquote(password))
    public = f"{parts.scheme}://{user}{at}{place}{parts.path}?{urlencode(options, quote_via=quote)}".rstrip("?")
    previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is psql's, to cancel a query
    try:
        return subprocess.call([psql, public], env=os.environ | ({"PGPASSWORD": password} if password else {}))
    finally:
        signal.signal(signal.SIGINT, previous)
