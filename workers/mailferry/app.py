"""The wiring: builds a worker of each role, and runs one or all of them."""

import asyncio
import gc
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import get_args

import uvloop

from mailferry.broker.rabbit import Broker
from mailferry.config.file import ConfigFile
from mailferry.contracts.events import Stage
from mailferry.embedded import ServiceUrls
from mailferry.errors import ConfigError, ExitCode, MailferryError
from mailferry.operations.idleness import IdleWatch
from mailferry.operations.supervising import STOP_SIGNALS, supervise
from mailferry.stages.acknowledger import Acknowledger
from mailferry.stages.member import HEARTBEAT, Member
from mailferry.stages.parser.stage import Parser
from mailferry.stages.patience import every
from mailferry.stages.poller import Poller
from mailferry.stages.writer import WriterStage
from mailferry.store import workers
from mailferry.store.database import Database
from mailferry.telemetry.logs import configure_logs
from mailferry.telemetry.providers import telemetry
from mailferry.writers import Destinations

log = logging.getLogger(__name__)

ROLES: tuple[Stage, ...] = get_args(Stage)


@dataclass(frozen=True)
class Plan:
    file: ConfigFile
    readers: Sequence[str] = ()
    """Those to poll; none means all."""
    until_idle: bool = False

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
    return supervise({role: partial(run_worker, role, plan, urls) for role in ROLES}, watch)


def run_worker(role: Stage, plan: Plan, urls: ServiceUrls) -> int:
    configure_logs(role)
    gc.set_threshold(50_000)  # batches are many short-lived objects without cycles
    try:
        with telemetry(role):
            uvloop.run(_serve(role, plan, urls))
    except ConfigError as error:
        log.error("%s", error)
        return error.exit_code
    return ExitCode.OK


async def _serve(role: Stage, plan: Plan, urls: ServiceUrls) -> None:
    member = Member(role, plan.file, Database(urls.postgres), Broker(urls.amqp), plan.readers)
    working = asyncio.create_task(_work(member, plan, urls))
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, lambda: working.cancelling() or working.cancel())
    try:
        with suppress(asyncio.CancelledError):
            await working
    finally:
        await member.broker.close()
        with suppress(MailferryError, TimeoutError):
            await asyncio.wait_for(workers.leave(member.database, member.id), 3)
        await member.database.close()


async def _work(member: Member, plan: Plan, urls: ServiceUrls) -> None:
    await member.join()
    heartbeat = asyncio.create_task(every(HEARTBEAT, member.heartbeat))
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
        heartbeat.cancel()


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
