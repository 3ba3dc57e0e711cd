"""The broker's client: how much it takes at once, and what it does when the broker goes away."""

import asyncio
import gc
import weakref

import pytest
from aio_pika import RobustChannel, RobustQueue, connect
from faststream.rabbit.message import RabbitMessage

from mailferry.broker.rabbit import Broker
from mailferry.broker.topology import work_queue
from mailferry.errors import Outage
from tests.services import Proxy, wait_until


async def test_a_consumer_takes_no_more_than_its_prefetch_even_after_reconnecting(amqp_url):
    queue, taken, finish = work_queue("parser"), asyncio.Queue(), asyncio.Event()

    async def handle(delivery):
        taken.put_nowait(delivery)
        return await finish.wait()

    with Proxy.before(amqp_url) as proxy:
        broker, onlooker = Broker(proxy.route(amqp_url)), Broker(amqp_url)
        try:
            await broker.connect()
            await onlooker.connect()
            for _ in range(6):
                await onlooker.send_json(queue, None, b"{}")
            await broker.consume(queue, handle, 2)
            for interrupt in (proxy.cut, finish.set):
                for _ in range(2):
                    await asyncio.wait_for(taken.get(), 30)
                assert (await onlooker.depths())[queue].waiting == 4
                interrupt()
        finally:
            finish.set()
            await broker.close()
            await onlooker.close()


async def test_a_connection_lost_while_a_consumer_is_being_restored_is_made_again(amqp_url, monkeypatch):
    queue, restore, dropped = work_queue("parser"), RobustChannel.restore, asyncio.Event()
    handled, cut = asyncio.Event(), []

    async def handle(_delivery):
        handled.set()
        return True

    async def restore_then_drop(channel):
        await restore(channel)
        if broker.connected and not cut:
            cut.append(channel)
            proxy.cut()
            await asyncio.to_thread(wait_until, lambda: not broker.connected)
            dropped.set()

    with Proxy.before(amqp_url) as proxy:
        broker = Broker(proxy.route(amqp_url))
        try:
            await broker.connect()
            await broker.consume(queue, handle, 1)
            monkeypatch.setattr(RobustChannel, "restore", restore_then_drop)
            async with await connect(amqp_url) as other:
                await (await other.channel()).queue_delete(queue)
            await asyncio.wait_for(dropped.wait(), 30)
            await asyncio.to_thread(wait_until, lambda: broker.connected)
            async with asyncio.timeout(30):
                while await broker.not_consuming([queue]):
                    await asyncio.sleep(0.05)
            await broker.send_json(queue, None, b"{}")
            await asyncio.wait_for(handled.wait(), 30)
        finally:
            await broker.close()


async def test_a_message_that_arrives_while_its_consumer_starts_is_handled(amqp_url, monkeypatch):
    queue, broker, handled, consume = work_queue("parser"), Broker(amqp_url), asyncio.Event(), RobustQueue.consume

    async def handle(_delivery):
        handled.set()
        return True

    async def consume_until_a_delivery(self, callback, **options):
        delivered = asyncio.Event()

        async def deliver(message):
            await callback(message)
            delivered.set()

        tag = await consume(self, deliver, **options)
        await delivered.wait()
        return tag

    monkeypatch.setattr(RobustQueue, "consume", consume_until_a_delivery)
    try:
        await broker.connect()
        await broker.send_json(queue, None, b"{}")
        await broker.consume(queue, handle, 1)
        assert handled.is_set()
    finally:
        await broker.close()


async def test_a_handled_message_is_freed_without_waiting_for_the_garbage_collector(amqp_url):
    queue, broker, held = work_queue("parser"), Broker(amqp_url), asyncio.Queue()

    async def handle(delivery):
        (message,) = (each for each in gc.get_objects() if type(each) is RabbitMessage and each.body is delivery.body)
        held.put_nowait(weakref.ref(message))
        return True

    gc.disable()
    try:
        await broker.connect()
        await broker.consume(queue, handle, 1)
        for _ in range(3):
            await broker.send_json(queue, None, b"{}")
        first, *_ = [await asyncio.wait_for(held.get(), 30) for _ in range(3)]
        assert first() is None
    finally:
        gc.enable()
        await broker.close()


@pytest.mark.parametrize("gone_already", [True, False])
async def test_a_consumer_closes_cleanly_though_the_broker_goes_away(amqp_url, gone_already):
    async def handle(_delivery):
        return True

    with Proxy.before(amqp_url) as proxy:
        broker = Broker(proxy.route(amqp_url))
        await broker.connect()
        await broker.consume(work_queue("parser"), handle, 1)
        connection = broker._connection
        proxy.black_hole()
        if gone_already:
            proxy.refuse()
        asyncio.get_running_loop().call_later(0.3, proxy.refuse)

        await broker.close()

        assert connection.close_called, "it would go on reconnecting"


async def test_a_batch_that_outlasts_the_closing_meets_an_outage(amqp_url):
    broker = Broker(amqp_url)
    await broker.connect()
    await broker.close()
    with pytest.raises(Outage):
        await broker.send_json(work_queue("parser"), None, b"{}")
