"""The table that a Postgres writer fills: finding it, reading its columns, creating it and widening it."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from mailferry.errors import ConfigError
from mailferry.store import receipts
from mailferry.store.database import Connection, quote
from mailferry.store.migrate import all_migrations
from mailferry.writers.feed import pair

_LONGEST_NAME = 63
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")

# A user called mailferry has the ledger's schema first on its search path. A table that its user made there is
# filled, but none is created there, and none of the ledger's own is taken for the target.
_LOCATE = """
WITH schemas AS (
    SELECT name, rank
    FROM unnest(CASE WHEN $1 = '' THEN current_schemas(false)::text[] ELSE ARRAY[$1, lower($1)] END)
        WITH ORDINALITY AS path (name, rank))
SELECT s.name AS schema, c.relname, n.oid IS NOT NULL AS has_schema,
    (SELECT count(*) = 2 FROM pg_class
     WHERE relnamespace = n.oid AND relname IN ('mailferry_receipts', 'mailferry_versions')) AS has_bookkeeping
FROM schemas s
LEFT JOIN pg_namespace n ON n.nspname = s.name
LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname IN ($2::text::name, lower($2::text)::name)
WHERE NOT ($3 AND s.name = 'mailferry' AND ((c.oid IS NULL AND $1 = '') OR lower($2::text) = ANY($4::text[])))
ORDER BY c.oid IS NULL, n.oid IS NULL, s.rank, c.relname <> $2::text::name LIMIT 1
"""

_COLUMNS = """
WITH RECURSIVE columns AS (
    SELECT attnum, attname, atttypid AS type, atttypmod AS modifier, attnotnull AS required,
        atthasdef OR attidentity <> '' AS fills_itself, attgenerated <> '' AS generated
    FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, attname, typbasetype, typtypmod, required OR typnotnull,
        fills_itself OR typdefault IS NOT NULL, generated
    FROM columns JOIN pg_type t ON t.oid = type AND typtype = 'd')
SELECT attname, typname, modifier, typcategory = 'S', required, fills_itself, generated
FROM columns JOIN pg_type t ON t.oid = type AND typtype <> 'd' ORDER BY attnum
"""


class Column(NamedTuple):
    name: str
    type: str
    modifier: int
    is_text: bool
    required: bool
    fills_itself: bool
    generated: bool


@dataclass(frozen=True)
class Target:
    schema: str
    name: str
    exists: bool
    has_schema: bool
    has_bookkeeping: bool
    in_ledger: bool

    @property
    def sql(self) -> str:
        return f"{quote(self.schema)}.{quote(self.name)}"

    @property
    def receipts(self) -> str:
        return receipts.IN_LEDGER if self.in_ledger else f"{quote(self.schema)}.mailferry_receipts"

    @property
    def versions(self) -> str:
        return "mailferry.versions" if self.in_ledger else f"{quote(self.schema)}.mailferry_versions"


@cache
def _ledger_tables() -> list[str]:
    return re.findall(r"CREATE TABLE mailferry\.(\w+)", "".join(migration.sql for migration in all_migrations()))


async def locate(connection: Connection, table: str, in_ledger: bool) -> Target:
    """Where the table is, or would be created."""
    schema, _, name = table.rpartition(".")
    row = await connection.fetchrow(_LOCATE, schema, name, in_ledger, _ledger_tables())
    if row is None:
        raise ConfigError(f'there is no schema to keep table "{table}" in. Name one, as in "public.{name}".')
    found = row["relname"]
    return Target(
        row["schema"], found or name, bool(found), row["has_schema"], in_ledger or row["has_bookkeeping"], in_ledger
    )


async def columns_of(connection: Connection, target: Target) -> tuple[Column, ...]:
    """Domains appear as their base types."""
    return tuple([Column(*row) for row in await connection.fetch(_COLUMNS, target.sql)])


async def lock_out_other_creators(connection: Connection) -> None:
    await connection.execute("SELECT pg_advisory_xact_lock(hashtext('mailferry.create'))")


async def create_bookkeeping(connection: Connection, target: Target) -> None:
    """The schema, and in another database than the ledger's the two tables that the ledger would have."""
    if not target.has_schema:
        await connection.execute(f"CREATE SCHEMA {quote(target.schema)}")
    if not target.has_bookkeeping:
        await connection.execute(f"""
            CREATE TABLE IF NOT EXISTS {target.receipts} (
                import_id uuid, writer text, written_at timestamptz NOT NULL DEFAULT now(),
                PRIMARY KEY (import_id, writer));
            CREATE TABLE IF NOT EXISTS {target.versions} (
                target regclass, key bytea, arrived_at timestamptz NOT NULL, email_id bigint NOT NULL,
                PRIMARY KEY (target, key))""")


async def create(connection: Connection, target: Target, types: Mapping[str, str]) -> None:
    columns = ", ".join(f"{quote(name)} {kind}" for name, kind in types.items())
    await connection.execute(f"CREATE TABLE {target.sql} ({columns})")


async def widen(connection: Connection, target: Target, types: Mapping[str, str]) -> None:
    columns = ", ".join(f"ADD {quote(name)} {kind}" for name, kind in types.items())
    await connection.execute(f"ALTER TABLE {target.sql} {columns}")


def column_names(fields: Sequence[str], existing: Sequence[str] = ()) -> dict[str, str]:
    """Each field's column: an existing one, or else the name to create it under."""
    alike = Counter(_cut(name).casefold() for name in fields)
    known = {name.casefold() for name in existing}

    def spelled(name: str) -> str:
        if name in _SYSTEM_COLUMNS:
            return name if name in known else _marked(name)
        if _cut(name) != name and (alike[_cut(name).casefold()] > 1 or _marked(name).casefold() in known):
            return _marked(name)
        return _cut(name)

    spellings = {name: spelled(name) for name in fields}
    found = pair(spellings.values(), existing)
    return {name: found.get(spelling, spelling) for name, spelling in spellings.items()}


def _cut(name: str, size: int = _LONGEST_NAME) -> str:
    return name.encode()[:size].decode(errors="ignore")


def _marked(name: str) -> str:
    """Depends on the whole name alone, so the order of a file's columns cannot swap two of them."""
    return f"{_cut(name, _LONGEST_NAME - 9)}_{hashlib.sha256(name.casefold().encode()).hexdigest()[:8]}"


async def lacking_rights(connection: Connection, target: Target, mode: str) -> list[str]:
    """What the user would have to be granted, as `RIGHT on kind name`."""
    database = await connection.fetchval("SELECT current_database()")
    needed = [("USAGE", "schema", target.schema) if target.has_schema else ("CREATE", "database", database)]
    if mode != "append":
        needed.append(("TEMPORARY", "database", database))
    if target.has_schema and not (target.exists and target.has_bookkeeping):
        needed.append(("CREATE", "schema", target.schema))
    if target.exists:
        rights = {"append": (), "upsert": ("SELECT", "UPDATE"), "replace": ("SELECT", "DELETE")}[mode]
        needed += [(right, "table", target.sql) for right in ("INSERT", *rights)]
    if target.has_bookkeeping and not target.in_ledger:
        needed += [(right, "table", target.receipts) for right in ("SELECT", "INSERT", "DELETE")]
    return [
        f"{right} on {kind} {name}"
        for right, kind, name in needed
        if not await connection.fetchval(f"SELECT has_{kind}_privilege($1::text, $2)", name, right)
    ]
