"""Which fields a writer writes."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from mailferry.config.writers import FieldSelection
from mailferry.contracts.records import EML_FIELD_NAMES

_EML = frozenset(name.casefold() for name in EML_FIELD_NAMES)
_ONLY_WHEN_ASKED = ("eml.header", "eml.body")


def is_eml(name: str) -> bool:
    return name.casefold() in _EML


def _matches(name: str, patterns: Iterable[str]) -> bool:
    # Headings such as "Weight [kg]" and "Paid?" are common, so `*` is the only wildcard.
    return any(
        fnmatchcase(name.casefold(), pattern.strip().casefold().replace("[", "[[]").replace("?", "[?]"))
        for pattern in patterns
    )


class Selection:
    def __init__(self, options: FieldSelection) -> None:
        self._options = options
        self.named = [name for name in options.fields if "*" not in name]
        self.of = lru_cache(64)(self._of)
        self.named_but_absent = lru_cache(64)(self._named_but_absent)

    def asks_for(self, name: str) -> bool:
        """A bare `*` means the usual fields, so it asks for none in particular."""
        return _matches(name, (pattern for pattern in self._options.fields + self._options.include if pattern != "*"))

    def admits(self, name: str) -> bool:
        if _matches(name, self._options.exclude):
            return False
        usual = not self._options.fields or "*" in self._options.fields
        return self.asks_for(name) or (usual and name.casefold() not in _ONLY_WHEN_ASKED)

    def _of(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        """The fields to write for a table with these columns, in order."""
        admitted = [name for name in (*columns, *self.named_but_absent(columns), *EML_FIELD_NAMES) if self.admits(name)]
        ordered = [name for pattern in self._options.fields for name in admitted if _matches(name, [pattern])]
        return tuple(dict.fromkeys(ordered + admitted))

    def _named_but_absent(self, columns: tuple[str, ...]) -> list[str]:
        present = _EML | {column.casefold() for column in columns}
        return [name for name in self.named if name.strip().casefold() not in present]
