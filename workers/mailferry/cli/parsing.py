"""The `parse` command."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from mailferry.cli.options import DEFAULT_CONFIG, ConfigOption
from mailferry.cli.terminal import printable

app = typer.Typer()


@app.command()
def parse(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, allow_dash=True, help="An .eml or a data file; - for stdin.")
    ],
    format: Annotated[
        Literal["auto", "csv", "excel", "fixed_width", "xml", "json", "email", "attachments"] | None,
        typer.Option(help="Read it as this format."),
    ] = None,
    reader: Annotated[str | None, typer.Option(help="Use this reader's options.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Print a file's records as JSON Lines. Needs no configuration or services, and changes nothing."""
    from mailferry.operations.parsing import parse_file, reading_for
    from mailferry.writers.json_lines import json_lines

    extraction = parse_file(file, reading_for(config, reader, format))
    for table in extraction.tables:
        sys.stdout.buffer.writelines(json_lines(table, extraction.eml))
    sys.stdout.flush()
    set_aside = (f'"{row.attachment}", row {row.row_number} is set aside: {row.reason}' for row in extraction.set_aside)
    for remark in filter(None, (*extraction.notes, *set_aside, extraction.skipped)):
        print(printable(remark), file=sys.stderr)
