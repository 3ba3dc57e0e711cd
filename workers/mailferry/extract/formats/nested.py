"""Nested objects to flat records, for JSON and XML alike.

An object's members become columns with dotted names. A list of objects becomes rows, each carrying the members of the
objects around it. The work goes a column at a time, which is several times faster than a record at a time.
"""

import json
import re
from itertools import chain
from typing import Any

from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import BLOCK_CELLS, NATIVE, Grid, check_width, filled_block, listed
from mailferry.extract.formats.plan import Plan, path_heading

Members = dict[str, Any]
Columns = dict[str, list[Any]]

OWN_TEXT = ""
"""The member that holds an element's own text, beside its attributes."""

_QUOTED_NUMBER = re.compile(r'(?<!\\)"\\u0000(-?\d[\d.eE+-]*)"')
_ENVELOPE = re.compile(
    r"_?(?:total|count(?![ry])|status|success|ok$|page|meta|next|prev|links|version|generated|error)", re.IGNORECASE
)
_RECORDS = re.compile(r"(?:record|row|result|entrie|order|invoice|transaction|product)s", re.IGNORECASE)
_NOTHING: Members = {}


def grid_of_objects(
    top: object, plan: Plan, route: list[str] | None = None, paths: dict[str, list[str]] | None = None
) -> Grid:
    """`route` names the members that lead to the records. Without it, the only list of objects is followed."""
    objects = as_objects(top)
    columns: Columns = {}
    lineage = [objects]  # For each level, the object that each row comes from.
    trail: list[str] = []
    enveloped = type(top) is dict
    while objects:
        step = route[len(trail)] if route and len(trail) < len(route) else None
        if step == "*":
            objects = [{"*": [{"key": k} | o for k, v in keyed.items() for o in as_objects(v)]} for keyed in objects]
        own: Columns = {}
        _flatten(objects, "", own, plan, keep_whole=step)
        lists = [name for name, values in own.items() if _holds_objects(values)]
        if route is None and lists:
            step = _only(lists, trail)
        if step is not None and step not in own:
            return nothing_at_record(plan)
        level = trail[-1].rpartition(".")[2] if trail else "value"
        for name, values in own.items():
            if step is None or (name != step and name not in lists):  # Lists beside the records are not theirs.
                _add(columns, f"{level}.{name}" if name in columns else name or level, values)
        if step is None:
            break
        objects, owners = _spread(own[step], keep_empty=not enveloped)
        enveloped = enveloped and type(own[step][0]) is not list
        _check_size(len(columns), len(objects), plan)
        columns = {name: list(map(values.__getitem__, owners)) for name, values in columns.items()}
        lineage = [*(list(map(around.__getitem__, owners)) for around in lineage), objects]
        trail.append(step)
    for path, steps in (paths or {}).items():
        columns[path_heading(path)] = _at_path(lineage, steps)
    return _grid(columns if objects else {}, len(objects), plan)


def is_empty_envelope(top: Members) -> bool:
    """A day without records, such as `{"count": 0, "orders": []}`. XML's empty list is a plural without content."""
    contents = {key: value for key, value in top.items() if not _ENVELOPE.match(key)}
    if _holds_objects(list(top.values())):
        return False
    empty = [key for key, value in contents.items() if value == [] or (value == "" and key.endswith("s"))]
    if len(contents) == 1:
        (only,) = contents.values()
        return is_empty_envelope(only) if type(only) is dict else bool(empty)
    if records := list(filter(_RECORDS.fullmatch, empty)):
        doubt = f"it may be one record, or none, as there is nothing in {listed(records)}"
        raise BadEmail("doubtful_record", f"{doubt}. Set record to the thing to read.")
    return False


def nothing_at_record(plan: Plan) -> Grid:
    if not plan.options.allow_empty:
        advice = "Check that path, or set allow_empty = true."
        raise BadEmail("no_records", f'it has nothing at record = "{plan.options.record}". {advice}')
    return Grid((), [], sparse=True)


def _only(lists: list[str], trail: list[str]) -> str:
    if len(lists) > 1:
        paths = listed(".".join([*trail, name]) for name in lists)
        raise BadEmail("doubtful_record", f"several things repeat in it: {paths}. Set record to the one to read.")
    return lists[0]


def as_objects(value: object) -> list[Members]:
    items = value if isinstance(value, list) else [] if value in (None, "") else [value]
    return [item if type(item) is dict else {OWN_TEXT: item} for item in items if item is not None]


def _spread(lists: list[Any], keep_empty: bool) -> tuple[list[Members], list[int]]:
    """All the lists' objects, and the index of the list each came from. A header without lines keeps one row."""
    objects: list[Members] = []
    owners: list[int] = []
    for index, value in enumerate(lists):
        found = as_objects(value) or [_NOTHING] * keep_empty
        objects += found
        owners += [index] * len(found)
    return objects, owners


def _at_path(lineage: list[list[Members]], steps: list[str]) -> list[Any]:
    values: list[Any] = lineage[0 if steps[:1] == ["$"] else max(0, len(lineage) - 1 - steps.count(".."))]
    for step in steps:
        if step not in ("$", ".."):
            values = [_member(value, step) for value in values]
    return values


def _member(value: object, step: str) -> object:
    if isinstance(value, list):
        return value[int(step)] if step.isdecimal() and int(step) < len(value) else None
    return value.get(step) if isinstance(value, dict) else None


def _holds_objects(values: list[Any]) -> bool:
    return list in set(map(type, values)) and any(type(value) is list and dict in map(type, value) for value in values)


def _flatten(objects: list[Members], prefix: str, columns: Columns, plan: Plan, keep_whole: str | None = None) -> None:
    keys = dict.fromkeys(chain.from_iterable(objects))
    _check_size(len(columns) + len(keys), len(objects), plan)
    for key in keys:
        values = [members.get(key) for members in objects]
        name = f"{prefix}.{key}" if prefix and key else prefix or key
        if key != keep_whole and dict in set(map(type, values)) and not _holds_objects(values):
            inner = [v if type(v) is dict else _NOTHING if v is None or v == "" else {OWN_TEXT: v} for v in values]
            _flatten(inner, name, columns, plan)
        else:
            _add(columns, name, values)


def _add(columns: Columns, name: str, values: list[Any]) -> None:
    while name in columns:
        name += " "  # Trimmed again when columns are named, which numbers the repeat.
    columns[name] = values


def _check_size(width: int, height: int, plan: Plan) -> None:
    limits = plan.options.limits
    check_width(width, limits.columns)
    if width * height > limits.cells:
        raise BadEmail("limit_cells", f"its records have more cells than limits.cells, which is {limits.cells:,}.")


def _grid(columns: Columns, height: int, plan: Plan) -> Grid:
    _check_size(len(columns), height, plan)
    grid = Grid(tuple(columns), [], sparse=True, edges=False)
    size = BLOCK_CELLS // (len(columns) + 1) + 1
    for start in range(0, height if columns else 0, size):
        cells = [as_text(values[start : start + size]) for values in columns.values()]
        grid.blocks.append(filled_block(cells, range(start + 1, start + 1 + len(cells[0])), {}))
    return grid


def as_text(values: list[Any]) -> list[str]:
    if set(map(type, values)) == {str}:
        return values
    return [value if type(value) is str else _spelled(value) for value in values]


def _spelled(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return _QUOTED_NUMBER.sub(r"\1", text).replace(NATIVE, "")
