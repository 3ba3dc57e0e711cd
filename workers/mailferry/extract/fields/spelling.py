"""Converting a typed column's cells to their canonical spelling, without ever guessing."""

import re
from collections.abc import Callable

from mailferry.extract.formats.grid import NATIVE


def all_match(cell: str) -> Callable[[str], object]:
    """Tests cells that are each followed by a tab. Empty ones pass."""
    return re.compile(rf"(?>(?:{cell})?\t)*+").fullmatch


class Ambiguous(Exception):
    def __init__(self, index: int) -> None:
        self.index = index


class Spelling:
    """One column of one file.

    A cell such as 01/02/2024 has a reading under each of two conventions. It is read only if other cells of the column
    fit just one of them, and none fits just the other.
    """

    expected = ""
    advice = ""

    def __init__(self) -> None:
        self.shown: set[str] = set()
        self.relied = False

    def at_once(self, column: list[str]) -> list[str] | None:
        """The converted column, if that takes no look at single cells."""
        return None

    def readings(self, cell: str) -> dict[str, str]:
        """The cell's value under each convention that it fits. The key "" stands for all of them."""
        raise NotImplementedError

    def finish(self, reading: str) -> str | None:
        """The canonical spelling, or None if this type cannot hold the value."""
        return reading

    def convert(self, column: list[str]) -> tuple[list[str], list[int]]:
        """The converted cells, and the indexes of the bad ones."""
        converted = self.at_once(column)
        if converted is not None and (not self.relied or len(self.shown) == 1):
            return converted, []
        readings = {cell: self.readings(cell.strip()) if cell.strip() else {"": ""} for cell in dict.fromkeys(column)}
        self.shown.update(*(found for found in readings.values() if len(found) == 1))
        self.shown.discard("")
        values: dict[str, str | None] = {}
        for cell, found in readings.items():
            choices = set(found.values())
            if len(choices) > 1:
                if len(self.shown) != 1:
                    raise Ambiguous(column.index(cell))
                self.relied = True
                choices = {found[convention] for convention in self.shown}
            values[cell] = (reading := choices.pop()) and self.finish(reading) if choices else None
        if self.relied and len(self.shown) > 1:
            raise Ambiguous(next(index for index, cell in enumerate(column) if len(readings[cell]) == 1))
        bad = [index for index, cell in enumerate(column) if values[cell] is None] if None in values.values() else []
        return [values[cell] or "" for cell in column], bad


class Booleans(Spelling):
    expected = "true or false, yes or no, or 1 or 0"
    _WORDS = dict.fromkeys(("true", "t", "yes", "y", "1"), "true") | dict.fromkeys(
        ("false", "f", "no", "n", "0"), "false"
    )

    def readings(self, cell: str) -> dict[str, str]:
        truth = self._WORDS.get(cell.lstrip(NATIVE).lower())
        return {"": truth} if truth else {}
