"""The campaign's own servers, and pools of workers that each reach them over links of their own."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg
import tomli_w

from mailferry.embedded.rabbitmq import RabbitMQ
from tests.campaign import launcher
from tests.campaign.mail import FAILED, FEEDS, PROCESSED, Feed
from tests.services import Proxy
from tests.services.dovecot import Dovecot
from tests.services.postgres import Postgres
from tests.services.site import COMMAND, ROLES, imap_server

_TABLE = """
    CREATE TABLE {0} (
        stored bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        email integer, line integer, quantity integer CHECK (quantity >= 0),
        "EML.Uidl" text, "EML.ReadState" text, "EML.FromAddress" text, "EML.ToAddresses" text, "EML.CCAdresses" text,
        "EML.Subject" text, "EML.Attachment" text);
    CREATE INDEX ON {0} (email)
"""


class Link(Proxy):
    passes_on_closing = True

    def __init__(self, target_port: int, **options) -> None:
        self._stranded: set = set()
        super().__init__(target_port, **options)

    def strand(self) -> None:
        """The open connections go silent for good, and neither end is told. New ones work, as after a failover."""
        with self._lock:
            self._stranded |= self._sockets

    def _deliver(self, wire, source, sink) -> None:
        link = self

        class Sink:
            def sendall(self, chunk: bytes) -> None:
                if sink not in link._stranded:
                    sink.sendall(chunk)

            def shutdown(self, how: int) -> None:
                if link.passes_on_closing and sink not in link._stranded:
                    sink.shutdown(how)

        super()._deliver(wire, source, Sink())


class Worker:
    def __init__(self, site: Installation, role: str, number: int, without: str | None) -> None:
        self.role, self.name = role, f"{role}-{number}"
        self.log = site.folder / f"{self.name}.log"
        self.links = {"postgres": Link(site.postgres.ports["postgres"]), "rabbitmq": Link(site.rabbitmq.ports["amqp"])}
        if role in ("poller", "acknowledger"):
            self.links["dovecot"] = Link(site.dovecot.port)
        self.process: subprocess.Popen | None = None
        file = site.folder / f"{self.name}.toml"
        file.write_text(tomli_w.dumps(site.configuration(self.links)))
        program = [sys.executable, "-P", launcher.__file__, without] if without else COMMAND
        self._command = [*program, "worker", role, "-c", file]
        self._environment = {key: value for key, value in os.environ.items() if not key.startswith(("OTEL_", "MAILF"))}
        self._environment["MAILFERRY_POSTGRES_URL"] = self.links["postgres"].route(site.postgres.url)
        self._environment["MAILFERRY_AMQP_URL"] = self.links["rabbitmq"].route(site.rabbitmq.url)

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def ask_to_stop(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()

    def stops_in_time(self) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(45)
            return True
        self.kill()
        return False

    def remove(self) -> None:
        self.kill()
        for link in self.links.values():
            link.close()


class Installation:
    """Whatever it starts, `stack` ends."""

    def __init__(self, stack: ExitStack, folder: Path, pool_size: int, without: str | None) -> None:
        self.folder = folder
        self.dovecot = stack.enter_context(Dovecot("mail_max_userip_connections = 100"))
        self.postgres, self.rabbitmq = Postgres(folder / "postgres"), RabbitMQ(folder / "rabbitmq")
        stack.callback(self.postgres.stop)  # killed, it would leave shared memory behind
        stack.callback(self.rabbitmq.kill)
        self.rabbitmq.launch(print)
        self.postgres.start()
        self.mailboxes = {feed: self.dovecot.mailbox() for feed in FEEDS}
        self._prepare_destinations()
        self.workers = []
        for role in ROLES:
            for number in range(1, pool_size + 1):
                self.workers.append(worker := Worker(self, role, number, without))
                stack.callback(worker.remove)
                worker.start()
        self.rabbitmq.wait_until_ready()

    def database_url(self, feed: Feed) -> str:
        return self.postgres.url.rpartition("/")[0] + "/warehouse" if feed.own_database else self.postgres.url

    def file(self, feed: Feed, reader: str) -> Path:
        return self.folder / "out" / reader / f"{reader}.{feed.file}"

    def configuration(self, links: dict[str, Link]) -> dict:
        servers, readers = {}, {}
        for feed, mailbox in self.mailboxes.items():
            servers[feed.name] = imap_server(mailbox, port=links.get("dovecot", mailbox).port)
            database = {"url": links["postgres"].route(self.database_url(feed))} if feed.own_database else {}
            for name in feed.readers:
                readers[name] = {
                    "server": feed.name,
                    "subject": "Orders*",
                    "attachment": "*.csv",
                    "start": "beginning",
                    "poll_interval": 5,
                    "batch_size": 10,  # many small messages give a fault more moments to land between
                    "on_success": feed.on_success,
                    "on_failure": {"move_to": FAILED} if feed.moves_failures else {},
                    "writers": [
                        {"type": "postgres", "name": "table", "table": name, **database},
                        {"type": feed.file, "path": str(self.file(feed, name)), "per_email": feed.per_email},
                    ],
                }
        return {"servers": servers, "readers": readers}

    def _prepare_destinations(self) -> None:
        with psycopg.connect(self.postgres.url, autocommit=True) as connection:
            connection.execute("CREATE DATABASE warehouse")
        for feed, mailbox in self.mailboxes.items():
            mailbox.create(PROCESSED)
            mailbox.create(FAILED)
            with psycopg.connect(self.database_url(feed), autocommit=True) as connection:
                for name in feed.readers:
                    connection.execute(_TABLE.format(name))
