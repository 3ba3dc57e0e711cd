"""Postgres and RabbitMQ under Docker, for machines that have an engine."""

import gc
import secrets
import warnings
from contextlib import closing, suppress

import docker
import httpx
import psycopg
from testcontainers.core.container import DockerContainer

from mailferry.embedded.postgres import Postgres
from mailferry.embedded.rabbitmq import RabbitMQ
from tests.services.waiting import wait_until

# testcontainers removes a container when its object is collected.
_started: list[DockerContainer] = []


def engine_answers() -> bool:
    # The client leaks its socket when nothing answers, and that warning would fail some innocent test.
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        answers = _ping()
        gc.collect()
    return answers


def _ping() -> bool:
    with suppress(docker.errors.DockerException, OSError), closing(docker.from_env(timeout=5)) as client:
        return client.ping()
    return False


def start_postgres() -> dict[str, str]:
    password = secrets.token_hex(12)
    container = DockerContainer(f"postgres:{Postgres.program.series}").with_env("POSTGRES_PASSWORD", password)
    (address,) = _start(container.with_command("postgres -c max_connections=400"), 5432)
    url = f"postgresql://postgres:{password}@{address}/postgres"

    def answers() -> bool:
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True
        return False

    wait_until(answers, 120, 0.5)
    return {"url": url, "container": container.get_wrapped_container().id}


def start_rabbitmq() -> dict[str, str]:
    password = secrets.token_hex(12)
    container = DockerContainer(f"rabbitmq:{RabbitMQ.program.series}-management")
    container.with_env("RABBITMQ_DEFAULT_USER", "mailferry").with_env("RABBITMQ_DEFAULT_PASS", password)
    amqp, api = _start(container, 5672, 15672)
    api_url = f"http://mailferry:{password}@{api}/api"

    def answers() -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"{api_url}/health/checks/port-listener/5672", trust_env=False).is_success
        return False

    wait_until(answers, 120, 0.5)
    url = f"amqp://mailferry:{password}@{amqp}/"
    return {"url": url, "api_url": api_url, "container": container.get_wrapped_container().id}


def remove(container_id: str) -> None:
    with suppress(docker.errors.APIError), closing(docker.from_env()) as client:  # its reaper may have come first
        client.containers.get(container_id).remove(force=True, v=True)


def _start(container: DockerContainer, *ports: int) -> list[str]:
    _started.append(container.with_exposed_ports(*ports).start())
    return [f"{container.get_container_host_ip()}:{container.get_exposed_port(port)}" for port in ports]
