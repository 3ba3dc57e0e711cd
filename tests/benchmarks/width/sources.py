"""Sources: from connecting until every email's compressed original is committed in Postgres."""

import asyncio
import mailbox
import poplib
import uuid

import aio_pika
from yarl import URL

from mailferry.config.file import ConfigFile
from mailferry.contracts.parcels import compress, decompress
from mailferry.sources.intake import Intake, batches
from mailferry.sources.registry import Sources
from mailferry.store import readers
from tests.benchmarks.width.cases import Case, files_of
from tests.services.site import imap_server

QUEUE = "incoming"
BATCH = 500


async def keep(ledger, emails) -> None:
    async with ledger.connection() as connection:
        for batch in batches(emails, len, BATCH):
            await connection.copy_records_to_table("kept", records=[(compress(raw),) for raw in batch])


async def pop3(bench, site, ledger):
    account = site.mailbox
    account.deliver_many(bench.mail())

    async def fetch():
        client = poplib.POP3(account.host, account.pop3_port)
        client.user(account.username)
        client.pass_(account.password)
        numbers = [int(line.split()[0]) for line in client.uidl()[1]]
        await keep(ledger, (b"\r\n".join(client.retr(number)[1]) for number in numbers))
        client.rset()
        client.quit()

    return imap_server(account, protocol="pop3", port=account.pop3_port), fetch, None


async def amqp(bench, site, ledger):
    mail, url = bench.mail(), URL(site.amqp_url)

    async def refill():
        async with await aio_pika.connect(url) as connection:
            channel = await connection.channel()
            await channel.declare_queue(QUEUE, durable=True, arguments={"x-queue-type": "quorum"})
            await asyncio.gather(*(channel.default_exchange.publish(aio_pika.Message(raw), QUEUE) for raw in mail))

    async def fetch():
        async with await aio_pika.connect(url) as connection:
            channel, delivered = await connection.channel(), asyncio.Queue()
            await channel.set_qos(BATCH)
            await (await channel.get_queue(QUEUE)).consume(delivered.put)
            for batch in batches(mail, len, BATCH):
                messages = [await delivered.get() for _ in batch]
                await keep(ledger, [message.body for message in messages])
                await messages[-1].ack(multiple=True)

    login = {"username": url.user, "password": url.password, "vhost": url.name, "security": "none"}
    return {"protocol": "amqp", "host": url.host, "port": url.port, "queue": QUEUE, **login}, fetch, refill


async def folder(bench, site, ledger):
    path = site.folder / "inbox"
    path.mkdir()
    for number, raw in enumerate(bench.mail()):
        (path / f"{number}.eml").write_bytes(raw)

    async def fetch():
        await keep(ledger, (file.read_bytes() for file in path.glob("*.eml")))

    return {"protocol": "files", "path": str(path)}, fetch, None


async def mbox(bench, site, ledger):
    path = site.folder / "inbox.mbox"
    postmark = b"From orders@shop.example Mon Sep 14 08:00:00 2026\n"
    path.write_bytes(b"".join(postmark + raw.replace(b"\r\n", b"\n") + b"\n" for raw in bench.mail()))

    async def fetch():
        box = mailbox.mbox(path)
        await keep(ledger, map(box.get_bytes, box.keys()))
        box.close()

    return {"protocol": "files", "path": str(path)}, fetch, None


def case(name, library, prepare) -> Case:
    """`prepare` gives the server's options, the bare job, and what puts the mail back if a job uses it up."""

    async def sides(bench):
        site = bench.site()
        ledger = await bench.ledger(site)
        server, fetch, refill = await prepare(bench, site, ledger)
        site.configure(server=server, start=None)
        configuration = ConfigFile.read(site.folder / "mailferry.toml").configuration()
        if server["protocol"] == "files":
            await asyncio.sleep(configuration.servers["shop"].settle_time)
        await ledger.execute("CREATE TABLE kept (content bytea); ALTER TABLE kept ALTER content SET STORAGE EXTERNAL")
        await readers.enrol(ledger, ["orders"])
        poller = str(uuid.uuid4())
        await ledger.execute("UPDATE mailferry.readers SET lease = $1", poller)

        async def poll():
            async def unheard(_event):
                """The bare side has no parser to tell."""

            sources = Sources()
            source = sources.open(configuration, "orders")
            scan = await readers.begin_scan(ledger, "orders", poller)
            scan = await readers.establish(ledger, scan, configuration.mailbox("orders"), await source.starting_point())
            await source.poll(Intake(ledger, configuration.readers["orders"], scan, unheard))
            await sources.close()

        def side(job, table):
            async def timed(stopwatch):
                await ledger.execute("TRUNCATE kept, mailferry.emails, mailferry.originals CASCADE")
                if refill:
                    await refill()
                with stopwatch:
                    await job()
                rows = await ledger.fetch(f"SELECT content FROM {table}")
                return [decompress(row["content"]).rstrip() for row in rows]

            return timed

        return side(fetch, "kept"), side(poll, "mailferry.originals")

    return Case(name, library, files_of(small=1_000, large=100_000), sides)


CASES = [
    case("from-pop3", "poplib", pop3),
    case("from-amqp", "aio-pika", amqp),
    case("from-folder", "pathlib", folder),
    case("from-mbox", "mailbox", mbox),
]
