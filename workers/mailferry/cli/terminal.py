"""Output for people and for programs. Every string is shown as it is: none is markup, and none can steer a terminal."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

import typer

from mailferry.telemetry.terminal import printable as printable

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.table import Table
    from rich.text import Text

_ENDLESS = 1_000_000
_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def console(*, stderr: bool = False) -> Console:
    """Into a pipe nothing is wrapped, so that grep sees whole lines."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _ENDLESS
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def styled(value: object, style: str = "", *, most: int | None = None) -> Text:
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


def show(*blocks: RenderableType) -> None:
    from rich.segment import Segment, Segments

    screen = console()
    for block in blocks:
        for line in screen.render_lines(block, pad=False) or [[]]:
            while line and not line[-1].text.strip():  # a table pads its last column
                line.pop()
            if line:
                line[-1] = Segment(line[-1].text.rstrip(), line[-1].style)
            screen.print(Segments([*line, Segment.line()]), end="")


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, wrap: Sequence[str] = (), cut: Sequence[str] = ()
) -> Table:
    """On a narrow terminal, only the columns in `wrap` and `cut` give way. Numbers go to the right."""
    from rich.table import Table

    listed = list(rows)
    result = Table(box=None, pad_edge=False, header_style="bold")
    for place, heading in enumerate(headings):
        numeric = any(type(row[place]) in (int, Decimal) for row in listed)
        yields = heading in wrap or heading in cut
        result.add_column(styled(heading), justify="right" if numeric else "left", no_wrap=not yields, overflow="fold")
    for row in listed:
        cells = [styled(value) for value in row]
        for heading, cell in zip(headings, cells, strict=True):
            if heading in cut:
                cell.no_wrap, cell.overflow = True, "ellipsis"
        result.add_row(*cells)
    return result


def show_records(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As a table if that fits the terminal, and otherwise one below the other."""
    whole, screen = table(headings, rows), console()
    if not rows or screen.measure(whole, options=screen.options.update_width(_ENDLESS)).maximum <= screen.width:
        return show(whole)
    for place, row in enumerate(rows):
        show(*([""] if place else []), facts(*((name, styled(v)) for name, v in zip(headings, row, strict=True))))
    return None


def facts(*pairs: tuple[str, object]) -> Table:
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
