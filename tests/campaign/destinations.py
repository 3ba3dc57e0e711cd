"""Reads back what the writers stored."""

import csv
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import psycopg

from tests.campaign.mail import COLUMNS, Email, Feed, Row


def query(url: str, statement: str, *parameters: object) -> list[tuple]:
    with psycopg.connect(url, autocommit=True, connect_timeout=5, options="-c statement_timeout=20s") as connection:
        return connection.execute(statement, parameters).fetchall()


class Table:
    def __init__(self, url: str, reader: str) -> None:
        self.name = f"table {reader}"
        self._url, self._reader = url, reader

    def rows(self) -> list[Row]:
        return query(self._url, f"SELECT email, line, quantity FROM {self._reader}")

    def lacking(self, emails: Collection[Email]) -> set[int]:
        statement = f"SELECT email, count(DISTINCT line) FROM {self._reader} WHERE email = ANY(%s) GROUP BY email"
        counts = dict(query(self._url, statement, [email.number for email in emails]))
        return {email.number for email in emails if counts.get(email.number, 0) < email.lines}


class Files:
    """A growing file, or a folder with a file for each email."""

    def __init__(self, feed: Feed, path: Path) -> None:
        self.name = f"file {path.name}"
        self._feed, self._path = feed, path
        self._read_to: dict[Path, int] = {}
        self._counts: Counter[int] = Counter()

    def rows(self) -> list[Row]:
        """Raises on a torn line."""
        return [row for path in self._paths() for row in self._parse(path.read_text().splitlines())]

    def lacking(self, emails: Collection[Email]) -> set[int]:
        """Reads only what is new, unless that leaves doubt: a torn append may have been cut off and written over."""
        for _ in range(2):
            try:
                self._read_on()
            except ValueError, IndexError, TypeError:
                self._counts.clear()
            if not (short := {email.number for email in emails if self._counts[email.number] < email.lines}):
                break
            self._read_to, self._counts = {}, Counter()
        return short

    def _read_on(self) -> None:
        for path in self._paths():
            if not (self._feed.per_email and path in self._read_to):
                with path.open("rb") as file:
                    file.seek(start := self._read_to.get(path, 0))
                    whole_lines, end, _ = file.read().rpartition(b"\n")
                self._read_to[path] = start + len(whole_lines + end)
                self._counts.update(row[0] for row in self._parse(whole_lines.decode().splitlines(), start == 0))

    def _paths(self) -> list[Path]:
        return list(self._path.parent.glob(f"{self._path.stem}*{self._path.suffix}"))

    def _parse(self, lines: Iterable[str], from_the_top: bool = True) -> Iterator[Row]:
        if self._feed.file == "csv":
            records = list(csv.reader(lines, strict=True))[from_the_top:]
        else:
            records = [[record[column] for column in COLUMNS] for record in map(json.loads, lines)]
        return ((int(record[0]), int(record[1]), int(record[2])) for record in records)
