"""The `settings` commands."""

import json
from typing import Annotated

import typer

from mailferry.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, ReaderArgument, reader_names
from mailferry.cli.terminal import print_json, say, show, styled, table, warn
from mailferry.config.settable import SETTABLE

app = typer.Typer(no_args_is_help=True, help="Change running workers' settings, without touching the file.")


def _keys(incomplete: str) -> list[str]:
    return [key for key in SETTABLE if key.startswith(incomplete)]


def _spelled(value: object) -> str:
    if value is None or value == []:
        return "-"
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, ensure_ascii=False)


@app.command("list")
def list_settings(
    reader: Annotated[str | None, typer.Argument(help="Only this reader.", autocompletion=reader_names)] = None,
    every: Annotated[bool, typer.Option("--all", help="Include those that have their default.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show the settings in force, and where each comes from."""
    from mailferry.operations import settings
    from mailferry.operations.ledger import open_ledger

    with open_ledger(config) as ledger:
        listed = [
            each for each in ledger.run(settings.list_settings(ledger, reader)) if every or each.origin != "default"
        ]
    if as_json:
        return print_json(listed)
    rows = [
        (
            each.reader,
            each.key,
            styled(_spelled(each.value), "bold" if each.origin == "stored" else ""),
            f"stored, in place of {_spelled(each.without_it)}" if each.origin == "stored" else each.origin,
        )
        for each in listed
    ]
    if not rows:
        return say("Every setting has its default. To see them, add --all.")
    return show(table(("Reader", "Setting", "Value", "From"), rows, wrap=("Value", "From")))


@app.command("set")
def set_setting(
    reader: ReaderArgument,
    key: Annotated[str, typer.Argument(help="Such as poll_interval or on_success.move_to.", autocompletion=_keys)],
    value: Annotated[str, typer.Argument(help="As in the file, but text needs no quotes.")],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Store a setting, which wins over the file. Returns when running workers have picked it up."""
    from mailferry.operations import settings
    from mailferry.operations.ledger import open_ledger

    with open_ledger(config) as ledger:
        understood = ledger.run(settings.set_setting(ledger, reader, key, value))
    say(f'Reader "{reader}": {key} = {_spelled(understood)}')
    _mind_the_position([key])


@app.command()
def unset(
    reader: ReaderArgument,
    keys: Annotated[list[str] | None, typer.Argument(metavar="[KEY]...", autocompletion=_keys)] = None,
    every: Annotated[bool, typer.Option("--all", help="All of the reader's stored settings.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Remove stored settings, so that the file's values apply again."""
    from mailferry.operations import settings
    from mailferry.operations.ledger import open_ledger

    if bool(keys) == every:
        raise typer.BadParameter("name the settings, or give --all")
    with open_ledger(config) as ledger:
        removed = ledger.run(settings.unset_settings(ledger, reader, keys or None))
    say(f'Reader "{reader}":', f"the file decides {', '.join(removed)} again." if removed else "nothing to unset.")
    _mind_the_position(removed)


def _mind_the_position(changed: list[str]) -> None:
    if "folder" in changed:
        warn("A position belongs to one folder. In another, the reader begins afresh, as its `start` says.")
