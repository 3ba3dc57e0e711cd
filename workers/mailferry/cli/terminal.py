"""Output for people and for programs. Every string is shown as it is: none is markup, and none can steer a terminal."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.table import Table
    from rich.text import Text

_OBEYED = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def printable(text: str, *, lines: bool = False) -> str:
    """Spells out the control and direction characters that a terminal would obey."""
    return _OBEYED.sub(lambda found: "\n" if lines and found[0] == "\n" else ascii(found[0])[1:-1], text)


def console(*, stderr: bool = False) -> "Console":
    """Into a pipe nothing is wrapped, so that grep sees whole lines."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 100_000
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def styled(value: object, style: str = "", *, most: int | None = None) -> "Text":
    """Any value as people read it, cut to `most` columns."""
    from rich.text import Text

    match value:
        case Text():
            return value
        case None:
            spelled = ""
        case bool():
            spelled = "yes" if value else "no"
        case datetime():
            spelled = f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
        case _:
            spelled = str(value)
    text = Text(printable(spelled), style)
    if most:
        text.truncate(most, overflow="ellipsis")
    return text


def say(*parts: object, stderr: bool = False) -> None:
    """One line, which the terminal wraps, so that a command in it can be copied."""
    console(stderr=stderr).print(*map(styled, parts), soft_wrap=True)


def hint(message: str) -> None:
    say(styled(message, "dim"), stderr=True)


def warn(message: str) -> None:
    say(styled(message, "yellow"), stderr=True)


def show(*blocks: "RenderableType") -> None:
    for block in blocks:
        console().print(block)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, wrap: Sequence[str] = ()) -> "Table":
    """Only the columns in `wrap` give way on a narrow terminal; without any, all do. Numbers go to the right."""
    from rich.table import Table

    listed = list(rows)
    result = Table(box=None, pad_edge=False, header_style="bold")
    for place, heading in enumerate(headings):
        numeric = any(type(row[place]) is int for row in listed)
        result.add_column(
            styled(heading),
            justify="right" if numeric else "left",
            no_wrap=bool(wrap) and heading not in wrap,
            overflow="fold",
        )
    for row in listed:
        result.add_row(*map(styled, row))
    return result


def facts(*pairs: tuple[str, object]) -> "Table":
    """Labelled values, leaving out the empty ones."""
    from rich.table import Table

    result = Table.grid(padding=(0, 2))
    result.add_column(style="dim", no_wrap=True)
    result.add_column(overflow="fold")
    for label, value in pairs:
        if value is not None and value != "":
            result.add_row(styled(label), styled(value))
    return result


def print_json(value: object, *, indent: int | None = 2) -> None:
    """All ASCII, so that it too is inert on a terminal."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value, bytes_mode="base64", fallback=str), indent=indent), flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def lasting(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("s", 1))
    return f"{max(seconds, 0) // size:.0f} {unit}"


def ago(moment: datetime | None) -> str:
    return f"{lasting((datetime.now(UTC) - moment).total_seconds())} ago" if moment else "never"


def confirm(question: str, *, yes: bool) -> None:
    """Ends the command unless the answer is yes."""
    try:
        agreed = yes or typer.confirm(printable(question), err=True)
    except typer.Abort:
        agreed = False
    if not agreed:
        warn("Nothing was changed." + ("" if sys.stdin.isatty() else " To go ahead without being asked, add --yes."))
        raise typer.Exit(1)


@contextmanager
def progress(doing: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and nothing anywhere else. Yields the function that advances it."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    count = MofNCompleteColumn() if total else TextColumn("{task.completed:,.0f}")
    columns = label, BarColumn(), count, TimeElapsedColumn()
    with Progress(*columns, console=console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(printable(doing), total=total)
        yield lambda steps: bar.advance(task, steps)
