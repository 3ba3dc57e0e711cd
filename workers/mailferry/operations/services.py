"""Finds Postgres and RabbitMQ: named by the environment, or private ones beside the configuration."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mailferry.embedded import ServiceUrls, private_services
from mailferry.errors import ConfigError

VARIABLES = ("MAILFERRY_POSTGRES_URL", "MAILFERRY_AMQP_URL")


def named_services() -> ServiceUrls | None:
    postgres, amqp = (os.environ.get(variable, "") for variable in VARIABLES)
    if bool(postgres) != bool(amqp):
        given, missing = VARIABLES if postgres else reversed(VARIABLES)
        raise ConfigError(f"{given} is set but {missing} is not. Set both, or neither to use private services.")
    return ServiceUrls(postgres, amqp) if postgres else None


def state_folder(configuration: Path) -> Path:
    return configuration.parent / ".mailferry"


@contextmanager
def services(configuration: Path, *, broker: bool = True, exclusive: bool = False) -> Iterator[ServiceUrls]:
    if named := named_services():
        yield named
    else:
        with private_services(state_folder(configuration), broker=broker, exclusive=exclusive, say=_say) as urls:
            yield urls


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
