"""Matches an email's tables to the target's columns, and copies their rows."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import asyncpg

from mailferry.contracts.records import EML_FIELD_NAMES, ParsedEmail, Table
from mailferry.errors import BadEmail
from mailferry.store.database import Connection
from mailferry.writers.feed import Feed, origin, place
from mailferry.writers.layout import PIECE, Layout, join_columns, split_cells
from mailferry.writers.postgres.cells import Unfit, converter, needs_converting
from mailferry.writers.postgres.target import Column, column_names

_BLOCK = 4 * PIECE
# Data, constraint, size-limit, check-option and trigger errors.
_BAD_DATA_CLASSES = ("21", "22", "23", "27", "44", "54", "P0")
# Postgres's own messages quote the cell, so they are never passed on.
_FAULTS = {
    "22001": "the text is too long for the column",
    "22003": "the number is out of the column's range",
    "22007": "it is not a valid date or time",
    "22008": "it is not a valid date or time",
    "22021": "it holds a character that Postgres cannot store",
    "22P02": "the value is not of the column's type",
    "22P05": "it holds a character that the database's encoding lacks",
    "23502": "a NOT NULL column would be empty",
    "23503": "it refers to a row that does not exist, or another table refers to a row it replaces",
    "23505": "a row with the same key exists",
    "23514": "it fails a check",
    "54000": "the row or its key is too large",
    "54011": "there are more columns than a table can have",
    "P0001": "a trigger refused it, for a reason given in the database's log",
}


@dataclass(frozen=True, slots=True)
class Plan:
    """How tables of one shape go into the target. Fields keep the file's order, so rows need no splitting."""

    fields: tuple[str, ...]
    columns: tuple[str, ...]
    to_add: dict[str, str]
    typed: list[tuple[int, Column]]
    layout: Layout


class Part(NamedTuple):
    email: ParsedEmail
    table: Table
    plan: Plan


def make_plan(feed: Feed, table: Table, columns: Sequence[Column], target: str) -> Plan:
    wanted = set(feed.fields(table))
    existing = {column.name: column for column in columns}
    names = column_names([name for name in table.columns + EML_FIELD_NAMES if name in wanted], list(existing))
    to_add = feed.to_add(table, [name for name, column in names.items() if column not in existing], target)
    filled = {name: existing[column] for name, column in names.items() if column in existing}
    unfilled = existing.keys() - names.values()
    feed.allow_missing(table, [c.name for c in columns if c.name in unfilled and not c.fills_itself], target)
    for name, column in filled.items():
        if column.generated:
            raise BadEmail(
                "generated_column",
                f'{origin(table)}: {target} computes column "{column.name}" itself. '
                f'Add "{name}" to the writer\'s exclude.',
            )
    if not to_add and all(name in EML_FIELD_NAMES for name in filled) and (not filled or wanted & set(table.columns)):
        raise BadEmail("no_fields", f"{origin(table)}: {target} has none of its columns. Check the file's headings.")
    typed = [
        (at, column)
        for at, (name, column) in enumerate(filled.items())
        if needs_converting(column, table.types.get(name, "text"))
    ]
    return Plan(
        tuple(filled),
        tuple(column.name for column in filled.values()),
        {name: names[name] for name in to_add},
        typed,
        Layout(table.columns, tuple(filled)),
    )


def time_allowed(parts: Sequence[Part]) -> float:
    """Seconds for one statement over these rows: ample for a slow server, yet an end to waiting for a dead one."""
    return 60 + sum(len(part.table.rows) / 500_000 + part.table.count / 2000 for part in parts)


async def copy(
    connection: Connection, schema: str, table: str, parts: Sequence[Part], tag: tuple[str, int] | None = None
) -> None:
    """One COPY of parts that fill the same columns. `tag` is a column to number the parts in, and the first number."""
    try:
        await connection.copy_to_table(
            table,
            schema_name=schema,
            columns=[*parts[0].plan.columns, *(tag[:1] if tag else ())],
            source=_stream(parts, tag[1] if tag else None),
            timeout=time_allowed(parts),
        )
    except asyncpg.PostgresError as error:
        if is_bad_data(error):
            raise refusal(error, parts) from None
        raise


async def _stream(parts: Sequence[Part], first_number: int | None) -> AsyncIterator[bytes]:
    gathered, size = [], 0
    for index, (email, table, plan) in enumerate(parts):
        pieces = plan.layout.pieces(table, email.eml, "" if first_number is None else f"\t{first_number + index}")
        if plan.typed:
            pieces = _converted(pieces, table, plan, len(plan.fields) + (first_number is not None))
        for piece in pieces:
            gathered.append(piece)
            size += len(piece)
            if size >= PIECE:
                for block in gathered if len(piece) > _BLOCK else [b"".join(gathered)]:
                    for start in range(0, len(block), _BLOCK):
                        yield block[start : start + _BLOCK]
                        await asyncio.sleep(0)
                gathered, size = [], 0
    if gathered:
        yield b"".join(gathered)


def _converted(pieces: Iterable[bytes], table: Table, plan: Plan, width: int) -> Iterator[bytes]:
    converters = [(at, converter(column, table, plan.fields[at])) for at, column in plan.typed]
    rows_before = 0
    for piece in pieces:
        cells = split_cells(piece)
        changed = False
        for at, convert in converters:
            column, changes = cells[at::width], {}
            for cell in dict.fromkeys(column):
                try:
                    if (converted := convert(cell)) != cell:
                        changes[cell] = converted
                except Unfit as unfit:
                    where = place(table, rows_before + column.index(cell) + 1, plan.fields[at])
                    raise BadEmail("bad_value", f"{where}: {unfit}.") from None
            if changes:
                cells[at::width] = map(changes.get, column, column, strict=False)
                changed = True
        rows_before += len(cells) // width
        if not changed:
            yield piece
        elif max(map(len, cells)) < _BLOCK:
            yield join_columns([cells[at::width] for at in range(width)])
        else:  # joining would copy a huge cell twice more
            for number, cell in enumerate(cells, 1):
                yield from (cell, b"\t" if number % width else b"\n")


def is_bad_data(error: asyncpg.PostgresError) -> bool:
    return (error.sqlstate or "").startswith(_BAD_DATA_CLASSES)


def refusal(error: asyncpg.PostgresError, parts: Sequence[Part]) -> BadEmail:
    """Says where and why, as far as Postgres does."""
    details = error.as_dict()
    attachments = {origin(part.table) for part in parts}
    where = attachments.pop() if len(attachments) == 1 else "the email's records"
    column = details.get("column_name")
    if line := re.search(r"^COPY .*?, line (\d+)(?:, column (.*))?", details.get("context", ""), re.MULTILINE):
        row = int(line[1])
        for _, table, plan in parts:
            if row <= table.count:
                named = (name for name in plan.columns if (line[2] or "").startswith(f"{name}: "))
                where, column = place(table, row, max(named, key=len, default=column)), None
                break
            row -= table.count
    if column:
        where += f', column "{column}"'
    state = error.sqlstate or ""
    fault = _FAULTS.get(state, f"Postgres refused it ({type(error).__name__}, SQLSTATE {state})")
    if constraint := details.get("constraint_name"):
        fault += f' (constraint "{constraint}")'
    code = "constraint_violated" if state.startswith("23") else "bad_value"
    return BadEmail(code, f"{where}: {fault}. Ask for a corrected file, or change the table and replay the email.")
