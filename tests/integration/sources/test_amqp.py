import asyncio
import base64
import contextlib
import hashlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from aio_pika import Message
from pamqp import encode

from mailferry.config.reading import Reading
from mailferry.errors import ConfigError, Outage
from mailferry.extract.emails import extract_email
from mailferry.extract.mime import parse_email
from mailferry.sources.intake import Intake
from mailferry.store import arrivals
from mailferry.store.readers import Superseded
from tests.integration.sources.feeds import Queue
from tests.integration.sources.polling import column
from tests.integration.writers.test_tls import behind_tls
from tests.services import Proxy, wait_until
from tests.services.site import broken_order, order

PAGE = Path(__file__).parents[3] / "docs/queues.md"


def outcomes(queue):
    return {message.correlation_id: json.loads(message.body) for message in queue.drain()}


def test_the_producer_in_the_docs_gets_rows_and_every_producer_its_outcome(site, producers_url):
    queue, answers = Queue(producers_url, "quorum", name="incoming-orders"), Queue(producers_url)
    site.configure(server=queue.server, poll_interval=3600, **{"from": "*@shop.example"})
    site.start("run")
    wait_until(lambda: site.sql("SELECT name FROM mailferry.readers WHERE polled_at IS NOT NULL"))
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    said = subprocess.check_output([sys.executable, "-c", example, producers_url], text=True, timeout=60)
    assert (said, site.ids()) == ("acknowledged\n", [1001, 1002])

    bodies = {
        "good": order(1),
        "broken": broken_order(),
        "stranger": order(2, sender="someone@else.example"),
        "no file": order(attachments={"note.pdf": b"%PDF-"}),
        "malformed": b"{",
    }
    queue.publish([Message(body, message_id=name, reply_to=answers.name) for name, body in bodies.items()])
    wait_until(lambda: answers.contents() >= len(bodies))
    told = outcomes(answers)
    assert {name: each["outcome"] for name, each in told.items()} == {
        "good": "acknowledged", "broken": "failed", "stranger": "skipped", "no file": "skipped", "malformed": "failed"
    }  # fmt: skip
    assert (told["malformed"]["code"], "from" in told["stranger"]["reason"]) == ("malformed_message", True)

    queue.deliver([bodies["good"]], message_id="good", correlation_id="again", reply_to=answers.name)
    wait_until(answers.contents)
    assert outcomes(answers)["again"]["outcome"] == "acknowledged"

    (stranger,) = site.sql("SELECT id FROM mailferry.emails WHERE uidl = 'stranger'")
    site.cli("emails", "replay", stranger["id"])
    site.wait_for_ids([1, 2, 1001, 1002])


async def test_repeats_are_dropped_but_a_reused_id_loses_nothing(polling, queue):
    first, second, anonymous = order(1), order(2), order(3)
    polling.open(queue.server)
    for _ in range(2):
        queue.deliver([first, first, second, second], message_id="same", correlation_id="job\0")
        queue.deliver([anonymous, anonymous])
        rows = await polling.poll()
        assert column(rows, "content") == [first, second, anonymous]
    digest = hashlib.sha256(second).hexdigest()[:16]
    assert column(rows, "uidl") == ["same", f"same#{digest}", hashlib.sha256(anonymous).hexdigest()]
    assert queue.contents() == 0


async def test_what_cannot_be_imported_is_kept(polling, queue):
    bodies = [
        b"",
        b"\xff\x00 secret",
        b'{"from": "a@b.example\\r\\nBcc: secret"}',
        b'{"from": "a@b", "\\u0000": 1}',
        b"[]",
    ]
    bodies += [order(1, body="x\n" * 5000), order(2, subject="Other")]
    queue.deliver(bodies)
    polling.open(queue.server, subject="Orders", limits={"email_size": 5000})
    rows = await polling.poll()
    assert column(rows, "code") == ["malformed_message"] * 5 + ["limit_email_size", None]
    assert rows[-1]["state"] == "skipped"
    assert column(rows, "content") == bodies
    assert "secret" not in str(column(rows, "verdict"))
    polling.open(queue.server)
    assert await polling.poll() == rows


async def test_an_envelope_becomes_the_email_it_describes(polling, queue):
    content = "id,städte\r\n1,Köln\r\n".encode("cp1252")
    attachment = {"filename": 'grüße "1"; x.csv', "content": base64.b64encode(content).decode(), "charset": "cp1252"}
    envelope = {
        "from": '"Zoë" <zoe@shop.example>',
        "to": ["a@example.com", "b@example.com"],
        "subject": "Größe\r\nBcc: x =?utf-8?q?y?=",
        "date": "2026-01-31T10:00:00+01:00",
        "headers": {"X-Job": "7", "Content-Type": "text/plain"},
        "text": "Grüße",
        "html": "<p>Grüße</p>",
        "attachments": [attachment],
    }
    queue.deliver([b"\xef\xbb\xbf\n" + json.dumps(envelope).encode()] * 2, message_id="one")
    polling.open(queue.server)
    (row,) = await polling.poll()
    email = extract_email(row["content"], Reading())
    assert (row["sender"], row["subject"]) == (envelope["from"], "Größe Bcc: x =?utf-8?q?y?=")
    assert (email.eml.body, "X-Job: 7" in email.eml.header) == ("<p>Grüße</p>", True)
    assert [(table.attachment, list(table.columns)) for table in email.tables] == [
        (attachment["filename"], ["id", "städte"])
    ]
    assert parse_email(row["content"], Reading().limits).parts[-1].decode()[0] == content


