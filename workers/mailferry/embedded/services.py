"""Shares one state folder's servers between commands: the first in starts them and the last out stops them."""

import fcntl
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mailferry.embedded.locks import lock_file, locked, try_lock
from mailferry.embedded.postgres import Postgres
from mailferry.embedded.rabbitmq import RabbitMQ
from mailferry.embedded.server import Server, write_private
from mailferry.errors import ConfigError

_WATCH_SECONDS = 2


@dataclass(frozen=True)
class ServiceUrls:
    postgres: str = field(repr=False)
    amqp: str = field(repr=False)
    """Empty when the broker was not asked for and is not running."""


@contextmanager
def private_services(
    state: Path, *, broker: bool = True, exclusive: bool = False, say: Callable[[str], None]
) -> Iterator[ServiceUrls]:
    """Find or start the servers kept in `state`.

    Only one user at a time may be `exclusive`. That one also restarts a server that dies.
    """
    state = state.resolve()
    turn = state / "turn.lock"  # held to join, leave, start or stop
    with ExitStack() as stack:
        try:
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            if exclusive and not try_lock(stack.enter_context(lock_file(state / "run.lock"))):
                raise ConfigError(
                    f"{state}: another `mailferry run` is using it. Stop that one first, "
                    "or keep this configuration in another folder."
                )
            users = stack.enter_context(lock_file(state / "users.lock"))
            with locked(turn):
                if not (state / ".gitignore").exists():
                    write_private(state / ".gitignore", "*\n")
                postgres, rabbitmq = Postgres(state / "postgres"), RabbitMQ(state / "rabbitmq")
                servers = [rabbitmq, postgres]  # the slower to start goes first
                needed = servers if broker else [postgres]
                stack.callback(_leave, turn, users, servers)
                if try_lock(users):
                    _stop(servers)  # whatever runs has lost its users, and is in no known condition
                fcntl.flock(users, fcntl.LOCK_SH)
                _start(needed, state, say)
                urls = ServiceUrls(postgres.url, rabbitmq.url if broker or rabbitmq.is_ready() else "")
        except OSError as error:
            raise ConfigError(
                f"private services: cannot use {error.filename or state} ({error.strerror}). "
                "Check its owner, its permissions and the free space."
            ) from error
        if exclusive:
            stack.enter_context(_kept_running(needed, turn, say))
        yield urls


def _start(servers: Sequence[Server], state: Path, say: Callable[[str], None]) -> None:
    if missing := [server.program.title for server in servers if not server.is_running()]:
        for server in servers:
            server.program.install(say)
        say(f"Starting private {' and '.join(sorted(missing))} in {state}.")
    for server in servers:
        server.launch(say)
    for server in reversed(servers):  # a failure of the quicker is reported without waiting for the slower
        server.wait_until_ready()


def _stop(servers: Sequence[Server]) -> None:
    with ExitStack() as stack:
        for server in servers:
            stack.callback(server.wait_until_stopped)
            server.ask_to_stop()


def _leave(turn: Path, users: int, servers: Sequence[Server]) -> None:
    if not turn.exists():  # the state folder was deleted under us
        _stop(servers)
        return
    with locked(turn):
        if try_lock(users):
            _stop(servers)
        fcntl.flock(users, fcntl.LOCK_UN)  # within our turn, or two leavers could each count on the other


@contextmanager
def _kept_running(servers: Sequence[Server], turn: Path, say: Callable[[str], None]) -> Iterator[None]:
    leaving = threading.Event()

    def watch() -> None:
        pause = _WATCH_SECONDS
        while not leaving.wait(pause):
            pause = _WATCH_SECONDS
            for server in servers:
                if not server.is_running():
                    say(f"Private {server.program.title} has stopped. Starting it again.")
                    try:
                        with locked(turn):
                            server.launch(say, same_ports=True)  # the workers already have its address
                            server.wait_until_ready()
                    except (ConfigError, OSError) as error:
                        say(str(error))
                        pause = 15 * _WATCH_SECONDS

    watcher = threading.Thread(target=watch, name="private-services", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        leaving.set()
        watcher.join()
