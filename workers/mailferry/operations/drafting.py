"""Drafts a first configuration, and what a sample says about its reader."""

import re
import tomllib
from dataclasses import dataclass, field
from email.utils import parseaddr
from itertools import islice
from pathlib import Path, PurePath

import tomli_w

from mailferry.config.file import ConfigFile
from mailferry.config.reading import Reading
from mailferry.contracts.rows import decode_rows
from mailferry.errors import BadEmail, ConfigError
from mailferry.operations.parsing import parse_file

_ROWS_JUDGED = 5000
_DAY = r"\d{4}-\d\d-\d\d"
_SHAPES = {
    "integer": r"0|-?[1-9]\d{0,17}",
    "decimal": r"-?(0|[1-9]\d*)([.,]\d+)?",
    "date": _DAY,
    "datetime": rf"{_DAY}([T ]\d\d:\d\d(:\d\d)?)?",
    "boolean": r"(?i:true|false)",
}


@dataclass(frozen=True)
class Sample:
    sender: str = ""
    attachment: str = ""
    fields: dict[str, str] = field(default_factory=dict)
    """The type that each column's values fit."""


def study(path: Path) -> Sample:
    extraction = parse_file(path, Reading())
    if not extraction.tables:
        raise BadEmail("not_data", f'"{path.name}" has no records to learn from: {extraction.skipped}')
    table = extraction.tables[0]
    rows = list(islice(decode_rows(table.rows), _ROWS_JUDGED))
    fields = {name: _type_of({row[place] or "" for row in rows} - {""}) for place, name in enumerate(table.columns)}
    suffix = PurePath(table.attachment).suffix.lower()
    attachment = f"*{suffix}" if suffix else ""
    try:  # a shape is not proof: 1.250 is ambiguous, and 2026-02-30 is no date
        parse_file(path, Reading.model_validate({"fields": fields, "attachment": table.attachment}))
    except BadEmail:
        fields = dict.fromkeys(fields, "text")
    return Sample(parseaddr(extraction.eml.from_address)[1] if extraction.eml else "", attachment, fields)


def _type_of(values: set[str]) -> str:
    fitting = (kind for kind, shape in _SHAPES.items() if all(re.fullmatch(shape, v, re.ASCII) for v in values))
    return next(fitting, "text") if values else "text"


@dataclass(frozen=True)
class Draft:
    server: dict[str, object]
    reader_name: str
    reader: dict[str, object]
    fields: dict[str, str]
    writer: dict[str, object]


_COMMENTS = {
    "security": "tls, starttls or none",
    "password": 'or { file = "path" }',
    "from": "a pattern or a list; * is the only wildcard; blank takes all",
    "start": 'on the first run: "now", "beginning" or a date',
    "on_success": 'or { move_to = "Processed" }',
    "type": "or csv, jsonl, xlsx, files, amqp, webhook, stdout",
    "table": "in mailferry's own database, unless you add a url",
}


def write_draft(draft: Draft, path: Path) -> None:
    """Writes nothing that would not load."""
    reader = f"readers.{_key(draft.reader_name)}"
    lines = [
        "# Try it with `mailferry check` and `mailferry preview`, which change nothing. Then: `mailferry run`.",
        *_table("[servers.mail]", draft.server),
        *_table(f"[{reader}]", {"server": "mail", **draft.reader}),
    ]
    if draft.fields:
        lines += ["", "# A file whose columns differ from these fails, and can be replayed.", f"[{reader}.fields]"]
    for name, kind in draft.fields.items():
        # As an integer, a later postcode or article number would lose its leading zeros unnoticed.
        is_whole = kind == "integer"
        lines.append(_line(name, "text" if is_whole else kind, 'or "integer", if it is no code' if is_whole else ""))
    text = "\n".join([*lines, *_table(f"[[{reader}.writers]]", draft.writer), ""])
    if faults := ConfigFile(path.absolute(), tomllib.loads(text)).faults():
        raise ConfigError("\n".join([*faults, "Nothing was written."]))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None


def _table(header: str, options: dict[str, object]) -> list[str]:
    given = {key: value for key, value in options.items() if value is not None}
    return ["", header, *(_line(key, value, _COMMENTS.get(key, "")) for key, value in given.items())]


def _line(key: str, value: object, comment: str = "") -> str:
    if isinstance(value, dict):
        line = f"{key} = {{ {', '.join(_line(*item) for item in value.items())} }}"
    else:
        line = tomli_w.dumps({key: value}).rstrip("\n")
    return f"{line:<38}  # {comment}" if comment else line


def _key(name: str) -> str:
    return _line(name, 0).removesuffix(" = 0")
