"""Looks into, and meddles with, a virtual host's queues."""

import asyncio
import json

import aio_pika


class Queues:
    def __init__(self, url):
        self._url = url

    def _on_channel(self, work):
        async def run():
            async with await aio_pika.connect(self._url) as connection:
                return await work(await connection.channel())

        return asyncio.run(run())

    def depth(self, name):
        async def count(channel):
            return (await channel.declare_queue(name, passive=True)).declaration_result.message_count

        return self._on_channel(count)

    def publish(self, name, body):
        message = aio_pika.Message(json.dumps(body).encode())
        self._on_channel(lambda channel: channel.default_exchange.publish(message, name))

    def take(self, name, *, reject=False):
        """Removes the waiting messages and returns them decoded. RabbitMQ dead-letters those that are rejected."""

        async def take_all(channel):
            queue, bodies = await channel.get_queue(name), []
            while message := await queue.get(fail=False):
                bodies.append(json.loads(message.body))
                await (message.reject() if reject else message.ack())
            return bodies

        return self._on_channel(take_all)

    def listen(self, name, exchange):
        """Makes a queue that gets everything sent to a topic exchange."""

        async def bind(channel):
            await channel.declare_exchange(exchange, "topic", durable=True)
            await (await channel.declare_queue(name, durable=True)).bind(exchange, "#")

        self._on_channel(bind)
