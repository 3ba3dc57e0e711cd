"""The faults. Each is planned from the seed, names what it needs to itself, and undoes its damage when it ends."""

import asyncio
import random
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import aio_pika

from mailferry.broker.topology import CONSUMING_STAGES, work_queue
from mailferry.embedded.server import Server
from tests.campaign.checks import Findings
from tests.campaign.installation import Installation, Link, Worker
from tests.campaign.mail import FEEDS, Feed
from tests.campaign.post import Post

KINDS = {
    "kill": 5,
    "kill-pool": 1,
    "terminate": 1,
    "suspend": 4,
    "restart-rabbitmq": 1,
    "wipe-rabbitmq": 1,
    "restart-postgres": 1,
    "restart-dovecot": 1,
    "cut": 2,
    "black-hole": 2,
    "strand": 2,
    "duplicate": 1,
    "reorder": 1,
    "expunge": 1,
    "renumber": 1,
}
"""How often each comes up in one pass through the deck."""


@dataclass(frozen=True)
class Fault:
    kind: str
    target: str
    needs: frozenset[str]
    inflict: Callable[[], object]
    """Returns 0 if there was nothing to inflict it on."""


class Faults:
    def __init__(self, site: Installation, post: Post, findings: Findings, over: threading.Event) -> None:
        self._site, self._post, self._findings = site, post, findings
        self._pause = over.wait
        self._copies: list[tuple[str, aio_pika.Message]] = []

    def plan(self, chance: random.Random, kinds: Sequence[str], longest: float) -> Iterator[Fault]:
        """Every kind comes once before any comes twice."""
        deck = list(kinds)
        while True:
            chance.shuffle(deck)
            for kind in deck:
                yield self._choose(kind, chance, chance.uniform(0.05, 1) * longest)
            deck = [kind for kind in kinds for _ in range(KINDS[kind])]

    def _choose(self, kind: str, chance: random.Random, seconds: float) -> Fault:
        site = self._site
        worker, feed, crash = chance.choice(site.workers), chance.choice(FEEDS), chance.random() < 0.6
        service = chance.choice(list(worker.links))
        link, link_name = worker.links[service], f"{worker.name} to {service}"
        pool = [each for each in site.workers if each.role == worker.role]
        pool_links = [each.links[service] for each in pool]
        how, lasting, down = "killed" if crash else "stopped", f"for {seconds:.0f} s", seconds / 10
        target, needs, inflict = {
            "kill": (worker.name, [worker.name], partial(self._kill, [worker], down)),
            "kill-pool": (worker.role, [each.name for each in pool], partial(self._kill, pool, down)),
            "terminate": (worker.name, [worker.name], partial(self._terminate, worker)),
            "suspend": (f"{worker.name} {lasting}", [worker.name], partial(self._suspend, worker, seconds)),
            "restart-rabbitmq": (how, ["rabbitmq"], partial(self._restart, site.rabbitmq, crash, down)),
            "wipe-rabbitmq": ("", ["rabbitmq"], self._wipe),
            "restart-postgres": (how, ["postgres"], partial(self._restart, site.postgres, crash, down)),
            "restart-dovecot": ("killed", ["dovecot"], partial(self._restart_dovecot, down)),
            "cut": (f"each {worker.role} to {service}", [], partial(self._cut, pool_links)),
            "black-hole": (f"{link_name} {lasting}", [link_name], partial(self._black_hole, link, seconds)),
            "strand": (link_name, [], link.strand),
            "duplicate": ("", ["rabbitmq"], partial(self._meddle, copies=2)),
            "reorder": ("", ["rabbitmq"], partial(self._meddle, copies=1)),
            "expunge": (feed.name, ["dovecot"], partial(self._post.expunge_newest, feed, 5)),
            "renumber": (feed.name, ["dovecot", *self._mail_links()], partial(self._renumber, feed)),
        }[kind]
        return Fault(kind, target, frozenset(needs), inflict)

    def _kill(self, workers: Sequence[Worker], down: float) -> None:
        for worker in workers:
            self.expect_running(worker)
            worker.kill()
        self._pause(down)
        for worker in workers:
            worker.start()

    def _terminate(self, worker: Worker) -> None:
        self.stop([worker])
        worker.start()

    def stop(self, workers: Sequence[Worker]) -> None:
        for worker in workers:
            self.expect_running(worker)
            worker.ask_to_stop()
        self._findings.note("worker did not stop", "SIGTERM", [w.name for w in workers if not w.stops_in_time()])

    def expect_running(self, worker: Worker) -> None:
        if (status := worker.process.poll()) is not None:
            self._findings.note("worker ended by itself", worker.name, [status])

    def _suspend(self, worker: Worker, seconds: float) -> None:
        worker.process.send_signal(signal.SIGSTOP)
        self._pause(seconds)
        worker.process.send_signal(signal.SIGCONT)

    def _restart(self, server: Server, crash: bool, down: float) -> None:
        server.kill() if crash else server.stop()
        if not self._pause(down):
            server.launch(print, same_ports=True)
            server.wait_until_ready()

    def _wipe(self) -> None:
        self._site.rabbitmq.kill()
        (self._site.rabbitmq.folder / "created").unlink()  # without which it discards its data
        self._restart(self._site.rabbitmq, True, 0)

    def _restart_dovecot(self, down: float) -> None:
        with self._post.turn:
            self._site.dovecot.stop()
            self._pause(down)
            self._site.dovecot.start()

    def _cut(self, links: Sequence[Link]) -> None:
        for _ in range(3):
            for link in links:
                link.cut()
            self._pause(0.3)

    def _black_hole(self, link: Link, seconds: float) -> None:
        """What was sent meanwhile arrives afterwards, even if its sender has long given up."""
        link.black_hole()
        self._pause(seconds)
        link.restore()

    def _mail_links(self) -> dict[str, Link]:
        workers = self._site.workers
        return {f"{each.name} to dovecot": each.links["dovecot"] for each in workers if "dovecot" in each.links}

    def _renumber(self, feed: Feed) -> None:
        """As in a migration, no session lives through it."""
        with self._post.turn:
            for link in self._mail_links().values():
                link.refuse()
            self._site.dovecot.restart()
            self._post.renumber(feed)
            for link in self._mail_links().values():
                link.restore()

    def _meddle(self, copies: int) -> int:
        return asyncio.run(asyncio.wait_for(self._hold_back(copies), 90))

    async def _hold_back(self, copies: int) -> int:
        """Takes messages ahead of the workers, and puts them back last first. Duplicates include long stale ones."""
        taken: list[tuple[str, aio_pika.IncomingMessage]] = []

        async def take(queue: str, message: aio_pika.IncomingMessage) -> None:
            taken.append((queue, message))

        async with await aio_pika.connect(self._site.rabbitmq.url) as connection:
            for stage in CONSUMING_STAGES:  # downstream, so that each catches what the last let go
                channel, name = await connection.channel(), work_queue(stage)
                try:
                    queue = await channel.get_queue(name)
                except aio_pika.exceptions.ChannelNotFoundEntity:
                    continue  # the broker was wiped, and no worker is back yet
                start = len(taken)
                tag = await queue.consume(partial(take, name), arguments={"x-priority": 1})
                await asyncio.sleep(1)
                await queue.cancel(tag)
                held = [(name, _copy(message)) for _, message in reversed(taken[start:])]
                stale = [copy for copy in self._copies if copy[0] == name] if copies > 1 else []
                for _, message in [*(copy for copy in held for _ in range(copies)), *stale[-30:]]:
                    await channel.default_exchange.publish(message, name)
                for _, message in taken[start : start + len(held)]:
                    await message.ack()
                self._copies += held
        return len(taken)

    def absent_consumers(self) -> list[str]:
        """A pool hides a member that never came back, unless its consumers are counted."""

        async def count() -> list[str]:
            async with await aio_pika.connect(self._site.rabbitmq.url) as connection:
                channel = await connection.channel()
                queues = {
                    role: await channel.declare_queue(work_queue(role), passive=True) for role in CONSUMING_STAGES
                }
                found = {role: queue.declaration_result.consumer_count for role, queue in queues.items()}
            size = len(self._site.workers) // 4
            return [f"{count} of {size} {role}s" for role, count in found.items() if count != size]

        try:
            return asyncio.run(asyncio.wait_for(count(), 30))
        except aio_pika.exceptions.ChannelNotFoundEntity:
            return ["a queue is missing"]


def _copy(message: aio_pika.IncomingMessage) -> aio_pika.Message:
    return aio_pika.Message(message.body, content_type=message.content_type, type=message.type, delivery_mode=2)
