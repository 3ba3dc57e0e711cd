"""The `status` command."""

import sys
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Annotated

import typer

from mailferry.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from mailferry.cli.terminal import ago, console, counted, facts, print_json, show, styled, table
from mailferry.errors import Outage

if TYPE_CHECKING:
    from rich.console import RenderableType

    from mailferry.operations.ledger import Ledger
    from mailferry.operations.status import Status
    from mailferry.store.reports import ReaderReport

app = typer.Typer()

_STYLES = {"ok": "green", "paused": "yellow", "not_yet_read": "yellow", "stopped": "yellow", "quiet": "yellow"}
_CAUSES = {"established": "set", "acknowledged": "moved"}


@app.command()
def status(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date, with throughput.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show how each reader, the queues and the workers are doing."""
    from mailferry.operations.ledger import open_ledger
    from mailferry.operations.status import gather_status

    with open_ledger(config) as ledger:
        if watch:
            with suppress(KeyboardInterrupt):
                _watch(ledger, as_json)
        elif as_json:
            print_json(ledger.run(gather_status(ledger)).document())
        else:
            show(_screen(ledger.run(gather_status(ledger))))


def _watch(ledger: Ledger, as_json: bool) -> None:
    from rich.live import Live

    recent: deque[tuple[float, int, int]] = deque(maxlen=6)
    live = Live(console=console(), auto_refresh=False)
    try:
        for now in _readings(ledger):
            if isinstance(now, Outage):
                screen: RenderableType = styled(now, "red")
            else:
                totals = now.totals.values()
                recent.append((time.monotonic(), sum(t.acknowledged for t in totals), sum(t.records for t in totals)))
                seconds, emails, records = (max(new - old, 0) for old, new in zip(recent[0], recent[-1], strict=True))
                rate = f"{emails / seconds:,.1f} emails/s, {records / seconds:,.0f} records/s" if seconds else "…"
                screen = _screen(now, rate)
            if as_json:
                print_json({"error": str(now)} if isinstance(now, Outage) else now.document(), indent=None)
            elif sys.stdout.isatty():
                live.start()
                live.update(screen, refresh=True)
            else:
                show(screen, "")
    finally:
        live.stop()


def _readings(ledger: Ledger) -> Iterator[Status | Outage]:
    from mailferry.operations.status import gather_status

    for reading in count():
        began = time.monotonic()
        try:
            yield ledger.run(gather_status(ledger))
        except Outage as outage:
            yield outage
        # Counting a big ledger takes a while, and watching must not become the database's main work.
        time.sleep(min(max(1, 5 * (time.monotonic() - began)), 10) if reading else 1)


def _screen(now: Status, throughput: str | None = None) -> RenderableType:
    from rich.console import Group

    rows = [
        (
            styled(each.name, "bold"),
            styled(each.state.replace("_", " "), _STYLES.get(each.state, "red")),
            _position(each),
            each.open,
            styled(each.failed, "red") if each.failed else 0,
            now.totals[each.name].acknowledged,
            now.totals[each.name].records,
            ago(each.last_poll_at),
        )
        for each in now.readers
    ]
    headings = ("Reader", "State", "Position", "Open", "Failed", "Imported", "Records", "Last poll")
    readers = table(headings, rows, wrap=["Position", "Last poll"])
    readers.columns[headings.index("Failed")].justify = "right"
    remarks = [
        ("" if place else each.name, remark) for each in now.readers for place, remark in enumerate(_remarks(each))
    ]
    return Group(readers, "", facts(*remarks, *_services(now), ("Throughput", throughput)))


def _position(reader: ReaderReport) -> str:
    if not reader.position_cause:
        return "not yet read"
    when = f"{_CAUSES.get(reader.position_cause, reader.position_cause)} {ago(reader.position_at)}"
    return "none" if reader.position is None else f"{reader.position}, {when}"


def _remarks(reader: ReaderReport) -> Iterator[object]:
    if reader.error:
        yield styled(f"Its last poll failed {ago(reader.error_at)}: {reader.error}", "red")
    if reader.retry_reason:
        yield styled(f"Waiting to retry: {reader.retry_reason}", "red")
    if held := reader.held_by:
        yield f"UID {held.uid} ({held.state}) holds the position: mailferry emails show {held.email_id}"
    if oldest := reader.oldest_open_id:
        yield f"The oldest open email was taken {ago(reader.oldest_open_at)}: mailferry emails show {oldest}"
    if reader.failed:
        yield f"{counted(reader.failed, 'email')} failed. See why: mailferry dead-letters list"
    if reader.quiet:
        last = f"the last email matched {ago(reader.last_email_at)}" if reader.last_email_at else "no email has matched"
        yield styled(f"Quiet for longer than expect_every: {last}.", "yellow")


def _services(now: Status) -> Iterator[tuple[str, object]]:
    from mailferry.operations.status import missing_roles

    running = ", ".join(counted(number, role) for role, number in Counter(w.role for w in now.workers).items())
    if not running:
        yield "Workers", styled("none. Start them: mailferry run", "yellow")
    elif missing := missing_roles(now.workers):
        yield "Workers", styled(f"{running}, but no {' or '.join(missing)}", "red")
    else:
        yield "Workers", running
    if now.queues is None:
        yield "Queues", styled(now.broker_error, "red" if running else "yellow")
    else:
        depths = {name.removeprefix("mailferry."): depth["waiting"] for name, depth in now.queues.items()}
        yield "Queues", ", ".join(f"{name} {n:,}" for name, n in depths.items() if n or not name.endswith(".dead"))
    if now.unreadable_messages:
        yield "Unreadable", f"{counted(now.unreadable_messages, 'message')}: mailferry dead-letters list"
    for name in now.deleted_readers:
        yield name, f"It is not in this configuration. To remove what it left: mailferry forget {name}"
