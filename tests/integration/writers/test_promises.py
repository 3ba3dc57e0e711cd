"""The promises that every writer makes."""

import asyncio
import base64
import csv
import json
from dataclasses import dataclass
from typing import Any

import aio_pika
import openpyxl
import pytest

from mailferry.contracts.delivery import RecordsMessage
from mailferry.errors import Outage
from mailferry.store import receipts
from mailferry.store.database import Database
from mailferry.writers import Destinations
from tests.integration.writers.samples import email, open_writer, table
from tests.services.proxy import Proxy

EXACTLY_ONCE = ["append", "upsert", "replace", "csv", "csv per email", "jsonl", "jsonl per email", "xlsx", "files"]
AT_LEAST_ONCE = ["stdout", "amqp", "webhook"]
AWKWARD = ['a "b", c', "tab\tline\nreturn\r\n.", "\\N", "\\.", "back\\", "%s 100%", "Zoë 東京 😀", "'); DROP --", "007"]


@dataclass
class Destination:
    kind: str
    options: dict
    read: Any

    def email(self, number, *notes):
        """An email with two files, and a record for each note in both."""
        notes = notes or ("a", "b")
        return email(number, *[self._table(f"{number}-{file}", notes) for file in "xy"])

    def _table(self, prefix, notes):
        rows = [(f"{prefix}{at}", note) for at, note in enumerate(notes)]
        if self.kind != "files":
            return table("Id,Note", *rows)
        rows = [(name, base64.b64encode(note.encode()).decode()) for name, note in rows]
        return table("Filename,AttachmentRaw", *rows, kind="attachments")

    async def ids(self):
        return sorted(key for key, _ in await self.read())


def ids_of(*numbers):
    return sorted(f"{number}-{file}{at}" for number in numbers for file in "xy" for at in (0, 1))


@pytest.fixture
def destination(request, ledger, tmp_path):
    kind = request.param
    folder = tmp_path / "out"

    def outputs():
        return [path for path in folder.rglob("*") if path.is_file() and "/." not in str(path.relative_to(tmp_path))]

    def pairs(records):
        return [(record["Id"], record["Note"]) for record in records]

    def unique(bodies):
        messages = map(RecordsMessage.model_validate_json, bodies)
        return pairs(r for message in {m.idempotency_key: m for m in messages}.values() for r in message.records)

    if kind in ("append", "upsert", "replace"):
        more = {"upsert": {"key": "id"}, "replace": {"scope": "EML.Uidl"}}.get(kind, {})
        options = {"type": "postgres", "table": "orders", "mode": kind, **more}

        async def read():
            return (
                pairs(await ledger.fetch("TABLE orders")) if await ledger.value("SELECT to_regclass('orders')") else []
            )

    elif kind == "stdout":
        options, capture, printed = {"type": "stdout"}, request.getfixturevalue("capfd"), []

        async def read():
            printed.extend(map(json.loads, capture.readouterr().out.splitlines()))
            return pairs({record["EML.IdempotencyKey"]: record for record in printed}.values())

    elif kind == "webhook":
        receiver = request.getfixturevalue("receiver")
        options = {"type": "webhook", "url": receiver.url, "secret": "key", "chunk_records": 3}

        async def read():
            return unique(body for _, body in receiver.requests)

    elif kind == "amqp":
        url, bodies = request.getfixturevalue("amqp_url"), []
        options = {"type": "amqp", "url": url, "queue": "orders", "chunk_records": 3}

        async def read():
            async with await aio_pika.connect(url) as connection:
                channel = await connection.channel()
                queue = await channel.declare_queue("orders", durable=True, arguments={"x-queue-type": "quorum"})
                while message := await queue.get(no_ack=True, fail=False):
                    bodies.append(message.body)
            return unique(bodies)

    else:
        file_type = kind.split()[0]
        options = {"type": file_type, "path": folder if kind == "files" else folder / f"orders.{file_type}"}
        options |= {"per_email": True} if "per email" in kind else {}

        def read_file(path):
            if file_type == "files":
                return [(path.name, path.read_bytes().decode())]
            if file_type == "xlsx":
                header, *rows = openpyxl.load_workbook(path).active.values
                return pairs(dict(zip(header, row, strict=True)) for row in rows)
            with path.open(newline="") as file:
                return pairs(csv.DictReader(file, strict=True) if file_type == "csv" else map(json.loads, file))

        async def read():
            return [pair for path in outputs() for pair in read_file(path)]

    return Destination(kind, options, read)


every_writer = pytest.mark.parametrize("destination", EXACTLY_ONCE + AT_LEAST_ONCE, indirect=True)


