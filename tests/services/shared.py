"""One of each server for a whole test run, started by whichever process needs it first."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from mailferry.embedded.locks import locked
from tests.services.dovecot import Dovecot
from tests.services.postgres import Postgres
from tests.services.rabbitmq import RabbitMQ


class SharedServers:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def postgres(self) -> str:
        return os.environ.get("MAILFERRY_TEST_POSTGRES_URL") or self._once("postgres", self._start_postgres)["url"]

    def rabbitmq(self) -> tuple[str, str]:
        """The broker's URL and that of its HTTP API."""
        if url := os.environ.get("MAILFERRY_TEST_AMQP_URL"):
            return url, os.environ["MAILFERRY_TEST_AMQP_API_URL"]
        server = self._once("rabbitmq", self._start_rabbitmq)
        return server["url"], server["api_url"]

    def dovecot(self) -> Dovecot:
        return Dovecot(folder=Path(self._once("dovecot", self._start_dovecot)["dovecot"]))

    def remove(self) -> None:
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            for name, kind in (("postgres", Postgres), ("rabbitmq", RabbitMQ)):
                if (self.folder / name).exists():
                    stack.callback(kind(self.folder / name).stop)
            for note in self.folder.glob("*.json"):
                server = json.loads(note.read_text())
                if "dovecot" in server:
                    stack.callback(Dovecot(folder=Path(server["dovecot"])).remove)
                if "container" in server:
                    stack.callback(_containers().remove, server["container"])

    def _once(self, name: str, start: Callable[[], dict[str, str]]) -> dict[str, str]:
        note = self.folder / f"{name}.json"
        with locked(self.folder / f"{name}.lock"):
            if not note.exists():
                note.write_text(json.dumps(start()))
            return json.loads(note.read_text())

    def _start_postgres(self) -> dict[str, str]:
        if _use_docker():
            return _containers().start_postgres()
        server = Postgres(self.folder / "postgres", {"max_connections": "400"})
        server.start()
        return {"url": server.url}

    def _start_rabbitmq(self) -> dict[str, str]:
        if _use_docker():
            return _containers().start_rabbitmq()
        server = RabbitMQ(self.folder / "rabbitmq")
        server.start()
        return {"url": server.url, "api_url": server.api_url}

    def _start_dovecot(self) -> dict[str, str]:
        return {"dovecot": str(Dovecot().__enter__().folder)}


def _use_docker() -> bool:
    return not os.environ.get("MAILFERRY_TEST_NATIVE") and _containers().engine_answers()


def _containers():
    from tests.services import containers  # slow to import

    return containers
