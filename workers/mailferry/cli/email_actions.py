"""The `email` commands."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from mailferry.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, YesOption, reader_names
from mailferry.cli.terminal import confirm, counted, print_json, say, show, styled, table, warn

app = typer.Typer(no_args_is_help=True, help="Mark, move or delete emails on the server. The position stays as it is.")

Tokens = Annotated[list[str] | None, typer.Argument(help="EML.ReadState tokens.", show_default=False)]
Reader = Annotated[
    str | None,
    typer.Option(
        "--reader", help="Whose mailbox. By default the token's, or the only one.", autocompletion=reader_names
    ),
]
Uidls = Annotated[list[str] | None, typer.Option("--uidl", help="An EML.Uidl. May be repeated.")]
Senders = Annotated[list[str] | None, typer.Option("--from", help="A sender pattern. May be repeated.")]
Subjects = Annotated[list[str] | None, typer.Option("--subject", help="A subject pattern. May be repeated.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List the emails, and change nothing.")]


@app.command("mark-read")
def mark_read(
    tokens: Tokens = None,
    reader: Reader = None,
    uidls: Uidls = None,
    senders: Senders = None,
    subjects: Subjects = None,
    dry_run: DryRun = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Flag emails as read."""
    _act(config, reader, (tokens, uidls, senders, subjects), "marked read", dry_run, as_json, mark_read=True)


@app.command()
def move(
    to: Annotated[str, typer.Option("--to", help="The folder, with `/` between levels.")],
    tokens: Tokens = None,
    reader: Reader = None,
    uidls: Uidls = None,
    senders: Senders = None,
    subjects: Subjects = None,
    dry_run: DryRun = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Move emails to another folder."""
    if not to.strip():
        raise typer.BadParameter("expected a folder's name", param_hint="--to")
    _act(config, reader, (tokens, uidls, senders, subjects), f"moved to {to}", dry_run, as_json, move_to=to)


@app.command()
def delete(
    tokens: Tokens = None,
    reader: Reader = None,
    uidls: Uidls = None,
    senders: Senders = None,
    subjects: Subjects = None,
    permanently: Annotated[bool, typer.Option("--permanently", help="On IMAP, bypass the trash folder.")] = False,
    yes: YesOption = False,
    dry_run: DryRun = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Move emails to the trash folder. On POP3, delete them for good."""
    ways = tokens, uidls, senders, subjects
    _act(config, reader, ways, "deleted", dry_run, as_json, yes, delete="permanently" if permanently else True)


def _act(
    config: Path,
    reader: str | None,
    ways: tuple[list[str] | None, ...],
    done: str,
    dry_run: bool,
    as_json: bool,
    yes: bool = False,
    **effect: Any,
) -> None:
    from mailferry.config.readers import OnSuccess
    from mailferry.operations.email_actions import Choice, carry_out, find
    from mailferry.operations.ledger import open_ledger

    tokens, uidls, senders, subjects = (tuple(each or ()) for each in ways)
    action = OnSuccess(**{"mark_read": False} | effect)
    with open_ledger(config) as ledger:
        found = ledger.run(find(ledger, Choice(reader, tokens, uidls, senders, subjects), action))
        count = counted(len(found.emails), "email")
        if found.emails and not as_json:
            rows = ((e.uidl, e.arrived_at, styled(e.sender, most=60), styled(e.subject, most=80)) for e in found.emails)
            show(table(("UIDL", "Arrived", "From", "Subject"), rows, wrap=("From", "Subject")))
        if found.emails and not dry_run:
            for_good = action.delete == "permanently" or (action.delete and found.uidvalidity is None)
            if for_good and not (tokens or uidls) and sys.stdin.isatty():  # a script has nobody to ask
                confirm(f"Delete {count} for good?", yes=yes)
            ledger.run(carry_out(ledger, found, action))
    if as_json:
        emails = [{"uidl": email.uidl, "from": email.sender, "subject": email.subject} for email in found.emails]
        print_json({"reader": found.reader, "dry_run": dry_run, "emails": emails, "missing": found.missing})
        return
    if found.missing:
        warn(f"Not in the mailbox: {', '.join(found.missing)}.")
    say(f"{count} would be {done}." if dry_run else f"{count} {done}.")