@every_writer
async def test_each_email_is_stored_once_however_often_it_comes(destination, writer, ledger):
    opened, mail = writer(destination.options), destination.email
    assert await opened.write([mail(1), mail(2), mail(1), email(9)]) == {}
    assert await opened.write([mail(3), mail(2)]) == {}
    together = [writer(destination.options).write([mail(n) for n in batch]) for batch in ([4, 5], [5, 4], [3, 6, 5])]
    assert await asyncio.gather(*together) == [{}, {}, {}]
    assert await destination.ids() == ids_of(1, 2, 3, 4, 5, 6)
    for number in (1, 6, 9):
        assert list(await receipts.receipts_of(ledger, email(number).import_id)) == [opened.name]


@every_writer
async def test_text_arrives_unchanged(destination, writer):
    assert await writer(destination.options).write([destination.email(1, *AWKWARD)]) == {}
    assert sorted(note for _, note in await destination.read()) == sorted(AWKWARD * 2)


@pytest.mark.parametrize("destination", [k for k in EXACTLY_ONCE + AT_LEAST_ONCE if k != "files"], indirect=True)
async def test_a_refused_email_leaves_nothing_and_can_be_replayed(destination, writer, ledger):
    opened = writer(destination.options | {"fields": ["Id", "Note", "EML.Uidl"]})
    bad = destination.email(2)
    bad.tables.append(table("Id", ["2-z"], attachment="short.csv"))
    refused = await opened.write([destination.email(1), bad, destination.email(3)])
    assert [(number, error.code) for number, error in refused.items()] == [(2, "missing_column")]
    assert 'attachment "short.csv"' in refused[2].reason
    assert await destination.ids() == ids_of(1, 3)
    assert await receipts.receipts_of(ledger, bad.import_id) == {}
    assert await opened.write([destination.email(2)]) == {}
    assert await destination.ids() == ids_of(1, 2, 3)


@pytest.mark.parametrize("destination", ["append", "csv"], indirect=True)
@pytest.mark.parametrize("order", [1, -1])
async def test_a_trailing_delimiter_adds_no_column(destination, writer, order):
    files = [table("Id,Note", ["1", ""]), table("Id,Note,column_3,column_4", ["2", "", "", ""])][::order]
    filled = table("Id,Note,column_3", ["3", "", ""], ["4", "", "x"])
    refused = await writer(destination.options).write([email(n, file) for n, file in enumerate([*files, filled], 1)])
    assert {number: error.code for number, error in refused.items()} == {3: "new_column"}
    assert await destination.ids() == ["1", "2"]


@pytest.mark.parametrize("destination", ["append", "csv"], indirect=True)
async def test_a_column_without_a_heading_may_be_empty_or_absent_later(destination, writer):
    files = [table("Id,Note,column_3", ["1", "", "x"]), table("Id,Note,column_3", ["2", "", ""])]
    files.append(table("Id,Note", ["3", ""]))
    assert await writer(destination.options).write([email(n, file) for n, file in enumerate(files, 1)]) == {}
    assert await destination.ids() == ["1", "2", "3"]


async def test_a_file_without_headings_keeps_all_its_columns(writer, ledger):
    files = [table("column_1,column_2", ["1", ""]), table("column_1", ["2"])]
    opened = writer({"type": "postgres", "table": "orders", "exclude": "EML.*"})
    refused = await opened.write([email(n, file) for n, file in enumerate(files, 1)])
    assert refused[2].code == "missing_column"
    assert [tuple(row) for row in await ledger.fetch("TABLE orders")] == [("1", "")]


@every_writer
async def test_being_cancelled_at_any_moment_loses_and_doubles_nothing(destination, writer):
    opened, numbers = writer(destination.options), range(1, 9)
    for number in numbers:
        attempt = asyncio.create_task(opened.write([destination.email(number)]))
        await asyncio.wait([attempt], timeout=0.0004 * 1.6**number)
        attempt.cancel()
        await asyncio.wait([attempt])
        assert await opened.write([destination.email(number)]) == {}
    assert await destination.ids() == ids_of(*numbers)


@every_writer
async def test_check_changes_nothing_and_a_ledger_outage_blames_no_email(destination, ledger, tmp_path):
    with Proxy.before(ledger.url) as proxy:
        through = Database(proxy.route(ledger.url))
        destinations = Destinations(through, "")
        opened = open_writer(destinations, destination.options)
        await opened.check()
        proxy.refuse()
        with pytest.raises(Outage):
            await opened.write([destination.email(1)])
        assert await destination.ids() == []
        assert not [path for path in tmp_path.rglob("*") if path.is_file()]
        proxy.restore()
        assert await opened.write([destination.email(1)]) == {}
        await destinations.close()
        await through.close()
    assert await destination.ids() == ids_of(1)
