"""Each kind of source, as the other side sees it: a way to add mail, and to see what is left."""

import asyncio
import mailbox
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import unquote, urlsplit

import aio_pika
from aiormq import spec

from tests.services.site import imap_server


def pop3_server(account, **options):
    return imap_server(account, **{"protocol": "pop3", "port": account.pop3_port, **options})


def files_server(path, **options):
    return {"protocol": "files", "path": str(path), "settle_time": 0, **options}


class Imap:
    deletes = True

    def __init__(self, account):
        self.server = imap_server(account)
        self.deliver = account.deliver_many
        self.contents = lambda: list(account.flags().items())


class Pop3(Imap):
    def __init__(self, account):
        super().__init__(account)
        self.server = pop3_server(account)


class Folder:
    deletes = True

    def __init__(self, path):
        path.mkdir()
        self.path = path
        self.server = files_server(path)

    def deliver(self, emails):
        for email in emails:
            (self.path / f"{len(self.contents()):03}-{uuid.uuid4().hex}.eml").write_bytes(email)

    def contents(self):
        return sorted(self.path.iterdir())


class Mbox:
    deletes = False

    def __init__(self, path):
        self.path = path
        self.server = files_server(path)

    def deliver(self, emails):
        with closing(mailbox.mbox(self.path)) as box:
            for email in emails:
                box.add(email.replace(b"\r\n", b"\n"))

    def contents(self):
        return self.path.read_bytes()


class Flat(Mbox):
    def __init__(self, path):
        self.path = path
        self.server = files_server(path, delimiter="%%END%%")

    def deliver(self, emails):
        with self.path.open("ab") as file:
            file.writelines(email + b"%%END%%\r\n" for email in emails)


class Queue:
    """Its methods block, in a thread of their own, so that tests with and without an event loop can use them."""

    deletes = False

    def __init__(self, url, kind="classic", name=None, **arguments):
        self.url, self.name = url, name or f"mail-{uuid.uuid4().hex[:8]}"
        parts = urlsplit(url)
        self.server = {
            "protocol": "amqp",
            "host": parts.hostname,
            "port": parts.port,
            "security": "none",
            "username": unquote(parts.username),
            "password": unquote(parts.password),
            "vhost": parts.path[1:],
            "queue": self.name,
        }
        arguments["x-queue-type"] = kind
        self._on_channel(lambda channel: channel.declare_queue(self.name, durable=True, arguments=arguments))

    def deliver(self, bodies, **properties):
        self.publish([aio_pika.Message(body, **properties) for body in bodies])

    def publish(self, messages):
        async def publish(channel):
            underlay = await channel.get_underlay_channel()
            sending = [
                underlay.basic_publish(each.body, routing_key=self.name, properties=_as_is(each)) for each in messages
            ]
            await asyncio.gather(*sending)

        self._on_channel(publish)

    def contents(self):
        """How many messages are ready."""
        return self._on_channel(lambda c: c.declare_queue(self.name, passive=True)).declaration_result.message_count

    def drain(self):
        async def drain(channel):
            queue, messages = await channel.get_queue(self.name), []
            while message := await queue.get(no_ack=True, fail=False):
                messages.append(message)
            return messages

        return self._on_channel(drain)

    def _on_channel(self, work):
        async def run():
            async with await aio_pika.connect(self.url) as connection:
                return await work(await connection.channel())

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, run()).result()


class _Anonymous(spec.Basic.Properties):
    message_id = property(lambda _: None, lambda _, __: None)


def _as_is(message):
    """The client makes up a message id where there is none, which other producers' clients do not."""
    properties = message.properties
    return properties if properties.message_id else _Anonymous(**dict(properties))
