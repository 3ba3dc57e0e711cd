"""The bare side of each command: python scripts.py COMMAND ARGUMENTS. Like mailferry, it imports only when it must."""

import typer

app = typer.Typer(rich_markup_mode=None)


@app.command()
def parse(path: str):
    import csv
    import json
    import sys
    from pathlib import Path

    with Path(path).open(encoding="utf-8", newline="") as file:
        sys.stdout.writelines(json.dumps(record) + "\n" for record in csv.DictReader(file))


@app.command()
def status(postgres_url: str, amqp_url: str, queues: list[str]):
    import asyncio
    import json

    import aio_pika
    import asyncpg

    async def look():
        ledger = await asyncpg.connect(postgres_url)
        rows = await ledger.fetch("SELECT reader, state, count(*), sum(records) FROM mailferry.emails GROUP BY 1, 2")
        await ledger.close()
        async with await aio_pika.connect(amqp_url) as connection:
            channel = await connection.channel()
            depths = {name: (await channel.get_queue(name)).declaration_result.message_count for name in queues}
        readers = {row["reader"]: {row["state"]: row["count"], "records": int(row["sum"])} for row in rows}
        print(json.dumps({"readers": readers, "queues": depths}))

    asyncio.run(look())


@app.command()
def run(postgres_url: str, amqp_url: str, port: int, username: str, password: str, folders: list[str]):
    """Connects to all three servers, and prints the highest UID of each folder."""
    import asyncio

    import aioimaplib
    import asyncpg
    from faststream.rabbit import RabbitBroker

    async def look():
        ledger = await asyncpg.connect(postgres_url)
        async with RabbitBroker(amqp_url, logger=None):
            client = aioimaplib.IMAP4("127.0.0.1", port)
            await client.wait_hello_from_server()
            await client.login(username, password)
            for folder in folders:
                await client.select(folder)
                print(folder, max(map(int, (await client.uid_search("ALL")).lines[0].split())))
            await client.logout()
        await ledger.close()

    asyncio.run(look())


@app.command()
def replay(postgres_url: str):
    """Imports the originals of the failed emails."""
    import asyncio
    import csv
    import email
    import io

    import asyncpg
    import lz4.frame

    async def load():
        ledger, rows = await asyncpg.connect(postgres_url), []
        for (content,) in await ledger.fetch("SELECT content FROM failed"):
            for part in email.message_from_bytes(lz4.frame.decompress(content)).walk():
                if part.get_filename():
                    rows += list(csv.reader(io.StringIO(part.get_payload(decode=True).decode(), newline="")))[1:]
        async with ledger.transaction():
            await ledger.copy_records_to_table("orders", records=rows)
            await ledger.execute("UPDATE failed SET replayed = true")
        await ledger.close()

    asyncio.run(load())


if __name__ == "__main__":
    app()
