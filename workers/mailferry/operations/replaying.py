"""Sends dead letters and settled emails through the pipeline again, under the configuration as it now stands."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from opentelemetry import trace
from opentelemetry.context import Context

from mailferry.broker.topology import work_queue
from mailferry.config.configuration import Configuration
from mailferry.errors import ConfigError, MailferryError
from mailferry.operations.histories import no_original
from mailferry.operations.ledger import Ledger, connected_broker
from mailferry.store import dead_letters, history, readers
from mailferry.store.dead_letters import DeadLetter
from mailferry.store.history import Email
from mailferry.telemetry.providers import telemetry
from mailferry.telemetry.settings import TelemetrySettings
from mailferry.telemetry.tracing import context_of, trace_headers

Reopen = Callable[[list[int], list[str], str | None], Awaitable[object]]
"""Takes email ids, the writers they now need, and their new trace."""


async def replay_letters(ledger: Ledger, letters: Sequence[DeadLetter], advance: Callable[[int], None]) -> None:
    database = ledger.database
    of_email = {letter.email_id: letter.id for letter in letters}

    async def reopen(ids: list[int], writers: list[str], traceparent: str | None) -> None:
        await dead_letters.replay(database, [of_email[each] for each in ids], writers, traceparent)

    await _replay(ledger, {e.email_id: e.reader for e in letters if e.email_id and e.reader}, reopen, advance)
    if unreadable := [letter for letter in letters if letter.email_id is None]:
        async with connected_broker(ledger.amqp_url) as broker:
            for letter in unreadable:
                await broker.send_json(work_queue(letter.stage), None, await dead_letters.payload(database, letter.id))
                await dead_letters.discard(database, [letter.id])
                advance(1)


async def replay_emails(ledger: Ledger, emails: Sequence[Email], advance: Callable[[int], None]) -> int:
    """Refuses them all if any cannot be imported again. Returns how many will be."""
    for email in emails:
        if email.state == "failed":
            raise MailferryError(
                f"email {email.id} failed. To finish its import without writing anything twice: "
                f"mailferry dead-letters replay {email.dead_letter_id}"
            )
        if email.state in ("open", "waiting"):
            raise MailferryError(f"email {email.id} is still being imported. See: mailferry emails show {email.id}")
        if not email.has_original:
            raise no_original(email)
    reopened = []

    async def reopen(ids: list[int], writers: list[str], traceparent: str | None) -> None:
        reopened.append(await history.import_again(ledger.database, ids, writers, traceparent))

    await _replay(ledger, {email.id: email.reader for email in emails}, reopen, advance)
    return sum(reopened)


async def retry_open(ledger: Ledger, name: str) -> int:
    count = await history.retry_now(ledger.database, name, _writers(await ledger.configuration(), name))
    await readers.ask_for_poll(ledger.database, [name])
    return count


def _writers(configuration: Configuration, name: str) -> list[str]:
    if not (writers := configuration.reader(name).writer_names):
        raise ConfigError(f'reader "{name}" has no writer, so its records would go nowhere. Add one.')
    return writers


async def _replay(ledger: Ledger, reader_of: dict[int, str], reopen: Reopen, advance: Callable[[int], None]) -> None:
    """The rescuer does the sending, so this needs neither the broker nor a running worker."""
    configuration = await ledger.configuration()
    writers = {name: _writers(configuration, name) for name in set(reader_of.values())}
    batches: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    for email_id, traceparent in sorted((await history.traceparents(ledger.database, list(reader_of))).items()):
        batches[reader_of[email_id], traceparent].append(email_id)
    # A command exports its spans, but has no metrics to offer.
    with telemetry("cli", replace(TelemetrySettings.from_environment(), metric_exporters=frozenset())):
        tracer = trace.get_tracer("mailferry")
        for (name, traceparent), ids in batches.items():
            earlier = trace.get_current_span(context_of({"traceparent": traceparent})).get_span_context()
            links, attributes = [trace.Link(earlier)], {"mailferry.reader": name}
            with tracer.start_as_current_span("replay", Context(), links=links, attributes=attributes):
                await reopen(ids, writers[name], trace_headers().get("traceparent"))
            advance(len(ids))
    await readers.ask_for_poll(ledger.database, list(writers))  # for those that were never downloaded
