"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from mailferry.cli import parsing, running
from mailferry.cli.options import CONFIG_VARIABLE
from mailferry.cli.terminal import printable
from mailferry.errors import MailferryError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")
app.add_typer(running.app)
app.add_typer(parsing.app)


@app.callback()
def _before_any_command(
    config: Annotated[Path | None, typer.Option("--config", "-c", help="The configuration file.")] = None,
) -> None:
    """Turns emailed files into records, once and whole."""
    if config:
        os.environ[CONFIG_VARIABLE] = str(config)


def main() -> None:
    # Being told to stop unwinds like Ctrl-C, so that child processes and private services are stopped too.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        app(prog_name="mailferry")
    except MailferryError as error:
        print(f"mailferry: {printable(str(error), lines=True)}", file=sys.stderr)
        sys.exit(error.exit_code)
