"""The `demo` command."""

import os
import shlex
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.console import Console

    from mailferry.operations.demo.installation import Installation
    from mailferry.operations.demo.story import Ending, Outcome

app = typer.Typer()


@app.command()
def demo(keep: Annotated[bool, typer.Option("--keep", help="Leave it running until Ctrl-C.")] = False) -> None:
    """Run the whole pipeline on sample mail, with nothing to configure.

    It uses servers of its own in a temporary folder, never your configuration or services, and removes them after.
    """
    import asyncio
    import io

    from rich.console import Console

    from mailferry.operations.demo.installation import installation
    from mailferry.operations.demo.story import tell

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    console = Console(highlight=False, emoji=False, soft_wrap=True)
    console.print("[bold]mailferry demo[/]: emails in, Postgres rows out\n")
    with installation(lambda news: console.print(news, style="dim", markup=False)) as running:
        console.print('Starting four workers on an IMAP inbox. Subjects like "Orders*" are imported.', style="dim")
        with console.status("", spinner="simpleDots"):
            ending = asyncio.run(tell(running, lambda outcome: _show_outcome(console, outcome)))
        _show_ending(console, ending)
        if keep:
            _keep_running(console, running)
    console.print(
        "\nThe demo's servers and files are removed. For a real mailbox:\n"
        f"  [bold]{_command()} init[/]   [dim]asks for the account and writes mailferry.toml[/]\n"
        f"  [bold]{_command()} check[/]  [dim]tries each connection[/]\n"
        f"  [bold]{_command()} run[/]"
    )


def _show_outcome(console: Console, outcome: Outcome) -> None:
    from rich.padding import Padding
    from rich.text import Text

    sample = outcome.sample
    console.print(f"\n[bold]{outcome.uid}  {sample.subject:16}[/] [dim]{sample.sender:20}[/] [cyan]{sample.file}[/]")
    for order, item, quantity, price in outcome.rows:
        console.print(f"     [green]+[/] {order}  {item:14} {quantity:>3} {price:>6}")
    if letter := outcome.dead_letter:
        console.print(f"     [red]x dead letter[/] ({letter.code}): none of its rows are stored")
        console.print(Padding(Text(letter.reason), (0, 0, 0, 7), expand=False), soft_wrap=False)
    elif not outcome.rows:
        console.print("     [dim]- not an order, so never downloaded[/]")


def _show_ending(console: Console, ending: Ending) -> None:
    console.print(
        f"\n[bold]Table[/]     [green]{ending.rows} rows[/] in orders, each stored once\n"
        f"[bold]Mailbox[/]   {ending.processed} emails moved to Processed, {ending.unread} left unread in INBOX\n"
        f"[bold]Position[/]  {ending.position}, held until email {ending.held_by} is replayed or discarded"
    )


def _keep_running(console: Console, running: Installation) -> None:
    from rich.markup import escape

    from mailferry.embedded.ports import LOOPBACK
    from mailferry.operations.demo.samples import USERNAME
    from mailferry.operations.services import VARIABLES

    unset = "".join(f"-u {variable} " for variable in VARIABLES if os.environ.get(variable))
    command = f"{f'env {unset}' if unset else ''}{_command()} -c {escape(shlex.quote(str(running.configuration)))}"
    with suppress(KeyboardInterrupt):
        console.print(
            f"\nStill running. Add mail over IMAP at {LOOPBACK}:{running.port}, without TLS,\n"
            f"as {USERNAME} with the password {running.password}. In another terminal:\n"
            f"  [bold]{command} status[/]\n"
            f"  [bold]{command} dead-letters list[/]\n"
            "Ctrl-C stops and removes it all."
        )
        while True:
            running.require_running()
            time.sleep(0.5)


def _command() -> str:
    """As the user must type it: infra/demo's virtual environment is not on the PATH."""
    from rich.markup import escape

    script = Path(sys.executable).with_name("mailferry")
    if shutil.which("mailferry") == str(script) or not script.exists():
        return "mailferry"
    nearby = script.parent.parent.parent == Path.cwd()
    return escape(shlex.quote(str(script.relative_to(Path.cwd()) if nearby else script)))
