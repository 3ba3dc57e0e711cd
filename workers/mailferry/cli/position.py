"""The `position` commands."""

from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer

from mailferry.cli.options import DEFAULT_CONFIG, ConfigOption, ReaderArgument, YesOption
from mailferry.cli.terminal import confirm, counted, progress, say

if TYPE_CHECKING:
    from mailferry.operations.positions import Target

app = typer.Typer(no_args_is_help=True, help="Change where a reader is in its folder.")


@app.command()
def reset(
    reader: ReaderArgument,
    to: Annotated[
        str,
        typer.Option(
            metavar="now|zero|DATE",
            help="`now` passes over what is there, `zero` takes it all, and a date takes what arrived since.",
            autocompletion=lambda: ["now", "zero"],
        ),
    ],
    skip_imported: Annotated[
        bool, typer.Option("--skip-imported", help="Leave out the emails that were imported before.")
    ] = False,
    yes: YesOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Start a reader afresh. Takes effect at once, on running workers too."""
    from mailferry.operations.ledger import open_ledger
    from mailferry.operations.positions import forecast, reset_position

    target = _target(to)
    with open_ledger(config) as ledger:
        if target != "now" and not yes:
            with progress("Looking through the mailbox") as advance:
                found = ledger.run(forecast(ledger, reader, target, advance))
            again = 0 if skip_imported else found.imported_before
            say(f"{counted(again, 'email')} would be imported again, and {found.never_imported:,} for the first time.")
            if again:
                say("Their records would be written a second time. To leave them out, add --skip-imported.")
            confirm(f'Reset reader "{reader}"?', yes=False)
        start = ledger.run(reset_position(ledger, reader, target, skip_imported=skip_imported))
    if target == "now":
        say(f'Reader "{reader}" is reset to UID {start.position}. It takes only mail that arrives from now on.')
    else:
        which = "all matching mail" if target == "zero" else f"matching mail that arrived on or after {target}"
        say(f'Reader "{reader}" is reset. It takes {which}{", unless imported before" if skip_imported else ""}.')


def _target(to: str) -> Target:
    match to.lower():
        case "now":
            return "now"
        case "zero" | "0" | "beginning":
            return "zero"
    try:
        return date.fromisoformat(to)
    except ValueError:
        raise typer.BadParameter("expected now, zero or a date such as 2026-01-31", param_hint="--to") from None
