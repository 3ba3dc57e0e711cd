"""Which of a file's columns each declared field takes."""

from dataclasses import dataclass
from functools import lru_cache

from mailferry.config.fields import DeclaredField
from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import column_names, listed, tidy_heading
from mailferry.extract.formats.plan import Plan, heading_key, headings_of, path_heading


@dataclass(frozen=True, slots=True)
class Binding:
    fields: tuple[tuple[str, DeclaredField, int | None], ...]
    """Each field's name and declaration, and its column if the file has one."""
    unheaded: tuple[int, ...]
    """Columns with neither heading nor field, such as the one after a trailing delimiter. Harmless while empty."""
    added: tuple[int, ...]
    names: tuple[str, ...]
    notes: tuple[str, ...]


@lru_cache(maxsize=256)
def bind(headings: tuple[str, ...], sparse: bool, plan: Plan) -> Binding:
    options = plan.options
    names = column_names(headings)
    columns = _columns(headings, sparse, plan)
    missing = [name for name, column in columns.items() if column is None]
    spare = [index for index in range(len(names)) if index not in columns.values()]
    new = [index for index in spare if tidy_heading(headings[index]) or options.new_columns == "add"]
    # The keys of JSON and XML come and go, so there these two are faults only if the reader says so.
    strict = options.model_fields_set if sparse else {"new_columns", "missing_columns"}
    notes = []
    if missing and headings:
        lacks = f"it lacks the column(s) {listed(missing)}"
        required = [name for name in missing if options.fields[name].required]
        if required or len(missing) == len(columns):
            raise BadEmail("missing_column", f"{lacks}. It has: {listed(names)}. {_how_to_find(plan)}.")
        if options.missing_columns == "fail" and "missing_columns" in strict:
            advice = f'{_how_to_find(plan)}, or set missing_columns = "empty"'
            raise BadEmail("missing_column", f"{lacks}. It has: {listed(names)}. {advice}.")
        notes.append(f"{lacks}, left empty.")
    if new and options.new_columns != "add":
        if options.new_columns == "fail" and "new_columns" in strict:
            raise new_column([names[index] for index in new])
        notes.append(f"passed over the column(s) {listed(names[index] for index in new)}.")
    added = tuple(new) if options.new_columns == "add" else ()
    return Binding(
        tuple((name, declared, columns.get(name)) for name, declared in options.fields.items()),
        tuple(index for index in spare if index not in new and options.new_columns == "fail"),
        added,
        column_names((*options.fields, *(names[index] for index in added))),
        tuple(notes),
    )


def new_column(names: list[str]) -> BadEmail:
    advice = 'Declare them in fields, or set new_columns = "add" or "ignore".'
    return BadEmail("new_column", f"it has the new column(s) {listed(names)}. {advice}")


def _how_to_find(plan: Plan) -> str:
    return "Check the order of fields" if plan.by_position else "Add aliases for headings that differ"


def _columns(headings: tuple[str, ...], sparse: bool, plan: Plan) -> dict[str, int | None]:
    columns: dict[str, int | None] = {}
    position = 0
    for name, declared in plan.options.fields.items():
        if declared.constant is not None:
            continue
        if declared.path and sparse:
            columns[name] = _find(name, (path_heading(declared.path),), headings)
        elif declared.column or (plan.by_position and not sparse and not plan.options.record_types):
            position = declared.column or position + 1
            columns[name] = position - 1 if position <= len(headings) else None
        else:
            columns[name] = _find(name, headings_of(name, declared), headings)
    return columns


def _find(name: str, wanted: tuple[str, ...], headings: tuple[str, ...]) -> int | None:
    for key, among in ((_exact_key, headings), (_exact_key, column_names(headings)), (heading_key, headings)):
        keys = set(map(key, wanted))
        found = [index for index, heading in enumerate(among) if key(heading) in keys]
        if len(found) > 1:
            numbers = " and ".join(str(index + 1) for index in found[:5])
            advice = "Set its column or heading to the one that is meant."
            raise BadEmail("doubtful_column", f'columns {numbers} could each be the field "{name}". {advice}')
        if found:
            return found[0]
    return None


def _exact_key(heading: str) -> str:
    return tidy_heading(heading).casefold()
