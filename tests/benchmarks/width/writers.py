"""Writers: parsed emails in, until they are durable at the destination. The bare side keeps no receipts."""

import asyncio
import csv
import hmac
import json
import os
import re
import uuid
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from itertools import count

import aio_pika
import httpx
import openpyxl
from msgspec.structs import replace
from python_calamine import CalamineWorkbook

from mailferry.config.reading import Reading
from mailferry.contracts.records import EML_FIELD_NAMES, ParsedEmail
from mailferry.extract.emails import extract_email
from mailferry.sources.intake import batches
from mailferry.store.database import quote
from mailferry.writers import Destinations
from tests.benchmarks.width.cases import Case, files_of
from tests.benchmarks.workloads import COLUMNS, as_csv, email_with
from tests.integration.writers.samples import open_writer
from tests.services.queues import Queues

FIELDS = [*COLUMNS, *(name for name in EML_FIELD_NAMES if name not in ("EML.Header", "EML.Body"))]
CHUNK, AT_ONCE = 1000, 8
"""The message writers' defaults."""
_ids = count(1)


@dataclass
class Email:
    """As each side's parser would hand it over."""

    rows: list[list[str]]
    attachment: bytes
    parsed: ParsedEmail


def parsed_batches(bench, reading: Reading) -> list[list[Email]]:
    emails = []
    for number, rows in enumerate(bench.orders()):
        content = as_csv(rows)
        found = extract_email(email_with(number, {"orders.csv": content}), reading, uidl=str(number))
        eml = dict(zip(EML_FIELD_NAMES, found.eml.values_for(found.tables[0]), strict=True))
        shared = [eml[name] for name in FIELDS[len(COLUMNS) :]]
        parsed = ParsedEmail(next(_ids), "", 1, datetime.now(UTC), found.eml, found.tables, [])
        emails.append(Email([row + shared for row in rows], content, parsed))
    return list(batches(emails, lambda email: len(email.attachment), 500))


class Table:
    """Each destination has mailferry's `options`, the bare `write`, and `take`, which reads and empties it."""

    def __init__(self, site, ledger, *, types=None, **options):
        self._ledger, self._typed = ledger, bool(types)
        self.options = {"type": "postgres", "table": "orders", **options}
        columns = dict.fromkeys(FIELDS, "text") | (types or {})
        site.sql(f"CREATE TABLE orders ({', '.join(f'{quote(name)} {kind}' for name, kind in columns.items())})")
        if "key" in options:
            site.sql('ALTER TABLE orders ADD PRIMARY KEY ("OrderId")')
        if "scope" in options:
            site.sql('CREATE INDEX ON orders ("EML.Subject")')

    async def write(self, emails):
        rows = [row for email in emails for row in email.rows]
        if self._typed:
            rows = [(*row[:8], int(row[8]), date.fromisoformat(row[9]), Decimal(row[10]), *row[11:]) for row in rows]
        async with self._ledger.connection() as connection, connection.transaction():
            if "scope" in self.options:
                subjects = [email.parsed.eml.subject for email in emails]
                await connection.execute('DELETE FROM orders WHERE "EML.Subject" = ANY($1)', subjects)
            if "key" not in self.options:
                await connection.copy_records_to_table("orders", records=rows)
                return
            await connection.execute("CREATE TEMP TABLE incoming (LIKE orders) ON COMMIT DROP")
            await connection.copy_records_to_table("incoming", records=rows)
            updates = ", ".join(f"{name} = excluded.{name}" for name in map(quote, FIELDS[1:]))
            await connection.execute(
                f'INSERT INTO orders SELECT * FROM incoming ON CONFLICT ("OrderId") DO UPDATE SET {updates}'
            )

    async def take(self):
        rows = await self._ledger.fetch("SELECT orders::text FROM orders")
        await self._ledger.execute("TRUNCATE orders, mailferry.versions")
        return [row[0] for row in rows]


def sync(*paths):
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


class OnDisk:
    def __init__(self, site, _ledger):
        self.folder = site.folder / "out"
        self.folder.mkdir()
        self.path = self.folder / f"orders.{self.type}"
        self.options = {"type": self.type, "path": self.path}

    async def take(self):
        files = [path for path in self.folder.rglob("[!.]*") if path.is_file()]
        found = [item for path in files for item in self.read(path)]
        self.folder.rename(self.folder.with_name(uuid.uuid4().hex))  # deleting can slow the next side's new files
        self.folder.mkdir()
        return found


class CsvFile(OnDisk):
    type = "csv"

    async def write(self, emails):
        with self.path.open("a", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL)
            if not file.tell():
                writer.writerow(FIELDS)
            for email in emails:
                writer.writerows(email.rows)
        sync(self.path, self.folder)

    def read(self, path):
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.reader(file))


def records(rows):
    return [dict(zip(FIELDS, row, strict=True)) for row in rows]


class JsonLinesFile(OnDisk):
    type = "jsonl"

    async def write(self, emails):
        with self.path.open("a") as file:
            file.writelines(json.dumps(record) + "\n" for email in emails for record in records(email.rows))
        sync(self.path, self.folder)

    def read(self, path):
        return [tuple(json.loads(line).items()) for line in path.read_bytes().splitlines()]


