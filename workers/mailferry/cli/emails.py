"""The `emails` commands: what the ledger knows."""

import os
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from mailferry.cli.options import DEFAULT_CONFIG, LARGEST_ID, ConfigOption, JsonOption, ReaderArgument, ReaderOption
from mailferry.cli.terminal import counted, facts, hint, print_json, progress, say, show, styled, table, warn
from mailferry.errors import MailferryError

if TYPE_CHECKING:
    from mailferry.operations.histories import History

app = typer.Typer(no_args_is_help=True, help="Find out what happened to an email, save it, or import it again.")

State = Literal["waiting", "open", "acknowledged", "skipped", "failed", "discarded"]
Limit = Annotated[int, typer.Option("--limit", "-n", min=0, max=LARGEST_ID, help="The most to show; 0 for all.")]

_STYLES = {"acknowledged": "green", "failed": "red", "open": "yellow", "waiting": "yellow"}


@app.command("list")
def list_emails(
    reader: ReaderOption = None,
    sender: Annotated[str | None, typer.Option("--from", "--sender", help="Any part of the sender.")] = None,
    subject: Annotated[str | None, typer.Option(help="Any part of the subject.")] = None,
    message_id: Annotated[str | None, typer.Option(help="The Message-ID header.")] = None,
    uid: Annotated[str | None, typer.Option(help="The UID, or the source's own name for it.")] = None,
    state: Annotated[State | None, typer.Option(help="Only emails in this state.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="A date, a time, or an age such as 2d.")] = None,
    before: Annotated[str | None, typer.Option(metavar="WHEN", help="Likewise.")] = None,
    limit: Limit = 50,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Search the emails that readers have taken, newest first."""
    from mailferry.operations.histories import NOT_TAKEN
    from mailferry.operations.ledger import open_ledger
    from mailferry.store import history

    period = _moment(since, "--since"), _moment(before, "--before")
    search = history.Search(None, reader, sender, subject, message_id, uid, state, *period)
    with open_ledger(config) as ledger:
        emails = ledger.run(history.find(ledger.database, search, limit or None))
        if reader and not emails:
            ledger.file.configuration().reader(reader)
    if as_json:
        print_json(emails)
    elif emails:
        rows = [
            (
                each.id,
                each.reader,
                styled(each.arrived_at)[:16],
                styled(each.state, _STYLES.get(each.state, "")),
                each.records,
                styled(each.sender, most=60),
                styled(each.subject, most=80),
            )
            for each in emails
        ]
        show(table(("Id", "Reader", "Arrived", "State", "Records", "From", "Subject"), rows, cut=("From", "Subject")))
    else:
        say(f"No email matches. {NOT_TAKEN}")
    _mention_limit(len(emails), limit)


def _moment(text: str | None, option: str) -> datetime | None:
    from mailferry.operations.histories import moment

    try:
        return None if text is None else moment(text)
    except ValueError, OverflowError:
        expected = 'expected a date such as 2026-01-31, a time such as "2026-01-31 09:00", or an age such as 2d'
        raise typer.BadParameter(expected, param_hint=option) from None


def _mention_limit(shown: int, limit: int) -> None:
    if limit and shown == limit:
        hint(f"These are the newest {limit:,}. For all of them, add --limit 0.")


@app.command("show")
def show_email(
    email: Annotated[str, typer.Argument(metavar="ID", help="An id from `emails list`, or a Message-ID.")],
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show one email's timeline, files, receipts and trace."""
    from mailferry.operations.histories import history_of
    from mailferry.operations.ledger import open_ledger

    with open_ledger(config) as ledger:
        found = ledger.run(history_of(ledger, email))
    if as_json:
        return print_json(vars(found.email) | {key: value for key, value in vars(found).items() if key != "email"})
    return show(facts(*_about(found)))


def _about(found: History) -> Iterator[tuple[str, object]]:
    email = found.email
    yield "Email", styled(f"{email.id}, {email.state}", f"bold {_STYLES.get(email.state, '')}")
    yield "Reason", email.reason
    yield "Reader", f"{email.reader}, {'UID' if email.uid else 'named'} {email.uidl}"
    yield "From", email.sender
    yield "Subject", email.subject
    yield "Message-ID", email.message_id
    yield "Size", f"{email.size:,} bytes; the original is {'' if email.has_original else 'not '}kept"
    yield from _under("Timeline", [f"{styled(at)}  {event}" for event, at in found.timeline.items()])
    files = [
        (each["attachment"] or "the email", counted(each["records"], "record"), each["encoding"])
        for each in email.files
    ]
    yield from _under("Files", [", ".join(filter(None, each)) for each in files])
    yield from _under("Notes", email.notes)
    if email.rows_set_aside:
        yield "Set aside", f"{counted(email.rows_set_aside, 'row')}: mailferry emails set-aside {email.id}"
    receipts = [
        f"{each.writer}: {'stored' if each.stored else 'not stored'} {styled(each.at)}" for each in found.receipts
    ]
    yield from _under("Receipts", receipts if email.state != "skipped" else [])
    if email.moved or email.owed:
        yield "Mailbox", "it is in the on_failure folder" if email.moved else "its action is still to do"
    yield "Import id", email.import_id
    yield "Trace id", email.trace_id
    yield "Namesakes", ", ".join(f"email {each}" for each in found.same_message_id)
    if email.dead_letter_id:
        yield "After a fix", f"mailferry dead-letters replay {email.dead_letter_id}"


def _under(label: str, lines: list[str]) -> Iterator[tuple[str, object]]:
    return (("" if place else label, line) for place, line in enumerate(lines))


@app.command()
def export(
    email: Annotated[str, typer.Argument(metavar="ID", help="An id from `emails list`, or a Message-ID.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where to save it; - for stdout. By default email-ID.eml.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Save an email exactly as it was downloaded. Never overwrites a file."""
    from mailferry.operations.histories import original_of
    from mailferry.operations.ledger import open_ledger

    if str(output) == "-" and sys.stdout.isatty():
        raise typer.BadParameter("an email can hold characters that a terminal obeys. Pipe it, or name a file")
    with open_ledger(config) as ledger:
        number, content = ledger.run(original_of(ledger, email))
    if str(output) == "-":
        sys.stdout.buffer.write(content)
        return
    path = output if output and not output.is_dir() else (output or Path()) / f"email-{number}.eml"
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
    except OSError as error:
        raise MailferryError(f"cannot write {path}: {error.strerror}. Name another file with --output.") from None
    say(f"Saved {path} ({len(content):,} bytes).")


@app.command()
def replay(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Ids from `emails list`, or Message-IDs.")],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Import emails again from their originals. Every writer stores their records once more."""
    from mailferry.operations.histories import emails_named
    from mailferry.operations.ledger import open_ledger
    from mailferry.operations.replaying import replay_emails
    from mailferry.operations.status import workers_notice

    with open_ledger(config) as ledger:
        emails = [ledger.run(emails_named(ledger, each))[0] for each in ids]
        with progress("Replaying", len(emails)) as advance:
            count = ledger.run(replay_emails(ledger, emails, advance))
        say(f"Importing {counted(count, 'email')} again.")
        if notice := ledger.run(workers_notice(ledger)):
            warn(notice)


@app.command()
def retry(reader: ReaderArgument, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Retry a reader's open emails now, with the writers that it has now."""
    from mailferry.operations.ledger import open_ledger
    from mailferry.operations.replaying import retry_open
    from mailferry.operations.status import workers_notice

    with open_ledger(config) as ledger:
        count = ledger.run(retry_open(ledger, reader))
        say(f"Retrying {counted(count, 'open email')}." if count else f'Reader "{reader}" has no open email.')
        if count and (notice := ledger.run(workers_notice(ledger))):
            warn(notice)


@app.command("set-aside")
def set_aside(
    id: Annotated[int | None, typer.Argument(min=0, max=LARGEST_ID, help="Only this email's.")] = None,
    reader: ReaderOption = None,
    limit: Limit = 100,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """List the bad rows that were set aside while the rest of their file was imported."""
    from mailferry.operations.ledger import open_ledger
    from mailferry.store import history

    with open_ledger(config) as ledger:
        found = ledger.run(history.set_aside_rows(ledger.database, id, reader, limit or None))
        if reader and not found:
            ledger.file.configuration().reader(reader)
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (r.email_id, r.attachment, r.row_number, r.reason, styled(" | ".join(c or "" for c in r.cells), most=300))
            for r in found
        ]
        show(table(("Email", "File", "Row", "Reason", "Cells"), rows, wrap=("File", "Reason", "Cells")))
    else:
        say("No rows are set aside.")
    _mention_limit(len(found), limit)
