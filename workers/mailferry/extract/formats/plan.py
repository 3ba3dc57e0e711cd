"""A reader's options as they apply to one sender, with what can be worked out before any file is seen."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

from mailferry.config.fields import DeclaredField, FieldSource
from mailferry.config.reading import Reading, SenderOptions
from mailferry.selection.patterns import sender_matcher

_SPACING = re.compile(r"[\s_\-\0\ufeff]+")
_PLACES: dict[str, None] = dict.fromkeys(("heading", "column", "path", "constant"))


def heading_key(heading: str) -> str:
    """`Order Id`, `order_id` and `OrderID` are one heading."""
    return _SPACING.sub("", unicodedata.normalize("NFKC", heading).casefold())


def headings_of(name: str, declared: DeclaredField) -> tuple[str, ...]:
    return (declared.heading or name, *declared.aliases)


def path_heading(path: str) -> str:
    """The heading under which XML and JSON put what they find at a field's path."""
    return f"<{path}>"


@dataclass(eq=False)
class Plan:
    """Hashed by identity, so that it can key caches."""

    options: Reading
    by_position: bool = field(init=False)
    counts_columns: bool = field(init=False)
    has_widths: bool = field(init=False)
    known: frozenset[str] = field(init=False)
    """The keys of the headings that the fields look for."""

    def __post_init__(self) -> None:
        self.by_position = self.options.mapping == "position" or self.options.header_rows == 0
        self.counts_columns = self.by_position or any(declared.column for declared in self.options.fields.values())
        self.has_widths = bool(self.options.widths) or any(kind.widths for kind in self.options.record_types)
        self.known = frozenset(
            heading_key(heading)
            for name, declared in self.options.fields.items()
            if declared.constant is None and declared.column is None and not self.by_position
            for heading in headings_of(name, declared)
        )


# Keyed by identity, as options hold dictionaries. A plan's first entry keeps its reader, and so its id, alive.
_plans: dict[int, list[Plan]] = {}


def plan_for(reading: Reading, sender: tuple[str, str]) -> Plan:
    plans = _plans.get(id(reading))
    if plans is None:
        if len(_plans) > 1000:
            _plans.clear()
        plans = _plans[id(reading)] = [Plan(reading), *(Plan(_overridden(reading, s)) for s in reading.senders)]
    for index, override in enumerate(reading.senders, 1):
        if sender_matcher(override.from_)(*sender):
            return plans[index]
    return plans[0]


def _overridden(reading: Reading, sender: SenderOptions) -> Reading:
    fields = dict(reading.fields)
    for name, source in sender.fields.items():
        changes = _given(source)
        fields[name] = fields[name].model_copy(update=_PLACES | changes if _PLACES.keys() & changes else changes)
    changes = _given(sender) | {"fields": fields}
    del changes["from_"]
    return reading.model_copy(update=changes)


def _given(options: SenderOptions | FieldSource) -> dict[str, Any]:
    return {name: getattr(options, name) for name in options.model_fields_set}
