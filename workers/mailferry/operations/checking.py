"""Tries each step from the mail server to the writers, and changes nothing."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import asyncpg

from mailferry.config.configuration import Configuration
from mailferry.config.file import ConfigFile, Settings
from mailferry.embedded.postgres import Postgres
from mailferry.embedded.programs import Program
from mailferry.embedded.rabbitmq import RabbitMQ
from mailferry.errors import ConfigError, ExitCode, MailferryError
from mailferry.operations.ledger import connected_broker
from mailferry.operations.mailboxes import opened_source
from mailferry.operations.onlooking import running_services, settings_in_force
from mailferry.store.database import Database
from mailferry.store.migrate import pending_migrations
from mailferry.writers import Destinations

_SERVICE_OF = {"postgres": "database", "amqp": "broker"}


@dataclass(frozen=True)
class Step:
    subject: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str
    code: str | None = None


class Checkup:
    """Goes on after a failure, so that one run shows all there is to put right."""

    def __init__(self, file: ConfigFile, report: Callable[[Step], None]) -> None:
        self._file = file
        self._report = report
        self._urls = running_services(file.path)
        self._failures: dict[str, MailferryError] = {}

    async def run(self, only: str | None) -> ExitCode:
        settings: Settings = {}
        with suppress(MailferryError):  # the database's own step reports it
            settings = await settings_in_force(self._file.path)
        configuration = self._file.configuration(settings)
        if only:
            configuration.reader(only)
        async with self._trying("configuration"):
            if not configuration.readers:
                raise ConfigError(f"{self._file.path} has no reader. Add a [readers.NAME] table.")
            self._passed("configuration", f"read {self._file.path}{' and the stored settings' if settings else ''}")
        names = [only] if only else list(configuration.readers)
        await self._mailboxes(configuration, names)
        database = Database(self._urls.postgres, size=1)
        destinations = Destinations(database, self._urls.amqp)
        try:
            await self._database(database)
            await self._broker()
            for name in names:
                await self._writers(configuration, name, destinations)
        finally:
            await destinations.close()
            await database.close()
        return min((error.exit_code for error in self._failures.values()), default=ExitCode.OK)

    async def _mailboxes(self, configuration: Configuration, names: list[str]) -> None:
        refused = set()
        for name in names:
            subject, server = f"reader {name}", configuration.readers[name].server
            if server in refused:  # more tries could lock the account
                self._report(Step(subject, "skipped", f'server "{server}" has refused the login'))
                continue
            async with self._trying(subject), opened_source(configuration, name) as source:
                await source.check(partial(self._passed, subject))
            if subject in self._failures and self._failures[subject].code == "login_refused":
                refused.add(server)

    async def _database(self, database: Database) -> None:
        if not self._urls.postgres:
            return await self._private("database", Postgres.program)
        async with self._trying("database", "Check MAILFERRY_POSTGRES_URL."), database.connection() as connection:
            self._passed("database", f"log in to Postgres {connection.get_server_version().major}")
            try:
                pending = await pending_migrations(connection)
            except asyncpg.InsufficientPrivilegeError as error:
                raise ConfigError(f"{error.args[0]}. Grant this user the use of the schema mailferry.") from None
            is_new = any(migration.number == 0 for migration in pending)
            if is_new and not await connection.fetchval("SELECT has_database_privilege(current_database(), 'CREATE')"):
                raise ConfigError("this user cannot create the ledger. Have the owner apply `mailferry migrate --sql`.")
            due = "will be created" if is_new else "will be migrated"
            self._passed(
                "database", f"the ledger {due} when a worker starts" if pending else "the ledger is up to date"
            )
        return None

    async def _broker(self) -> None:
        if not self._urls.amqp:
            return await self._private("broker", RabbitMQ.program)
        advice = "Check the host, user, password and virtual host in MAILFERRY_AMQP_URL."
        async with self._trying("broker", advice), connected_broker(self._urls.amqp, declare=False):
            self._passed("broker", "log in to RabbitMQ")
        return None

    async def _private(self, subject: str, program: Program) -> None:
        async with self._trying(subject):
            program.require_obtainable()
            self._report(Step(subject, "skipped", "private, and not running: `mailferry run` starts it"))

    async def _writers(self, configuration: Configuration, name: str, destinations: Destinations) -> None:
        reader, subject = configuration.readers[name], f"writers of {name}"
        away = {*self._failures, *(_SERVICE_OF[kind] for kind, url in vars(self._urls).items() if not url)}
        async with self._trying(subject):
            if not reader.writers:
                raise ConfigError(f"there is none, so its records would go nowhere. Add [[readers.{name}.writers]].")
        for options in reader.writers:
            if (service := _SERVICE_OF.get(options.type)) in away and not getattr(options, "url", None):
                self._report(Step(subject, "skipped", f"{options.name} needs the {service}"))
                continue
            async with self._trying(subject, about=options.name):
                await destinations.open(name, reader, options, _never_waits).check()
                self._passed(subject, f"{options.name} can be written to")

    def _passed(self, subject: str, detail: str) -> None:
        self._report(Step(subject, "passed", detail))

    @asynccontextmanager
    async def _trying(self, subject: str, advice: str = "", about: str = "") -> AsyncIterator[None]:
        try:
            yield
        except MailferryError as error:
            self._failures[subject + about] = error
            detail = f"{about}: {error}" if about not in str(error) else str(error)
            self._report(Step(subject, "failed", f"{detail.rstrip('.')}. {advice}".strip(), error.code))


async def _never_waits(_email_id: int) -> None:
    """A check writes no email, so none has an earlier one to wait for."""
