"""The broker's client, when the broker goes away at an awkward moment."""

import asyncio

import pytest

from mailferry.broker.rabbit import Broker
from mailferry.broker.topology import work_queue
from mailferry.errors import Outage
from tests.services import Proxy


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