async def test_a_message_leaves_its_queue_only_once_the_ledger_holds_it(polling, queue, monkeypatch):
    async def superseded(*_):
        raise Superseded

    queue.deliver([order(1)])
    polling.open(queue.server)
    with monkeypatch.context() as patch, pytest.raises(Superseded):
        patch.setattr(arrivals, "enter", superseded)
        await polling.poll()
    wait_until(lambda: queue.contents() == 1)
    polling.broker_is_away = True
    with pytest.raises(Outage):
        await polling.poll()
    assert (column(await polling.rows(), "state"), queue.contents()) == (["open"], 0)


async def test_outages_use_up_no_deliveries(polling, producers_url, monkeypatch):
    queue = Queue(producers_url, "quorum", **{"x-delivery-limit": 0})
    queue.deliver([order(number) for number in range(5)])
    real, faults = arrivals.enter, [Outage("the ledger is away")]

    async def faltering(*arguments):
        if faults:
            raise faults.pop()
        return await real(*arguments)

    monkeypatch.setattr(arrivals, "enter", faltering)
    polling.open(queue.server, batch_size=2)
    polling.broker_is_away = True
    for _ in range(2):
        with pytest.raises(Outage, match="broker"):
            await polling.poll()
    polling.broker_is_away = False
    assert len(await polling.poll()) == 5


async def test_a_lost_acknowledgement_imports_nothing_twice(polling, queue, monkeypatch):
    real = Intake.admit

    async def then_cut(*arguments, **options):
        await real(*arguments, **options)
        proxy.cut()

    queue.deliver([order(1), order(2)])
    with Proxy(queue.server["port"]) as proxy:
        polling.open(queue.server | {"port": proxy.port})
        with monkeypatch.context() as patch:
            patch.setattr(Intake, "admit", then_cut)
            with contextlib.suppress(Outage):
                await polling.poll()
        wait_until(lambda: queue.contents() == 2)
        assert (len(await polling.poll()), queue.contents()) == (2, 0)
        proxy.refuse()
        for _ in range(2):
            with pytest.raises(Outage):
                await polling.poll()


async def test_a_poll_takes_what_was_there_and_only_as_room_allows(polling, queue):
    queue.deliver([order(1), order(2)])
    polling.open(queue.server, max_open_emails=1)
    async with asyncio.timeout(30):
        poll = asyncio.create_task(polling.poll())
        while not await polling.rows():
            await asyncio.sleep(0.01)
        queue.deliver([order(3)])
        assert queue.contents() == 2
        await polling.settle_all()
        assert (len(await poll), queue.contents()) == (2, 1)


async def test_each_senders_trace_is_continued(polling, queue):
    traces = [f"{number:032x}" for number in (1, 2)]
    queue.publish([Message(order(1), headers={"traceparent": f"00-{trace}-{7:016x}-01"}) for trace in traces])
    polling.open(queue.server)
    assert [row["traceparent"].split("-")[1] for row in await polling.poll()] == traces


async def test_preview_keeps_out_of_a_queue_that_would_count_it(polling, producers_url):
    queue = Queue(producers_url, "quorum")
    queue.deliver([order(1)])
    with pytest.raises(ConfigError, match="preview_any_queue"):
        await anext(polling.open(queue.server).preview())
    assert len([each async for each in polling.open(queue.server | {"preview_any_queue": True}).preview()]) == 1
    wait_until(lambda: queue.contents() == 1)


async def test_mistakes_in_the_set_up_are_named(polling, queue):
    for mistake, message in [
        ({"queue": "absent"}, 'there is no queue "absent"'),
        ({"password": "not/the@password"}, "login was refused"),
        ({"vhost": "absent"}, 'vhost "absent"'),
        ({"security": "tls"}, "does not speak TLS"),
    ]:
        with pytest.raises(ConfigError, match=message):
            await polling.open(queue.server | mistake).check(lambda _: None)


async def test_properties_that_the_client_cannot_decode_block_no_queue(polling, queue, monkeypatch):
    as_written = {
        "timestamp": lambda _: time.time_ns().to_bytes(8),
        "shortstr": lambda text: b"\2\xff\xfe" if text == "binary" else encode.short_string(text),
        "table": lambda table: encode.field_table(table).replace(b"binary", b"\xff" * 6),
    }
    with monkeypatch.context() as patch:
        for kind, encoder in as_written.items():
            patch.setitem(encode.METHODS, kind, encoder)
        queue.deliver([order(1)], message_id="binary", timestamp=1, headers={"binary": 1})
    queue.deliver([order(2)], message_id="next")
    polling.open(queue.server)
    assert [(row["uidl"], row["state"]) for row in await polling.poll()] == [("fffe", "open"), ("next", "open")]


async def test_the_brokers_certificate_and_name_are_verified(polling, queue, tmp_path):
    queue.deliver([email := order(1)])
    async with behind_tls(queue.url, "amqps", tmp_path) as url:
        server = queue.server | {"security": "tls", "port": urlsplit(url).port}
        trusting = server | {"ca_file": tmp_path / "ca.pem"}
        for doubting in (server, trusting | {"host": "localhost"}):
            with pytest.raises(ConfigError, match="not trusted"):
                await polling.open(doubting).check(lambda _: None)
        polling.open(trusting)
        rows = await polling.poll()
        await polling.close()
    assert column(rows, "content") == [email]
