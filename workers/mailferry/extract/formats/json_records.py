"""JSON and JSON Lines. Numbers are never parsed, so they keep their digits."""

import json
import re
from typing import Any

from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import NATIVE, Grid, listed
from mailferry.extract.formats.layout import grid_of_rows
from mailferry.extract.formats.nested import Members, as_text, grid_of_objects, is_empty_envelope
from mailferry.extract.formats.plan import Plan

_SPACE = re.compile(r"[\s\x1e]*")
_STEP = re.compile(r"""\[["'](.*?)["']\]|\[(\d+)\]|\[\*?\]|(\.\.(?=/)|[^./\[\]]+)""")


def read_json(data: bytes, plan: Plan) -> Grid:
    try:
        documents = _parse(data.decode())
        top = documents[0] if len(documents) == 1 else documents
        target = top
        for step in _steps(plan.options.record or ""):
            target = target if step == "$" else target.get(step) if type(target) is dict else None
        grid = _read_arrays(target, plan) if _is_matrix(target) else _read_objects(top, plan)
        "".join(grid.headings).encode()  # The cells have been encoded already.
    except UnicodeEncodeError:
        raise BadEmail("bad_encoding", "a text in it has half of a surrogate pair, which is no character.") from None
    except RecursionError:
        raise BadEmail("bad_json", "it is nested too deeply to be records.") from None
    return grid


def _parse(text: str) -> list[Any]:
    number = NATIVE.__add__
    decoder = json.JSONDecoder(
        parse_float=number, parse_int=number, parse_constant=str, object_pairs_hook=_members, strict=False
    )
    documents = []
    end = 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        try:
            document, end = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
            if text.startswith(("//", "/*", "#"), error.pos):
                cause = "JSON has no comments"
            elif "trailing comma" in cause:
                cause = "a comma follows the last item"
            place = f"line {error.lineno}, column {error.colno}"
            raise BadEmail("bad_json", f"it is not valid JSON at {place}: {cause}. Ask for a corrected file.") from None
        documents.append(document)
    return documents


def _members(pairs: list[tuple[str, Any]]) -> Members:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if value != members[key]:
                raise BadEmail("bad_json", f'an object has two values for "{key[:60]}". Ask for a corrected file.')
    return members


def _read_arrays(rows: list[list[Any]], plan: Plan) -> Grid:
    if any(dict in map(type, row) for row in rows):
        return _read_objects([item for row in rows for item in row], plan)
    return grid_of_rows(map(as_text, rows), plan, ragged=plan.options.ragged_right)


def _read_objects(top: Any, plan: Plan) -> Grid:
    record = plan.options.record
    if record is None and type(top) is dict:
        if is_empty_envelope(top):
            top = []
        elif matrices := [key for key, value in top.items() if _is_matrix(value)]:
            advice = 'Set record to that, or to "$" if the whole is one record.'
            raise BadEmail("doubtful_record", f"its rows may be the lists in {listed(matrices)}. {advice}")
        elif _is_keyed(top):
            advice = 'Set record = "$" for one, or "*" for one under each key.'
            raise BadEmail("doubtful_record", f"it may be one record or many. {advice}")
    route = None if record is None else [step for step in _steps(record) if step != "$"]
    paths = {declared.path: _steps(declared.path) for declared in plan.options.fields.values() if declared.path}
    return grid_of_objects(top, plan, route, paths)


def _steps(path: str) -> list[str]:
    """`$.orders[*].lines`, `/orders/lines` and `orders.lines` are one path."""
    return [step for groups in _STEP.findall(path) if (step := "".join(groups))]


def _is_matrix(value: object) -> bool:
    return type(value) is list and set(map(type, value)) == {list}


def _is_keyed(top: Members) -> bool:
    shapes = {frozenset(value) if type(value) is dict else None for value in top.values()}
    return len(top) > 1 and len(shapes) == 1 and None not in shapes
