"""One campaign: mail and faults by turns, then time to recover, then the count."""

import random
import re
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psycopg

from tests.campaign.checks import Checks, Findings
from tests.campaign.destinations import query
from tests.campaign.faults import KINDS, Fault, Faults
from tests.campaign.installation import Installation
from tests.campaign.mail import FEEDS, Email, compose
from tests.campaign.post import Post
from tests.services import wait_until

_AT_ONCE = 3
_AWAY = (psycopg.OperationalError, psycopg.errors.UndefinedTable)
# An outage is a warning, in which Postgres and asyncpg may say "unexpected" too. Ours goes on to name a place.
_SURPRISE = re.compile(r"(?: ERROR | CRITICAL |unexpected \w+ at |Traceback).*")
# asyncpg abandons a future of its own when a COPY starts on a session that the server has just ended.
_ABANDONED = re.compile(r".*asyncio reported a problem .*: ConnectionDoesNotExistError at $", re.MULTILINE)


@dataclass(frozen=True)
class Plan:
    seed: int
    emails: int = 10_000
    faults: int = 50
    kinds: Sequence[str] = tuple(KINDS)
    pool_size: int = 2
    longest: float = 25
    """Seconds of a suspension or black hole: past the lease, the broker's heartbeat and the rescuer's patience."""
    recovery: float = 180
    time_limit: float = 1800
    without: str | None = None
    keep_logs: Path | None = None


@dataclass
class Outcome:
    findings: Findings = field(default_factory=Findings)
    inflicted: Counter = field(default_factory=Counter)
    figures: dict[str, int] = field(default_factory=dict)


class Campaign:
    def __init__(self, plan: Plan, say: Callable[[str], None] = print) -> None:
        self._plan, self._say = plan, say
        self._outcome = Outcome()
        self._began = time.monotonic()
        self._over = threading.Event()
        self._running: dict[Future, Fault] = {}
        self._in_flight = 0

    def run(self) -> Outcome:
        plan, findings = self._plan, self._outcome.findings
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mailferry-campaign-")))
            stack.callback(self._keep_logs, folder)
            self._site = site = Installation(stack, folder, plan.pool_size, plan.without)
            self._post = Post(site.mailboxes)
            self._checks = Checks(site, self._post, findings)
            self._faults = Faults(site, self._post, findings, self._over)
            self._threads = stack.enter_context(ThreadPoolExecutor(_AT_ONCE + 1))
            stack.callback(self._over.set)
            wait_until(lambda: not self._faults.absent_consumers(), 120, 0.5)
            self._watching = self._threads.submit(self._watch)
            self._torment()
            recovery = self._recover()
            self._over.set()
            self._watching.result()
            self._faults.stop(site.workers)
            self._checks.look()
            self._checks.conclude()
            for worker in site.workers:
                surprises = _SURPRISE.findall(_ABANDONED.sub("", worker.log.read_text()))
                findings.note("unexpected error in a log", worker.role, surprises)
            self._outcome.figures = self._figures(recovery)
        return self._outcome

    def _watch(self) -> None:
        while not self._over.wait(0.25):
            with suppress(*_AWAY):
                self._checks.look()

    def _torment(self) -> None:
        plan, chance = self._plan, random.Random(self._plan.seed)
        emails = compose(chance, plan.emails)
        faults = self._faults.plan(chance, plan.kinds, plan.longest)
        for turn in range(plan.faults):
            fault, delay = next(faults), chance.uniform(0, 0.05)
            wave = emails[turn * len(emails) // plan.faults : (turn + 1) * len(emails) // plan.faults]
            self._wait(lambda fault=fault: self._has_room_for(fault))
            self._set_in_motion(wave[: len(wave) * 2 // 3])
            time.sleep(delay)
            outstanding = self._checks.outstanding
            self._in_flight += outstanding > 0
            self._running[self._threads.submit(fault.inflict)] = fault
            self._say(f"{self._clock():4.0f} s  {turn + 1:3}  {outstanding:5} in flight  {fault.kind} {fault.target}")
            self._post.deliver(wave[len(wave) * 2 // 3 :])
            time.sleep(0.5)
        self._wait(lambda: not self._still_running())

    def _set_in_motion(self, emails: Sequence[Email]) -> None:
        """Returns as rows start to land, so that the fault meets workers with their hands full, or after a while."""
        self._post.deliver(emails)
        newest = f"SELECT max(stored) FROM {FEEDS[0].readers[0]}"
        deadline = time.monotonic() + 4
        with suppress(*_AWAY), psycopg.connect(self._site.postgres.url, autocommit=True) as connection:
            before = connection.execute(newest).fetchone()
            while connection.execute(newest).fetchone() == before and time.monotonic() < deadline:
                time.sleep(0.01)
            return
        time.sleep(2)

    def _has_room_for(self, fault: Fault) -> bool:
        running = self._still_running()
        return len(running) < _AT_ONCE and not any(fault.needs & other.needs for other in running)

    def _still_running(self) -> list[Fault]:
        for future in [future for future in self._running if future.done()]:
            fault = self._running.pop(future)
            if future.result() != 0:
                self._outcome.inflicted[fault.kind] += 1
        return list(self._running.values())

    def _recover(self) -> float:
        """Nothing is restarted or replayed: the workers must find their own way back."""
        began = time.monotonic()

        def recovered() -> bool:
            done = not self._checks.unfinished() and not self._faults.absent_consumers()
            return done or time.monotonic() > began + self._plan.recovery

        self._wait(recovered, 1)
        self._outcome.findings.note("worker did not come back", "consumers", self._faults.absent_consumers())
        return time.monotonic() - began

    def _wait(self, condition: Callable[[], bool], interval: float = 0.05) -> None:
        while True:
            if self._watching.done():
                self._watching.result()
            if self._clock() > self._plan.time_limit:
                raise TimeoutError(f"the campaign was not over after {self._plan.time_limit:g} s")
            if condition():
                return
            time.sleep(interval)

    def _clock(self) -> float:
        return time.monotonic() - self._began

    def _figures(self, recovery: float) -> dict[str, int]:
        emails = self._post.emails.values()
        ((retried,),) = query(self._site.postgres.url, "SELECT count(*) FROM mailferry.emails WHERE dispatch > 1")
        return {
            "emails": len(emails),
            "good": sum(email.good for email in emails),
            "bad": sum(email.bad for email in emails),
            "expunged": len(self._post.expunged),
            "faults": self._outcome.inflicted.total(),
            "struck with mail in flight": self._in_flight,
            "sent again": retried,
            "rows": self._checks.rows,
            "dead letters": self._checks.dead_letters,
            "looks": self._checks.looks,
            "seconds to recover": round(recovery),
            "seconds": round(self._clock()),
        }

    def _keep_logs(self, folder: Path) -> None:
        if kept := self._plan.keep_logs:
            kept.mkdir(parents=True, exist_ok=True)
            for log in [*folder.glob("*.log"), *folder.glob("*/*.log")]:
                shutil.copy(log, kept / "-".join(log.relative_to(folder).parts))
