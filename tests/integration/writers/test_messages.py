import asyncio
import base64
import hmac
import json
import logging
import threading
import time
from email.utils import formatdate

import aio_pika
import pytest

from mailferry.contracts.delivery import Confirmation, RecordsMessage
from mailferry.errors import ConfigError, Outage
from tests.integration.writers.samples import email, table
from tests.services.proxy import Proxy

ONE = [email(1, table("a", "1"))]
ANSWERS = [{"result": {"ok": value}} for value in (True, False, "true", 1, None)] + [{"result": [True]}, {}]


def hook(receiver, **options):
    return {"type": "webhook", "url": receiver.url, "secret": "key", **options}


def numbered(count):
    return [email(number, table("n", [str(number)])) for number in range(count)]


def number_in(message):
    return int(message["records"][0]["n"])


@pytest.fixture
async def channel(amqp_url):
    async with await aio_pika.connect(amqp_url) as connection:
        yield await connection.channel()


async def test_a_request_is_signed_and_keeps_its_key_when_repeated(writer, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    secret = "whsec_" + base64.b64encode(b"raw key").decode()
    opened = writer(hook(receiver, secret=secret, headers={"Authorization": "Bearer t"}))
    statuses = iter([503, 204])
    receiver.answer = lambda _: (next(statuses), {}, "")
    with pytest.raises(Outage, match="503") as outage:
        await opened.write(ONE)
    assert await opened.write(ONE) == await opened.write(ONE) == {}
    (_, first), (headers, body) = receiver.requests
    assert first == body
    assert headers["idempotency-key"] == headers["webhook-id"] == json.loads(body)["idempotency_key"]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(b"raw key", signed, "sha256")).decode()
    assert headers["authorization"] == "Bearer t"
    assert "hush" not in caplog.text + str(outage.value) + opened.name


async def test_messages_are_bounded_and_account_for_every_record(writer, receiver):
    cells = ["x"] * 5 + ["y" * 300, "z"]
    options = hook(receiver, chunk_records=3, chunk_size=100, fields="a")
    await writer(options).write([email(1, table("a", *[[cell] for cell in cells]))])
    sent = [RecordsMessage.model_validate_json(body) for _, body in receiver.requests]
    assert set(json.loads(receiver.requests[0][1])) == set(RecordsMessage.model_fields)
    assert [(m.first_record, len(m.records), m.total_records, m.last) for m in sent] == [
        *((1, 3, 7, False), (4, 2, 7, False), (6, 1, 7, False), (7, 1, 7, True))
    ]
    assert [record["a"] for message in sent for record in message.records] == cells


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_pauses_all_requests(writer, receiver, as_date):
    receiver.answer = lambda _: (
        429,
        {"Retry-After": formatdate(time.time() + 3600, usegmt=True) if as_date else 3600},
        "",
    )
    for _ in range(2):
        with pytest.raises(Outage) as outage:
            await writer(hook(receiver, concurrency=1)).write(numbered(3))
        assert 3000 < outage.value.retry_after <= 3600
    assert len(receiver.requests) == 1


async def test_only_a_refusal_of_the_content_blames_the_email(writer, receiver):
    opened = writer(hook(receiver))
    for status, error in [(401, Outage), (404, Outage), (500, Outage), (302, ConfigError)]:
        receiver.answer = lambda _, status=status: (status, {"Location": "/elsewhere"}, "")
        with pytest.raises(error, match=str(status)):
            await opened.write(ONE)
    receiver.answer = lambda message: (422 if number_in(message) == 1 else 200, {}, "a cell's value")
    refused = await opened.write(numbered(3))
    assert list(refused) == [1]
    assert "value" not in refused[1].reason


async def test_only_true_in_a_reply_confirms(writer, receiver):
    answers = [*map(json.dumps, ANSWERS), "OK"]
    receiver.answer = lambda message: (200, {}, answers[number_in(message)])
    refused = await writer(hook(receiver, success_path="$.result.ok")).write(numbered(len(answers)))
    assert {number: error.code for number, error in refused.items()} == dict.fromkeys(range(1, 8), "not_confirmed")


async def test_silence_is_a_dead_letter_only_when_confirmation_is_asked_for(writer, receiver):
    finished = threading.Event()
    receiver.answer = lambda _: finished.wait() and (200, {}, "")
    try:
        with pytest.raises(Outage):
            await writer(hook(receiver, timeout=0.2)).write(ONE)
        assert (await writer(hook(receiver, timeout=0.6, success_path="ok")).write(ONE))[1].code == "not_confirmed"
    finally:
        finished.set()


