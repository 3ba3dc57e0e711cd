"""The `init` command."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from mailferry.cli.options import DEFAULT_CONFIG, ConfigOption
from mailferry.cli.terminal import counted, facts, printable, say, show
from mailferry.errors import ConfigError

app = typer.Typer()


@app.command()
def init(
    host: Annotated[str | None, typer.Option(help="The mail server's name.")] = None,
    username: Annotated[str | None, typer.Option(help="The account.")] = None,
    password_env: Annotated[
        str, typer.Option(metavar="NAME", help="The variable that will hold the password.")
    ] = "MAIL_PASSWORD",
    protocol: Annotated[Literal["imap", "pop3"], typer.Option(help="How to reach the mail.")] = "imap",
    security: Annotated[Literal["tls", "starttls", "none"], typer.Option(help="Certificates are verified.")] = "tls",
    port: Annotated[int | None, typer.Option(help="If it is not the standard one.")] = None,
    ca_file: Annotated[Path | None, typer.Option(help="Certificates of a private authority.")] = None,
    reader: Annotated[str | None, typer.Option(help="A name for the feed.")] = None,
    folder: Annotated[str | None, typer.Option(help="By default INBOX.")] = None,
    sender: Annotated[str | None, typer.Option("--from", help="Such as *@shop.example.")] = None,
    subject: Annotated[str | None, typer.Option(help="Such as Orders*.")] = None,
    attachment: Annotated[str | None, typer.Option(help="Such as *.csv.")] = None,
    start: Annotated[str | None, typer.Option(help="now (the default), beginning or a date.")] = None,
    sample: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A file or .eml to take fields from.")
    ] = None,
    table: Annotated[str | None, typer.Option(help="The Postgres table. By default, the reader's name.")] = None,
    output: Annotated[Path | None, typer.Option(help="A .csv, .jsonl or .xlsx file, in place of a table.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing configuration.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Write a first configuration. Asks questions, unless --host and --username are given."""
    from mailferry.operations.drafting import Draft, Sample, study, write_draft

    if config.exists() and not force:
        raise ConfigError(f"{config} exists. Edit it, name another file with -c, or replace it with --force.")
    if output and (table or output.suffix.lower() not in (".csv", ".jsonl", ".xlsx")):
        raise typer.BadParameter("expected a .csv, .jsonl or .xlsx file, and no --table", param_hint="--output")
    asking, is_imap = not (host and username), protocol == "imap"

    def answer(given: str | None, question: str, default: str | None) -> str:
        if given is None and asking:
            given = typer.prompt(question, default and printable(default), show_default=bool(default))
        return (default or "" if given is None else given).strip()

    server: dict[str, object] = {
        "protocol": protocol,
        "host": answer(host or None, "Mail server, such as imap.example.com", None),
        "port": port,
        "security": security,
        "ca_file": ca_file and str(ca_file.absolute()),
        "username": answer(username or None, "Username", None),
        "password": {"env": password_env},
    }
    name = answer(reader, "A name for this feed", "orders") or "orders"
    folder = answer(folder, "Folder", "INBOX") if is_imap else folder
    while asking and not sample and (typed := answer(None, "A sample file or .eml, if you have one", "")):
        # A file that is dragged onto a terminal arrives in quotes.
        if (found := Path(typed.strip("'\"")).expanduser()).is_file():
            sample = found
        else:
            say(f"There is no file {found}.")
    learnt = study(sample) if sample else Sample()
    options: dict[str, object] = {
        "folder": folder,
        "from": answer(sender, "Senders, such as *@shop.example", learnt.sender),
        "subject": answer(subject, "Subjects, such as Orders*", ""),
        "attachment": answer(attachment, "Attachments, such as *.csv", learnt.attachment),
        "start": answer(start, "Start from: now, beginning, or a date such as 2026-01-31", "now") if is_imap else start,
        "on_success": {"mark_read": True} if is_imap else None,
    }
    writer: dict[str, object] = (
        {"type": output.suffix.lower()[1:], "path": str(output if config.parent == Path() else output.absolute())}
        if output
        else {"type": "postgres", "table": answer(table, "Table", re.sub(r"\W+", "_", name).lower())}
    )
    write_draft(Draft(server, name, options, learnt.fields, writer), config)

    say(f"Wrote {config}" + (f", with {counted(len(learnt.fields), 'field')} from {sample}." if sample else "."))
    command = "mailferry" if config == DEFAULT_CONFIG else f"mailferry -c {shlex.quote(str(config))}"
    steps = [
        ("Give the password", f"read -rs {password_env} && export {password_env}"),
        ("Try each step", f"{command} check"),
        ("See the records", f"{command} preview {shlex.quote(name)}"),
        ("Import them", f"{command} run"),
    ]
    show("", facts(*steps))
