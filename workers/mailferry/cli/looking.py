"""The commands that look and change nothing: `check`, `folders` and `preview`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from mailferry.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, ReaderArgument, reader_names
from mailferry.cli.terminal import (
    counted,
    facts,
    hint,
    lasting,
    print_json,
    progress,
    say,
    show,
    show_records,
    styled,
    table,
)
from mailferry.errors import MailferryError

if TYPE_CHECKING:
    from mailferry.config.configuration import Configuration
    from mailferry.config.file import ConfigFile
    from mailferry.operations.checking import Step
    from mailferry.operations.previewing import Preview, PreviewedEmail

app = typer.Typer()

_MARKS = {"passed": ("ok  ", "green"), "failed": ("FAIL", "bold red"), "skipped": ("skip", "dim")}
_TELLING = ("failed", "matched", "rejected")
_RECORDS_FOR_PEOPLE = 10
_EMAILS_FOR_PEOPLE = 100


@app.command()
def check(
    reader: Annotated[str | None, typer.Argument(help="Only this reader.", autocompletion=reader_names)] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Try each step from the mail server to the writers. Changes nothing."""
    import asyncio

    from mailferry.config.file import ConfigFile
    from mailferry.operations.checking import Checkup

    steps: list[Step] = []

    def report(step: Step) -> None:
        if not as_json:
            if not steps or steps[-1].subject != step.subject:
                say(styled(step.subject, "bold"))
            say(" ", styled(*_MARKS[step.outcome]), step.detail)
        steps.append(step)

    code = asyncio.run(Checkup(ConfigFile.read(config), report).run(reader))
    if as_json:
        print_json({"ok": not code, "steps": steps})
    else:
        failed = sum(step.outcome == "failed" for step in steps)
        say()
        say(styled(f"{counted(failed, 'step')} failed.", "red") if failed else styled("No step failed.", "green"))
    raise typer.Exit(code)


@app.command()
def folders(
    server: Annotated[str | None, typer.Argument(help="Only this server.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show an IMAP server's folders, and which readers use them."""
    import asyncio

    from mailferry.config.file import ConfigFile
    from mailferry.operations.mailboxes import list_folders

    listed = asyncio.run(list_folders(_as_workers_see(ConfigFile.read(config)), server))
    if as_json:
        return print_json(listed)
    rows = [
        (
            "" if place and listed[place - 1].server == each.server else each.server,
            styled("  " * each.name.count("/") + each.name, "" if each.holds_mail else "dim"),
            ", ".join([*each.special_use, *([] if each.holds_mail else ["holds only folders"])]),
            ", ".join(each.used_by),
        )
        for place, each in enumerate(listed)
    ]
    return show(table(("Server", "Folder", "Kind", "Used by"), rows, wrap=("Folder", "Used by")))


def _as_workers_see(file: ConfigFile, reader: str = "", **overrides: object) -> Configuration:
    import asyncio

    from mailferry.operations.onlooking import settings_in_force

    file.configuration()
    try:
        settings = asyncio.run(settings_in_force(file.path))
    except MailferryError as error:
        hint(f"Going by the file alone, without stored settings: {error}")
        settings = {}
    return file.configuration({**settings, reader: {**settings.get(reader, {}), **overrides}})


@app.command()
def preview(
    reader: ReaderArgument,
    window: Annotated[str | None, typer.Option(metavar="AGE", help="How far back to look, such as 14d.")] = None,
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-n", min=0, help=f"The most records; 0 for all. A table has {_RECORDS_FOR_PEOPLE}."),
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show the records of recent mail, and why other mail is rejected. Changes nothing."""
    import asyncio

    from pydantic import TypeAdapter

    from mailferry.config.file import ConfigFile
    from mailferry.config.values import Duration
    from mailferry.operations import previewing

    try:
        overrides = {"preview_window": TypeAdapter(Duration).validate_python(window)} if window else {}
    except ValueError:
        raise typer.BadParameter("expected an age such as 12h or 14d", param_hint="--window") from None
    configuration = _as_workers_see(ConfigFile.read(config), reader, **overrides)
    if limit is None and not as_json:
        limit = _RECORDS_FOR_PEOPLE
    with progress("Reading the mail") as advance:
        found = asyncio.run(previewing.preview(configuration, reader, limit or None, advance))
    if as_json:
        print_json(found)
    elif found.emails:
        _show_preview(found, found.emails if limit == 0 else _most_telling(found.emails))
    elif found.window is None:
        say("The queue is empty.")
    else:
        say(f"No mail arrived in the last {lasting(found.window)}. To look further back, add --window 30d.")


def _most_telling(emails: list[PreviewedEmail]) -> list[PreviewedEmail]:
    """In their own order. Room goes first to failures, then to matches, and among equals to the newest."""
    places = sorted(range(len(emails)), key=lambda n: (_TELLING.index(emails[n].outcome), -n))
    return [emails[place] for place in sorted(places[:_EMAILS_FOR_PEOPLE])]


def _show_preview(found: Preview, listed: list[PreviewedEmail]) -> None:
    emails = [
        (
            _short(each.uidl),
            styled(each.arrived_at)[:16],
            each.read,
            styled(each.sender, most=60),
            styled(each.subject, most=80),
            _verdict(each),
        )
        for each in listed
    ]
    show(table(("UID", "Arrived", "Read", "From", "Subject", "Result"), emails, cut=("From", "Subject")), "")
    if found.records:
        rows = [
            [_short(each["EML.Uidl"] or ""), *(styled(each.get(name), most=40) for name in found.fields)]
            for each in found.records
        ]
        show_records(["UID", *found.fields], rows)
        say()
    show(facts(*_summary(found, listed)))
    if len(listed) < len(found.emails) or len(found.records) < sum(each.records for each in found.emails):
        hint(f"Shown: {counted(len(listed), 'email')} and {counted(len(found.records), 'record')}. For all: --limit 0")


def _short(uidl: str) -> str:
    """Off IMAP it can be a long hash, or a name that differs from its neighbours at either end."""
    return uidl if len(uidl) <= 16 else f"{uidl[:7]}…{uidl[-8:]}"


def _verdict(email: PreviewedEmail) -> object:
    if email.outcome == "matched":
        return styled(counted(email.records, "record"), "green")
    return (
        styled("would fail", "red") if email.outcome == "failed" else styled(f"rejected by {email.rejected_by}", "dim")
    )


def _summary(found: Preview, listed: list[PreviewedEmail]) -> Iterator[tuple[str, object]]:
    for email in listed:
        for remark in filter(None, (email.reason, *email.notes)):
            yield f"UID {_short(email.uidl)}", styled(remark, "red" if email.outcome == "failed" else "")
    taken = sum(email.outcome == "matched" for email in found.emails)
    records = counted(sum(email.records for email in found.emails), "record")
    within = "the queue" if found.window is None else lasting(found.window)
    yield "Matched", f"{taken:,} of {counted(len(found.emails), 'email')} in {within}, with {records}"
    yield "Fields", ", ".join(name if kind == "text" else f"{name} ({kind})" for name, kind in found.fields.items())
    if found.read_state:
        yield "Read state", f"{found.read_state}, with {sum(not email.read for email in found.emails):,} unread"
