"""Starts the demo's mail server, services and workers, and removes them all again."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from imapclient import IMAPClient

from mailferry.embedded import private_services
from mailferry.embedded.ports import LOOPBACK, free_port
from mailferry.embedded.processes import wait_for
from mailferry.errors import ConfigError, MailferryError
from mailferry.operations.demo.samples import CONFIGURATION, USERNAME
from mailferry.operations.services import state_folder
from mailferry.operations.supervising import STOP_SIGNALS, end_with_parent

PATIENCE = 90


@dataclass
class Installation:
    folder: Path
    port: int = field(default_factory=free_port)
    password: str = field(default_factory=lambda: secrets.token_hex(8), repr=False)
    postgres_url: str = field(default="", repr=False)
    processes: dict[str, subprocess.Popen[bytes]] = field(default_factory=dict)

    @property
    def configuration(self) -> Path:
        return self.folder / "mailferry.toml"

    @contextmanager
    def mailbox(self) -> Iterator[IMAPClient]:
        with IMAPClient(LOOPBACK, self.port, ssl=False, timeout=30) as client:
            client.login(USERNAME, self.password)
            yield client

    def require_running(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise self.failure(f"its {name} stopped", name)

    def failure(self, fault: str, process: str = "workers") -> MailferryError:
        ending = (self.folder / f"{process}.log").read_text(errors="replace").splitlines()[-10:]
        return MailferryError("\n  ".join([f"the demo failed: {fault}. The log of its {process} ends:", *ending]))

    @contextmanager
    def running(self, name: str, *module: str, **variables: str) -> Iterator[None]:
        # The user's own services, configuration and ports are not the demo's to touch.
        inherited = {
            key: value
            for key, value in os.environ.items()
            if key == "MAILFERRY_CACHE" or not key.startswith(("MAILFERRY_", "OTEL_EXPORTER_PROMETHEUS_"))
        }
        if cache := inherited.get("MAILFERRY_CACHE"):
            inherited["MAILFERRY_CACHE"] = str(Path(cache).expanduser().resolve())
        with (self.folder / f"{name}.log").open("wb") as log:
            self.processes[name] = process = subprocess.Popen(
                [sys.executable, "-P", "-m", *module],
                cwd=self.folder,
                env=inherited | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=end_with_parent,
            )
        try:
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()
            process.wait()


@contextmanager
def installation(say: Callable[[str], None]) -> Iterator[Installation]:
    if not (find_spec("pymap") and find_spec("rattler")):
        raise ConfigError(
            "the demo needs the `demo` extra. Install mailferry again with [all] after its name or path, "
            "as in pip install '.[all]'. In a checkout, infra/demo does it all."
        )
    with ExitStack() as stack:
        stack.enter_context(_signals_restored())
        demo = Installation(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mailferry-demo-"))))
        try:
            _start(demo, stack, say)
            yield demo
        finally:
            for number in STOP_SIGNALS:  # a second Ctrl-C would leave servers running on a deleted folder
                signal.signal(number, signal.SIG_IGN)


def _start(demo: Installation, stack: ExitStack, say: Callable[[str], None]) -> None:
    demo.configuration.write_text(
        CONFIGURATION.format(host=LOOPBACK, port=demo.port, username=USERNAME, password=demo.password)
    )
    server = ("mailferry.operations.demo.mail_server", str(demo.port), USERNAME)
    stack.enter_context(demo.running("mail server", *server, DEMO_PASSWORD=demo.password))
    demo.postgres_url = stack.enter_context(private_services(state_folder(demo.configuration), say=say)).postgres

    def prepare_mailbox() -> bool:
        demo.require_running()
        with suppress(ConnectionRefusedError), demo.mailbox() as client:
            client.create_folder("Processed")
            return True
        return False

    if not wait_for(prepare_mailbox, PATIENCE):
        raise demo.failure("its mail server did not answer", "mail server")
    stack.enter_context(demo.running("workers", "mailferry", "run"))


@contextmanager
def _signals_restored() -> Iterator[None]:
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
