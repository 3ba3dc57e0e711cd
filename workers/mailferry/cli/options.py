"""Options that many commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

CONFIG_VARIABLE = "MAILFERRY_CONFIG"
DEFAULT_CONFIG = Path("mailferry.toml")
LARGEST_ID = 2**63 - 1


def reader_names(context: typer.Context, incomplete: str) -> list[str]:
    """For shell completion, which must stay quick and silent."""
    import tomllib

    named = context.params.get("config") or os.environ.get(CONFIG_VARIABLE) or DEFAULT_CONFIG
    try:
        names = list(tomllib.loads(Path(named).read_text("utf-8-sig"))["readers"])
    except OSError, ValueError, KeyError, TypeError:
        return []
    return [name for name in names if str(name).startswith(incomplete)]


ConfigOption = Annotated[Path, typer.Option("--config", "-c", envvar=CONFIG_VARIABLE, help="The configuration file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
ReaderArgument = Annotated[str, typer.Argument(help="A reader's name.", autocompletion=reader_names)]
ReaderOption = Annotated[str | None, typer.Option("--reader", help="Only this reader.", autocompletion=reader_names)]