class Workbooks(OnDisk):
    type = "xlsx"

    async def write(self, emails):
        for email in emails:
            book = openpyxl.Workbook(write_only=True)
            sheet = book.create_sheet()
            for row in [FIELDS, *email.rows]:
                sheet.append([cell or None for cell in row])
            book.save(path := self.path.with_stem(str(email.parsed.id)))
            sync(path)
        sync(self.folder)

    def read(self, path):
        return CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()


class Attachments(OnDisk):
    type = "files"

    async def write(self, emails):
        for email in emails:
            (folder := self.folder / str(email.parsed.id)).mkdir()
            (folder / "orders.csv").write_bytes(email.attachment)
            sync(folder / "orders.csv", folder)
        sync(self.folder)

    def read(self, path):
        return [(path.name, path.read_bytes())]


class Messages:
    async def write(self, emails):
        waiting = iter(emails)

        async def work():
            for email in waiting:
                for at in range(0, len(email.rows), CHUNK):
                    await self.send(json.dumps({"records": records(email.rows[at : at + CHUNK])}).encode())

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))

    async def take(self):
        return [tuple(record.items()) for message in await self.received() for record in message["records"]]


class Queue(Messages):
    def __init__(self, site, _ledger):
        self._url = site.amqp_url
        self.options = {"type": "amqp", "queue": "orders"}

    async def open(self, bench):
        self._channel = await (await bench.enter_async_context(await aio_pika.connect(self._url))).channel()
        await self._channel.declare_queue("orders", durable=True, arguments={"x-queue-type": "quorum"})

    async def send(self, body):
        message = aio_pika.Message(body, delivery_mode=aio_pika.DeliveryMode.PERSISTENT)
        await self._channel.default_exchange.publish(message, "orders")

    async def received(self):
        return await asyncio.to_thread(Queues(self._url).take, "orders")


class Webhook(Messages):
    def __init__(self, _site, _ledger):
        self._bodies = []

    async def open(self, bench):
        server = await asyncio.start_server(self._receive, "127.0.0.1")
        bench.callback(server.close)
        self._client = await bench.enter_async_context(httpx.AsyncClient(trust_env=False))
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        self.options = {"type": "webhook", "url": url, "secret": "key"}

    async def _receive(self, incoming, outgoing):
        with closing(outgoing), suppress(asyncio.IncompleteReadError):
            while header := await incoming.readuntil(b"\r\n\r\n"):
                self._bodies.append(
                    await incoming.readexactly(int(re.search(rb"(?i)content-length: (\d+)", header)[1]))
                )
                outgoing.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    async def send(self, body):
        headers = {"signature": hmac.digest(b"key", body, "sha256").hex()}
        (await self._client.post(self.options["url"], content=body, headers=headers)).raise_for_status()

    async def received(self):
        bodies, self._bodies = self._bodies, []
        return map(json.loads, bodies)


def case(name, library, make, *, small=300, large=30_000, **options) -> Case:
    async def sides(bench):
        site, reading = bench.site(), Reading(**options)
        ledger = await bench.ledger(site)
        destination = make(site, ledger)
        if isinstance(destination, Messages):
            await destination.open(bench)
        destinations = Destinations(ledger, site.amqp_url)
        bench.push_async_callback(destinations.close)
        writer = open_writer(destinations, destination.options, **options)
        # An upsert or a replace finds all its keys there already, with other values.
        earlier = parsed_batches(bench, reading) if "mode" in destination.options else []
        later = parsed_batches(bench, reading)

        async def write(emails):
            parsed = [replace(e.parsed, import_id=str(uuid.uuid4()), tables=[*e.parsed.tables]) for e in emails]
            refused = await writer.write(parsed)
            assert not refused, refused

        for batch in earlier[:1] * 5:  # after five uses Postgres may plan a statement differently
            await write(batch)
        await destination.take()

        async def side(write, stopwatch):
            for batch in earlier:
                await write(batch)
            with stopwatch:
                for batch in later:
                    await write(batch)
            return await destination.take()

        return partial(side, destination.write), partial(side, write)

    return Case(name, library, files_of(small=small, large=large), sides)


_TYPES = {"Postcode": "integer", "OrderDate": "date", "SalesTotal": "numeric(12, 2)"}
CASES = [
    case("to-postgres", "asyncpg", Table),
    case("to-typed-table", "asyncpg", partial(Table, types=_TYPES)),
    case("upsert", "asyncpg", partial(Table, mode="upsert", key="OrderId")),
    case("replace", "asyncpg", partial(Table, mode="replace", scope="EML.Subject")),
    case("to-csv", "csv", CsvFile),
    case("to-jsonl", "json", JsonLinesFile),
    case("to-xlsx", "openpyxl", Workbooks, small=30, large=3_000),
    case("to-files", "pathlib", Attachments, large=200_000, format="attachments"),
    case("to-amqp", "aio-pika", Queue),
    case("to-webhook", "httpx", Webhook),
]
