"""What one reader hands to one writer: which records, which of their fields, and what to do when columns differ."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from msgspec.structs import replace

from mailferry.config.reading import Reading
from mailferry.config.writers import WriterOptions
from mailferry.contracts.records import EML_FIELD_NAMES, ParsedEmail, RecordKind, Table
from mailferry.errors import BadEmail, ConfigError, Outage
from mailferry.writers.layout import Layout
from mailferry.writers.selection import Selection, is_eml

_WAIT_FOR_A_TURN = 4
_is_unheaded = re.compile(r"column_\d+").fullmatch


class Feed:
    def __init__(
        self, reader: str, reading: Reading, options: WriterOptions, wait_for_earlier: Callable[[int], Awaitable[None]]
    ) -> None:
        self.reader = reader
        self.writer = options.name
        self.selection = Selection(options)
        self.kind: RecordKind = options.takes or (
            reading.format if reading.format in ("email", "attachments") else "data"
        )
        self.layout = lru_cache(64)(self._layout)
        self._reading = reading
        self._wait_for_earlier = wait_for_earlier

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        subject = f'reader "{self.reader}", writer "{self.writer}"'
        try:
            yield
        except Outage as outage:
            raise Outage(f"{subject}: {outage}", outage.retry_after) from None
        except ConfigError as error:
            raise ConfigError(f"{subject}: {error}") from None

    def tables(self, email: ParsedEmail) -> list[Table]:
        taken = []
        for at, table in enumerate(email.tables):
            if table.count and table.kind == self.kind:
                email.tables[at] = self._without_padding(table)  # in place, so that it is copied once
                taken.append(email.tables[at])
        return taken

    def _is_spare(self, name: str, table: Table) -> bool:
        """Whether it is a column without a heading, in a file that has headings."""
        if not _is_unheaded(name) or table.sparse or name in self._reading.fields:
            return False
        return not all(map(_is_unheaded, table.columns))

    def _without_padding(self, table: Table) -> Table:
        """Drops the empty columns that a delimiter at the end of each line leaves."""
        while (
            table.rows.endswith(b"\t\n")
            and self._is_spare(table.columns[-1], table)
            and table.rows.count(b"\t\n") == table.count
        ):
            table = replace(table, columns=table.columns[:-1], rows=table.rows.replace(b"\t\n", b"\n"))
        return table

    def fields(self, table: Table) -> tuple[str, ...]:
        """The fields to write, in order."""
        names = self.selection.of(table.columns)
        if self.selection.named and (absent := self.selection.named_but_absent(table.columns)):
            self.allow_missing(table, absent, f'the fields option of writer "{self.writer}"')
        if not names:
            raise BadEmail("no_fields", f'{origin(table)}: writer "{self.writer}" selects none of its fields.')
        return names

    def all_fields(self, tables: Iterable[Table]) -> tuple[str, ...]:
        """The fields of several tables as one set of columns."""
        columns: list[str] = []
        for table in tables:
            self.fields(table)
            known = pair(table.columns, columns)
            columns += [name for name in table.columns if name not in known]
        return self.selection.of(tuple(columns))

    def first_fields(self, tables: Sequence[Table]) -> tuple[str, ...]:
        """The columns that an email gives a new target: its first file's, unless columns come and go."""
        return self.all_fields(tables if tables[0].sparse else tables[:1])

    def _layout(self, table_columns: tuple[str, ...], columns: tuple[str, ...]) -> Layout:
        field_of = {column: name for name, column in pair(self.selection.of(table_columns), columns).items()}
        return Layout(table_columns, tuple(field_of.get(column) for column in columns))

    def to_add(self, table: Table, names: Iterable[str], target: str) -> list[str]:
        """Of the fields that the target has no column for, those it should get one for."""
        new = [name for name in names if name not in EML_FIELD_NAMES or self.selection.asks_for(name)]
        if new and self._reading.new_columns == "fail":
            raise BadEmail(
                "new_column",
                f"{origin(table)}: {target} has no column {listed(new)}. "
                'Add it there, or set the reader\'s new_columns to "add" or "ignore".',
            )
        return new if self._reading.new_columns == "add" else []

    def allow_missing(self, table: Table, columns: Iterable[str], target: str) -> None:
        """Refuses a table that lacks these columns of the target, unless it may."""
        wanted = [name for name in columns if not is_eml(name) and self.selection.admits(name)]
        missing = [name for name in wanted if not self._is_spare(name, table)]
        if missing and not table.sparse and self._reading.missing_columns == "fail":
            raise BadEmail(
                "missing_column",
                f"{origin(table)}: it has no column {listed(missing)}, which {target} has. "
                'Ask for a complete file, or set the reader\'s missing_columns to "empty".',
            )

    async def wait_to_set_columns(self, email_id: int, already_set: Callable[[], Awaitable[bool]]) -> None:
        """The earliest email sets a new target's columns. Returns when that is this one, or another has done it."""
        deadline = time.monotonic() + _WAIT_FOR_A_TURN
        while not await already_set():
            try:
                await self._wait_for_earlier(email_id)
                return
            except Outage:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.02)


def pair(names: Iterable[str], columns: Sequence[str]) -> dict[str, str]:
    """Finds each name's column: the one spelled alike, or else a free one that differs only in case."""
    names = list(names)
    pairs = {name: name for name in set(names) & set(columns)}
    free = {column.strip().casefold(): column for column in reversed(columns) if column not in pairs}
    for name in names:
        if name not in pairs and name.casefold() in free:
            pairs[name] = free.pop(name.casefold())
    return pairs


def origin(table: Table) -> str:
    return f'attachment "{table.attachment}"' if table.attachment else "the email"


def place(table: Table, row: int, column: str | None = None) -> str:
    """Rows are counted from the first record, since headings and title rows are gone by now."""
    return f"{origin(table)}, data row {row}" + (f', column "{column}"' if column else "")


def listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
