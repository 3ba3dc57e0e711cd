"""The wiring: builds a worker of each role, and runs one or all of them."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, get_args

import uvloop

from mailferry.broker.rabbit import Broker
from mailferry.config.file import ConfigFile
from mailferry.contracts.events import Stage
from mailferry.embedded import ServiceUrls
from mailferry.errors import ConfigError, ExitCode, MailferryError
from mailferry.operations.idleness import IdleWatch
from mailferry.operations.supervising import STOP_SIGNALS, supervise
from mailferry.stages.acknowledger import Acknowledger
from mailferry.stages.gauges import Gauges
from mailferry.stages.health import Health
from mailferry.stages.member import HEARTBEAT, Member
from mailferry.stages.parser.stage import Parser
from mailferry.stages.patience import every
from mailferry.stages.poller import Poller
from mailferry.stages.runtime import collect_garbage, tune_for_batches
from mailferry.stages.writer import WriterStage
from mailferry.stages.writer.turns import batches_in_hand
from mailferry.store import workers
from mailferry.store.database import Database
from mailferry.telemetry.logs import configure_logs, describe_unexpected
from mailferry.telemetry.providers import telemetry
from mailferry.telemetry.settings import TelemetrySettings
from mailferry.writers import Destinations

if TYPE_CHECKING:
    from mailferry.telemetry.endpoints import Listener

log = logging.getLogger(__name__)

ROLES: tuple[Stage, ...] = get_args(Stage)


@dataclass(frozen=True)
class Plan:
    file: ConfigFile
    readers: Sequence[str] = ()
    """Those to poll; none means all."""
    until_idle: bool = False
    telemetry: TelemetrySettings = field(default_factory=TelemetrySettings.from_environment)

    def check(self, roles: Sequence[Stage]) -> None:
        """Refuses to start on what would otherwise fail later. Each role needs only its own secrets."""
        configuration = self.file.configuration()
        readers = {name: configuration.reader(name) for name in self.readers or configuration.readers}
        if not readers:
            raise ConfigError(f"{self.file.path}: readers: there is none. Add a [readers.NAME] table.")
        for name, reader in readers.items():
            if not reader.writers:
                raise ConfigError(
                    f"{self.file.path}: readers.{name}.writers: there is none, so its records would go nowhere. "
                    f"Add a [[readers.{name}.writers]] table."
                )
            if {"poller", "acknowledger"}.intersection(roles):
                self.file.require_secrets(f"servers.{reader.server}", configuration.servers[reader.server])
            if "writer" in roles:
                self.file.require_secrets(f"readers.{name}.writers", reader.writers)


def run_all(plan: Plan, urls: ServiceUrls) -> int:
    watch = partial(_watch_for_idleness, plan, urls, time.monotonic()) if plan.until_idle else None
    processes: dict[str, Callable[[], int]] = {role: partial(run_worker, role, plan, urls, ()) for role in ROLES}
    if public := _public_listeners(plan):
        from mailferry.telemetry.endpoints import inner_listener

        inner: dict[str, Listener] = {role: inner_listener(public) for role in ROLES}
        processes = {role: partial(run_worker, role, plan, urls, [inner[role]]) for role in ROLES}
        processes["monitor"] = partial(_answer_for_all, public, inner)
    return supervise(processes, watch)


def run_worker(role: Stage, plan: Plan, urls: ServiceUrls, listeners: Sequence[Listener] | None = None) -> int:
    """Unless it is given `listeners`, it listens where the environment says."""
    configure_logs(role)
    tune_for_batches()
    try:
        with telemetry(role, plan.telemetry):
            uvloop.run(_serve(role, plan, urls, _public_listeners(plan) if listeners is None else listeners))
            for number in STOP_SIGNALS:  # one more must not cut the flush short, which takes seconds at most
                signal.signal(number, signal.SIG_IGN)
    except ConfigError as error:
        log.error("%s", error)
        return error.exit_code
    except Exception as error:  # a traceback would print its text
        log.error("stopped by an unexpected %s. Please report the fault.", describe_unexpected(error))
        return ExitCode.FAILED
    return ExitCode.OK


def _public_listeners(plan: Plan) -> list[Listener]:
    if not (plan.telemetry.health_address or plan.telemetry.metrics_address):
        return []
    from mailferry.telemetry.endpoints import public_listeners

    return public_listeners(plan.telemetry)


def _answer_for_all(public: Sequence[Listener], inner: Mapping[str, Listener]) -> int:
    """A process of its own, because the supervisor forks and so should have no threads at work."""
    from mailferry.telemetry.endpoints import gathered_pages, serve

    serve(public, gathered_pages(inner))
    while True:
        signal.pause()


def _ledger_for(role: Stage, file: ConfigFile, url: str) -> Database:
    if role != "writer":
        return Database(url)
    # Each batch that waits for a locked table keeps a connection, and must leave one for every other batch.
    return Database(url, size=batches_in_hand(len(file.configuration().readers)))


async def _serve(role: Stage, plan: Plan, urls: ServiceUrls, listeners: Sequence[Listener]) -> None:
    member = Member(role, plan.file, _ledger_for(role, plan.file, urls.postgres), Broker(urls.amqp), plan.readers)
    health, gauges = Health(member), Gauges(member, exported=bool(plan.telemetry.metric_exporters))
    working = asyncio.create_task(_work(member, plan, urls, health, gauges))
    if listeners:
        from mailferry.telemetry.endpoints import serve, worker_pages

        serve(listeners, worker_pages(health.not_live, health.not_ready))
        examining = asyncio.create_task(every(HEARTBEAT, health.examine))
        working.add_done_callback(lambda _: examining.cancel())

    def stop() -> None:
        health.stopping = True
        if not working.cancelling():
            working.cancel()

    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop)
    try:
        with suppress(asyncio.CancelledError):
            await working
    finally:
        await member.broker.close()
        await gauges.read_last()
        with suppress(MailferryError, TimeoutError):
            await asyncio.wait_for(workers.leave(member.database, member.id), 3)
        await member.database.close()


async def _work(member: Member, plan: Plan, urls: ServiceUrls, health: Health, gauges: Gauges) -> None:
    await member.join()
    routines = [every(HEARTBEAT, health.heartbeat), gauges.keep_fresh(), every(2, collect_garbage)]
    if not plan.until_idle:
        routines.append(every(120, partial(member.database.warm, 3)))
    chores = [asyncio.create_task(routine) for routine in routines]
    try:
        match member.role:
            case "poller":
                await Poller(member, once=plan.until_idle).run()
            case "parser":
                await Parser(member).run()
            case "writer":
                await WriterStage(member, Destinations(member.database, urls.amqp)).run()
            case "acknowledger":
                await Acknowledger(member).run()
    finally:
        for chore in chores:
            chore.cancel()


def _watch_for_idleness(plan: Plan, urls: ServiceUrls, began: float) -> int:
    async def watch() -> int:
        database = Database(urls.postgres, size=1)
        try:
            return await IdleWatch(database, plan.file, plan.readers, began).exit_code()
        except ConfigError as error:
            log.error("%s", error)
            return error.exit_code
        finally:
            await database.close()

    return uvloop.run(watch())
