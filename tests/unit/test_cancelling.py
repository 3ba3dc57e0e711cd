"""Work that outlives a cancelled caller may still fail, and that is no fault to log."""

import asyncio
import gc
import threading
from types import SimpleNamespace

import pytest

from mailferry.config.configuration import Configuration
from mailferry.errors import Outage
from mailferry.sources.imap.source import ImapSource
from mailferry.stages.acknowledger.mailboxes import Mailboxes
from mailferry.writers.threads import in_thread
from tests.services.site import reader


@pytest.fixture
async def reported():
    problems = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: problems.append(context["message"]))
    return problems


async def cancel_then(work, release):
    caller = asyncio.create_task(work)
    await asyncio.sleep(0.01)
    caller.cancel()
    await asyncio.sleep(0.01)
    ended_early = caller.done()
    release()
    await asyncio.wait([caller])
    assert caller.cancelled()
    del caller
    await asyncio.sleep(0.01)
    gc.collect()
    return ended_early


async def test_a_cancelled_writer_waits_for_its_thread_and_drops_its_error(reported):
    released = threading.Event()

    def write():
        released.wait(30)
        raise OSError("the disk is full")

    assert not await cancel_then(in_thread(write), released.set)
    assert reported == []


async def test_a_mailbox_action_runs_on_without_its_batch_and_fails_quietly(reported, monkeypatch):
    released, failed = asyncio.Event(), []

    async def apply(_source, _action, _uidvalidity, uidls):
        await released.wait()
        failed.extend(uidls)
        raise Outage("the server hung up")

    monkeypatch.setattr(ImapSource, "apply", apply)
    server = {"protocol": "imap", "host": "imap.example.com", "username": "intake", "password": "secret"}
    configuration = Configuration.model_validate({"servers": {"shop": server}, "readers": {"orders": reader()}})
    member = SimpleNamespace(database=None, id="", configuration=configuration, reader=configuration.readers.get)
    email = SimpleNamespace(uidl="7", mailbox=configuration.mailbox("orders"))

    await cancel_then(Mailboxes(member).apply("orders", "on_success", 1, [email]), released.set)

    assert failed == ["7"]
    assert reported == []
