"""Generates the reference in docs/configuration.md: `python -m tests.acceptance.option_tables`."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from mailferry.config.formats import FileOptions
from mailferry.config.mail_servers import ImapServer, MailServer, Pop3Server
from mailferry.config.oauth import OAuth
from mailferry.config.readers import OnFailure, OnSuccess, Reader
from mailferry.config.reading import Limits, Reading
from mailferry.config.servers import AmqpServer, FilesServer

PAGE = Path(__file__).parents[2] / "docs/configuration.md"
MARK = "<!-- The rest is generated from the option models: python -m tests.acceptance.option_tables -->\n"

# Each is a heading, a model, and the base whose options are listed elsewhere.
_SECTIONS = [
    ("IMAP and POP3 servers", MailServer, BaseModel),
    ('`protocol = "imap"`', ImapServer, MailServer),
    ('`protocol = "pop3"`', Pop3Server, MailServer),
    ("A server's `oauth`", OAuth, BaseModel),
    ('`protocol = "amqp"`', AmqpServer, BaseModel),
    ('`protocol = "files"`', FilesServer, BaseModel),
    ("Readers: which mail, and when", Reader, Reading),
    ("A reader's `on_success`", OnSuccess, BaseModel),
    ("A reader's `on_failure`", OnFailure, BaseModel),
    ("Readers: what to read", Reading, FileOptions),
    ("Readers: how files are laid out", FileOptions, BaseModel),
    ("A reader's `limits`", Limits, BaseModel),
]
_OWN_SECTION = {"protocol", "on_success", "on_failure", "limits", "writers"}


def _default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, "", (), {}):
        return ""
    return f"`{value:_}`" if type(value) is int and value > 99_999 else f"`{json.dumps(value)}`"


def _row(name, field):
    assert field.description, f"the option {name} needs a docstring"
    meaning = " ".join(field.description.split()).replace("|", "\\|")
    if get_origin(field.annotation) is Literal:
        meaning += f" One of {', '.join(f'`{choice}`' for choice in get_args(field.annotation))}."
    return f"| `{field.alias or name}` | {_default(field)} | {meaning} |"


def page():
    lines = []
    for heading, model, base in _SECTIONS:
        own = {name: field for name, field in model.model_fields.items() if name not in base.model_fields}
        if rows := [_row(name, field) for name, field in own.items() if name not in _OWN_SECTION]:
            lines += ["", f"### {heading}", "", "| Option | Default | Meaning |", "|---|---|---|", *rows]
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
