"""Stores a batch's records and receipts in one transaction of the target database."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import groupby
from typing import Any

import asyncpg

from mailferry.config.writers import PostgresOptions
from mailferry.contracts.records import ParsedEmail
from mailferry.errors import BadEmail, ConfigError, Outage
from mailferry.store import receipts
from mailferry.store.database import Connection, Database, quote
from mailferry.writers.clients import Clients
from mailferry.writers.feed import Feed
from mailferry.writers.postgres import target as targets
from mailferry.writers.postgres.cells import sql_type
from mailferry.writers.postgres.connecting import database_for
from mailferry.writers.postgres.copying import Part, Plan, copy, is_bad_data, make_plan, refusal
from mailferry.writers.postgres.merging import Merge, key_columns
from mailferry.writers.postgres.stalls import transaction
from mailferry.writers.postgres.target import Column, Target


class _NeedsTable(Exception):
    """The table does not exist."""


class _NeedsColumns(Exception):
    """An email of this batch adds columns."""


class PostgresWriter:
    """The table is read afresh, under a lock, for each batch: its owner may alter or drop it at any time.

    Locks are taken in one order: creation, the table, merging, receipts.
    """

    def __init__(self, feed: Feed, options: PostgresOptions, clients: Clients) -> None:
        self.name = options.name
        self._feed, self._options, self._clients = feed, options, clients

    async def write(self, emails: Sequence[ParsedEmail]) -> dict[int, BadEmail]:
        batch = sorted({email.import_id: email for email in emails}.values(), key=lambda email: email.id)
        async with self._database() as database:
            return await self._write(database, batch) if batch else {}

    async def _write(self, database: Database, emails: list[ParsedEmail]) -> dict[int, BadEmail]:
        refused: dict[int, BadEmail] = {}
        batches, may_reshape = [emails], False
        while batches:
            batch = batches.pop()
            try:
                # The table changes shape only together with one email's rows, so a refused email leaves no trace.
                refused |= await self._store(database, batch, may_reshape and len(batch) == 1)
                may_reshape = False
            except _NeedsTable:
                await self._feed.wait_to_set_columns(emails[0].id, lambda: self._exists(database))
                batches += [part for part in (batch[1:], batch[:1]) if part]
                may_reshape = True
            except (_NeedsColumns, BadEmail) as error:
                may_reshape = len(batch) == 1 and isinstance(error, _NeedsColumns)
                if len(batch) > 1:
                    batches += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
                elif isinstance(error, BadEmail):
                    refused[batch[0].id] = error
                else:
                    batches.append(batch)
        return refused

    async def _store(self, database: Database, emails: list[ParsedEmail], reshape: bool) -> dict[int, BadEmail]:
        """One transaction. Returns the emails whose columns do not fit; raises BadEmail if some email's rows do not."""
        parts: list[Part] = []
        try:
            async with transaction(database) as connection:
                target = await self._lock(connection, database, reshape)
                claimed = await receipts.claim(connection, target.receipts, self.name, [e.import_id for e in emails])
                emails = [email for email in emails if email.import_id in claimed and self._feed.tables(email)]
                if not emails:
                    return {}
                if not target.exists:
                    if not reshape:
                        raise _NeedsTable
                    await self._create(connection, target, emails[0])
                columns = await targets.columns_of(connection, target)
                if reshape:
                    columns = await self._widen(connection, target, columns, emails[0])
                parts, refused = self._plan(emails, columns)
                if refused and reshape:
                    raise refused[emails[0].id]
                if refused:
                    unfit = [email.import_id for email in emails if email.id in refused]
                    await receipts.release(connection, target.receipts, self.name, unfit)
                await self._fill(connection, target, columns, parts)
                return refused
        except asyncpg.PostgresError as error:
            if is_bad_data(error):
                raise refusal(error, parts) from None
            raise

    async def _locate(self, connection: Connection, database: Database) -> Target:
        return await targets.locate(connection, self._options.table, database is self._clients.ledger)

    async def _exists(self, database: Database) -> bool:
        async with database.connection() as connection:
            return (await self._locate(connection, database)).exists

    async def _lock(self, connection: Connection, database: Database, reshape: bool) -> Target:
        target = await self._locate(connection, database)
        if not target.has_bookkeeping or (reshape and not target.exists):
            await targets.lock_out_other_creators(connection)
            target = await self._locate(connection, database)
            await targets.create_bookkeeping(connection, target)
        if target.exists:
            # Adding a column needs the stronger lock, and two writers that each upgraded theirs would deadlock.
            await connection.execute(f"LOCK {target.sql} IN {'ACCESS' if reshape else 'ROW'} EXCLUSIVE MODE")
            if self._options.mode != "append":
                await connection.execute("SELECT pg_advisory_xact_lock(hashtext($1))", f"mailferry.merge {target.sql}")
        return target

    async def _create(self, connection: Connection, target: Target, email: ParsedEmail) -> None:
        tables = self._feed.tables(email)
        names = targets.column_names(self._feed.first_fields(tables))
        await targets.create(connection, target, {column: sql_type(name, tables) for name, column in names.items()})
        if self._options.mode != "append":
            # A dropped table's versions are of no more use.
            await connection.execute(f"DELETE FROM {target.versions} WHERE target NOT IN (SELECT oid FROM pg_class)")
        if self._options.key or self._options.scope:
            plan = make_plan(self._feed, tables[0], await targets.columns_of(connection, target), self._described)
            key = ", ".join(map(quote, key_columns(self._options, Part(email, tables[0], plan))))
            await connection.execute(
                f"ALTER TABLE {target.sql} ADD PRIMARY KEY ({key})"
                if self._options.key
                else f"CREATE INDEX ON {target.sql} ({key})"
            )

    async def _widen(
        self, connection: Connection, target: Target, columns: tuple[Column, ...], email: ParsedEmail
    ) -> tuple[Column, ...]:
        tables = self._feed.tables(email)
        for table in tables:
            if new := make_plan(self._feed, table, columns, self._described).to_add:
                await targets.widen(connection, target, {new[name]: sql_type(name, tables) for name in new})
                added = (await targets.columns_of(connection, target))[len(columns) :]
                # This email's earlier files are not at fault for lacking what its later ones bring.
                columns += tuple(column._replace(fills_itself=True) for column in added)
        return columns

    def _plan(self, emails: list[ParsedEmail], columns: Sequence[Column]) -> tuple[list[Part], dict[int, BadEmail]]:
        plans: dict[tuple[Any, ...], Plan] = {}
        parts: list[Part] = []
        refused = {}
        for email in emails:
            start = len(parts)
            try:
                for table in self._feed.tables(email):
                    shape = (table.columns, table.sparse, *table.types.items())
                    if (plan := plans.get(shape)) is None:
                        plan = make_plan(self._feed, table, columns, self._described)
                        if plan.to_add:
                            raise _NeedsColumns
                        key_columns(self._options, Part(email, table, plan))
                        plans[shape] = plan
                    parts.append(Part(email, table, plan))
            except BadEmail as error:
                refused[email.id] = error
                del parts[start:]
        return parts, refused

    async def _fill(self, connection: Connection, target: Target, columns: Sequence[Column], parts: list[Part]) -> None:
        if self._options.mode == "append":
            for _, run in groupby(parts, lambda part: part.plan.columns):
                await copy(connection, target.schema, target.name, list(run))
        elif parts:
            await Merge(connection, target, columns, self._options, parts).run()

    @property
    def _described(self) -> str:
        return f'table "{self._options.table}"'

    @asynccontextmanager
    async def _database(self) -> AsyncIterator[Database]:
        """What is left of Postgres's errors here is about the set-up, not the data."""
        with self._feed.named_in_errors():
            try:
                yield database_for(self._options, self._clients)
            except asyncpg.InsufficientPrivilegeError as error:
                raise Outage(f"{error.args[0]}. Grant that right to the database user.") from None
            except (asyncpg.UndefinedTableError, asyncpg.DuplicateTableError, asyncpg.InvalidSchemaNameError) as error:
                raise Outage(f"{error.args[0]}. It changed just now, or the ledger is not migrated.") from None
            except (asyncpg.SyntaxOrAccessError, asyncpg.FeatureNotSupportedError) as error:
                raise ConfigError(f"cannot fill {self._described}: {error.args[0]}.") from None

    async def check(self) -> None:
        async with self._database() as database, database.connection() as connection:
            target = await self._locate(connection, database)
            if lacking := await targets.lacking_rights(connection, target, self._options.mode):
                raise Outage(f"the database user lacks {' and '.join(lacking)}. Grant that, then check again.")
            if target.exists:
                existing = [column.name for column in await targets.columns_of(connection, target)]
                for name, column in targets.column_names(self._options.key or self._options.scope, existing).items():
                    if column not in existing:
                        raise ConfigError(f'{self._described} has no column "{name}". Correct key or scope.')
