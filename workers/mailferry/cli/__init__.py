"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from mailferry.cli import (
    database,
    dead_letters,
    demo,
    email_actions,
    emails,
    looking,
    parsing,
    position,
    running,
    settings,
    starting,
    status,
)
from mailferry.cli.options import CONFIG_VARIABLE
from mailferry.cli.terminal import printable
from mailferry.errors import ExitCode, MailferryError

_SECTIONS: dict[str, Sequence[str]] = {
    "Set up": ("demo", "init", "check", "folders", "preview", "parse"),
    "Run": ("run", "worker"),
    "Look": ("status", "emails", "dead-letters", "sql"),
    "Change": ("settings", "position", "email", "migrate", "forget"),
}
_UNDECODED = re.compile("[\udc80-\udcff]")


class _Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """In the order of a feed's life."""
        width = max(map(len, self.commands))
        others = [name for name in self.commands if not any(name in names for names in _SECTIONS.values())]
        for heading, names in (_SECTIONS | {"Commands": others} if others else _SECTIONS).items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except MailferryError as error:
            print(f"mailferry: {printable(str(error), lines=True)}", file=sys.stderr)
            raise typer.Exit(error.exit_code) from None
        except BrokenPipeError:
            raise  # typer ends quietly, as `| head` expects
        except OSError as error:
            subject = f"{error.filename}: " if error.filename else ""
            print(f"mailferry: {printable(subject + str(error.strerror or error))}.", file=sys.stderr)
            raise typer.Exit(ExitCode.FAILED) from None

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Bytes that are no text can name a file, but Postgres and TOML take none."""
        for argument in args:
            if _UNDECODED.search(argument) and not Path(argument).exists():
                ctx.fail(f"{argument!a} is not in the terminal's encoding. Check LANG, and type it again.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # help drawn by rich takes twice as long
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)
for commands in (demo, starting, looking, parsing, running, status, database):
    app.add_typer(commands.app)
app.add_typer(emails.app, name="emails")
app.add_typer(dead_letters.app, name="dead-letters")
app.add_typer(position.app, name="position")
app.add_typer(settings.app, name="settings")
app.add_typer(email_actions.app, name="email")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"mailferry {version('mailferry')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    config: Annotated[Path | None, typer.Option("--config", "-c", help="The configuration file.")] = None,
    _: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # mail holds characters that the locale may lack
    app(prog_name="mailferry")
