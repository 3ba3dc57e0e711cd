"""What a command that changes nothing can learn from the services: it starts none, and migrates nothing."""

from pathlib import Path

import asyncpg

from mailferry.config.file import Settings
from mailferry.embedded import ServiceUrls
from mailferry.embedded.postgres import Postgres
from mailferry.embedded.rabbitmq import RabbitMQ
from mailferry.errors import Outage
from mailferry.operations.services import named_services, state_folder
from mailferry.store import readers
from mailferry.store.database import Database


def running_services(configuration: Path) -> ServiceUrls:
    """The URL of a private server that is not running is empty."""
    if named := named_services():
        return named
    state = state_folder(configuration).resolve()
    servers = (kind(state / name) if (state / name).exists() else None for name, kind in _PRIVATE.items())
    return ServiceUrls(*(server.url if server and server.is_ready() else "" for server in servers))


_PRIVATE: dict[str, type[Postgres | RabbitMQ]] = {"postgres": Postgres, "rabbitmq": RabbitMQ}


async def settings_in_force(configuration: Path) -> Settings:
    """Raises Outage or ConfigError if there may be some that cannot be read."""
    if not (url := running_services(configuration).postgres):
        if (state_folder(configuration) / "postgres").exists():
            raise Outage("the private database is not running")
        return {}
    database = Database(url, size=1, timeout=5)
    try:
        return await readers.stored_settings(database)
    except asyncpg.UndefinedTableError:
        return {}
    except asyncpg.InsufficientPrivilegeError as error:
        raise Outage(f"{database.name}: {error.args[0]}") from None
    finally:
        await database.close()