async def test_a_receiver_that_is_down_is_an_outage_even_with_a_success_path(writer, receiver):
    with Proxy.before(receiver.url) as proxy:
        proxy.refuse()
        opened = writer(hook(receiver, url=proxy.route(receiver.url), success_path="ok"))
        for attempt in (opened.check(), opened.write(ONE)):
            with pytest.raises(Outage, match="cannot reach"):
                await attempt


async def test_only_true_in_a_confirmation_message_confirms(writer, amqp_url, channel):
    async def confirm(message):
        sent = json.loads(message.body)
        if (number := number_in(sent)) < len(ANSWERS):
            in_body = number % 2 == 0
            answer = Confirmation(idempotency_key=sent["idempotency_key"] if in_body else None, **ANSWERS[number])
            reply = aio_pika.Message(
                answer.model_dump_json().encode(), correlation_id=None if in_body else message.correlation_id
            )
        else:
            reply = aio_pika.Message(json.dumps(ANSWERS[0]).encode(), correlation_id="another message's")
        await channel.default_exchange.publish(reply, message.reply_to)

    await (await channel.declare_queue("orders", durable=True)).consume(confirm, no_ack=True)
    options = {"type": "amqp", "url": amqp_url, "queue": "orders", "success_path": "result.ok", "timeout": 1}
    refused = await writer(options).write(numbered(8))
    assert sorted(refused) == list(range(1, 8))
    assert [number for number, error in refused.items() if "no confirmation came" in error.reason] == [7]


async def test_losing_the_broker_while_awaiting_confirmation_blames_no_email(writer, amqp_url, channel):
    arrived = asyncio.Queue()
    await (await channel.declare_queue("orders", durable=True)).consume(arrived.put, no_ack=True)
    with Proxy.before(amqp_url) as proxy:
        opened = writer({"type": "amqp", "url": proxy.route(amqp_url), "queue": "orders", "success_path": "ok"})
        attempt = asyncio.create_task(opened.write(ONE))
        first = await arrived.get()
        proxy.refuse()
        for failing in (attempt, opened.write(ONE)):
            with pytest.raises(Outage):
                await failing
        proxy.restore()
        attempt = asyncio.create_task(opened.write(ONE))
        second = await arrived.get()
        assert (second.message_id, second.delivery_mode) == (first.message_id, 2)
        reply = aio_pika.Message(b'{"ok": true}', correlation_id=second.correlation_id)
        await channel.default_exchange.publish(reply, second.reply_to)
        assert await attempt == {}


async def test_a_broker_that_goes_silent_is_an_outage_for_every_batch(writer, amqp_url, monkeypatch):
    with Proxy.before(amqp_url) as proxy:
        opened = writer({"type": "amqp", "url": proxy.route(amqp_url), "queue": "orders"})
        assert await opened.write(ONE) == {}
        proxy.black_hole()
        with monkeypatch.context() as patch:
            patient = asyncio.create_task(opened.check())
            await asyncio.sleep(0)
            patch.setattr("mailferry.writers.amqp._PATIENCE", 0.2)
            for attempt in (opened.write(numbered(3)), patient):
                with pytest.raises(Outage):
                    await attempt
        proxy.restore()
        assert await opened.write(numbered(3)) == {}


async def test_a_message_that_no_queue_takes_is_not_counted_as_written(writer, amqp_url, channel):
    opened = writer({"type": "amqp", "url": amqp_url, "exchange": "erp"})
    with pytest.raises(Outage, match='exchange "erp" does not exist'):
        await opened.check()
    await channel.declare_exchange("erp")
    with pytest.raises(Outage, match='no queue takes routing key "orders"'):
        await opened.write(ONE)
    arguments = {"x-max-length": 1, "x-overflow": "reject-publish"}
    await (await channel.declare_queue("in", durable=True, arguments=arguments)).bind("erp", "orders")
    assert await opened.write(ONE) == {}
    with pytest.raises(Outage, match="full"):
        await opened.write(numbered(3))


async def test_a_record_too_large_for_the_broker_sends_none_of_its_email(writer, amqp_url, channel):
    sent = email(2, table("a", "1", ["x" * 17_000_000]))
    refused = await writer({"type": "amqp", "url": amqp_url, "queue": "orders"}).write([sent])
    assert refused[2].code == "record_too_large"
    assert (await channel.declare_queue("orders", passive=True)).declaration_result.message_count == 0
