"""Throwaway databases on a real Postgres."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg

from mailferry.embedded.postgres import Postgres

__all__ = ["EMAIL_ROWS_READ", "Postgres", "email_rows_read", "fresh_database"]

EMAIL_ROWS_READ = """
    SELECT seq_tup_read AS scanned,
        (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = tables.relid) AS looked_up
    FROM pg_stat_user_tables AS tables WHERE relname = 'emails'
"""


async def email_rows_read(database) -> int:
    """So far. The database must have one connection, as no other's counts are flushed."""
    await database.execute("SELECT pg_stat_force_next_flush()")
    (read,) = await database.fetch(EMAIL_ROWS_READ)
    return read["scanned"] + read["looked_up"]


@contextmanager
def fresh_database(server_url: str) -> Iterator[str]:
    name = f"test_{uuid.uuid4().hex}"
    _execute(server_url, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        _execute(server_url, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


def _execute(url: str, statement: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)
