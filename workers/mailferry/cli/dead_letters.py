"""The `dead-letters` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from mailferry.cli.options import DEFAULT_CONFIG, LARGEST_ID, ConfigOption, JsonOption, ReaderOption, YesOption
from mailferry.cli.terminal import ago, confirm, counted, facts, hint, print_json, progress, say, show, styled, warn
from mailferry.errors import MailferryError

if TYPE_CHECKING:
    from mailferry.operations.ledger import Ledger
    from mailferry.store.dead_letters import DeadLetter

app = typer.Typer(no_args_is_help=True, help="See, replay or discard the emails that failed.")

Ids = Annotated[list[int] | None, typer.Argument(metavar="[ID]...", min=0, max=LARGEST_ID, help="Dead letters' ids.")]
All = Annotated[bool, typer.Option("--all", help="Every dead letter.")]
Reason = Annotated[str | None, typer.Option(help="Only those with this code, or these words in their reason.")]


@app.command("list")
def list_letters(
    reader: ReaderOption = None,
    reason: Reason = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """List the emails that failed, and why."""
    from rich.text import Text

    from mailferry.operations.ledger import open_ledger

    with open_ledger(config) as ledger:
        letters = _find(ledger, None, reader, reason)
    if as_json:
        return print_json(letters)
    for letter in letters:
        place = f"UID {letter.uid}" if letter.uid else letter.uidl
        about = [letter.reader, place, letter.sender, letter.subject] if letter.email_id else ["an unreadable message"]
        cause = Text.assemble(styled(letter.code, "red"), styled(f" in the {letter.stage}, {ago(letter.failed_at)}"))
        heading = styled(" · ".join(filter(None, about)), "bold", most=200)
        show(facts((str(letter.id), heading), ("", cause), ("", letter.reason)), "")
    if letters:
        return hint(f"{counted(len(letters), 'dead letter')}. After a fix: mailferry dead-letters replay --all")
    return say("No dead letter matches." if reader or reason else "No dead letters.")


@app.command("show")
def show_letter(
    id: Annotated[int, typer.Argument(min=0, max=LARGEST_ID, help="A dead letter's id.")],
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show one dead letter in full."""
    from mailferry.operations.ledger import open_ledger
    from mailferry.store import dead_letters

    with open_ledger(config) as ledger:
        (letter,) = _find(ledger, [id], None, None)
        payload = ledger.run(dead_letters.payload(ledger.database, id)).decode(errors="backslashreplace")
    if as_json:
        return print_json(vars(letter) | {"payload": payload})
    email = letter.email_id
    return show(
        facts(
            ("Dead letter", styled(letter.id, "bold")),
            ("Reader", letter.reader),
            ("UID", letter.uidl),
            ("From", letter.sender),
            ("Subject", letter.subject),
            ("Failed", f"{styled(letter.failed_at)}, in the {letter.stage}"),
            ("Code", styled(letter.code, "red")),
            ("Reason", letter.reason),
            ("Stored by", email and (", ".join(letter.written_by) or "no writer")),
            ("Message", None if email else styled(payload, most=2000)),
        ),
        "",
        facts(
            ("Its history", email and f"mailferry emails show {email}"),
            ("Its original", email and f"mailferry emails export {email}"),
            ("After a fix", f"mailferry dead-letters replay {id}"),
            ("To give up", f"mailferry dead-letters discard {id}"),
        ),
    )


@app.command()
def replay(
    ids: Ids = None,
    every: All = False,
    reader: ReaderOption = None,
    reason: Reason = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Try again under the present configuration. Writers that had stored an email do not store it twice."""
    from mailferry.operations.ledger import open_ledger
    from mailferry.operations.replaying import replay_letters
    from mailferry.operations.status import workers_notice

    _require_choice(ids, every, reader, reason)
    with open_ledger(config) as ledger:
        if not (letters := _find(ledger, ids, reader, reason)):
            return say("No dead letter to replay.")
        with progress("Replaying", len(letters)) as advance:
            ledger.run(replay_letters(ledger, letters, advance))
        say(f"Replaying {counted(len(letters), 'dead letter')}.")
        if notice := ledger.run(workers_notice(ledger)):
            warn(notice)
    return None


@app.command()
def discard(
    ids: Ids = None,
    every: All = False,
    reader: ReaderOption = None,
    reason: Reason = None,
    yes: YesOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Give up on emails, so that they stop holding the position. They stay in the mailbox."""
    from mailferry.operations.ledger import open_ledger
    from mailferry.store import dead_letters

    _require_choice(ids, every, reader, reason)
    with open_ledger(config) as ledger:
        if not (letters := _find(ledger, ids, reader, reason)):
            return say("No dead letter to discard.")
        confirm(f"Discard {counted(len(letters), 'dead letter')}?", yes=yes or bool(ids))
        ledger.run(dead_letters.discard(ledger.database, [letter.id for letter in letters]))
    return say(f"Discarded {counted(len(letters), 'dead letter')}. The acknowledger moves the position when it runs.")


def _require_choice(ids: list[int] | None, every: bool, reader: str | None, reason: str | None) -> None:
    if not (ids or every or reader or reason):
        raise typer.BadParameter("name them by id, or with --reader, --reason or --all")


def _find(ledger: Ledger, ids: list[int] | None, reader: str | None, reason: str | None) -> list[DeadLetter]:
    from mailferry.store import dead_letters

    letters = ledger.run(dead_letters.find(ledger.database, ids=ids or None, reader=reader, reason=reason))
    if missing := set(ids or ()).difference(letter.id for letter in letters):
        raise MailferryError(f"there is no dead letter {min(missing)}. See: mailferry dead-letters list")
    if reader and not letters:
        ledger.file.configuration().reader(reader)  # a misspelt name is not "none"
    return letters
