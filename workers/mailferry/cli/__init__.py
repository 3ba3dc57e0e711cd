"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from mailferry.cli import dead_letters, parsing, position, running, status
from mailferry.cli.options import CONFIG_VARIABLE
from mailferry.cli.terminal import printable
from mailferry.errors import MailferryError


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except MailferryError as error:
            print(f"mailferry: {printable(str(error), lines=True)}", file=sys.stderr)
            raise typer.Exit(error.exit_code) from None


app = typer.Typer(cls=_Commands, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")
app.add_typer(running.app)
app.add_typer(parsing.app)
app.add_typer(status.app)
app.add_typer(position.app, name="position")
app.add_typer(dead_letters.app, name="dead-letters")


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
    app(prog_name="mailferry")
