"""The life of one private server. Its state is all in its folder, so any process can start, find or stop it."""

import json
import os
import secrets
import signal
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from mailferry.embedded import processes
from mailferry.embedded.locks import lock_file, try_lock
from mailferry.embedded.ports import free_port
from mailferry.embedded.programs import Program
from mailferry.errors import ConfigError

USER = "mailferry"

_START_SECONDS = 300  # recovery after a crash replays the log
_STOP_SECONDS = 60
_EXIT_SECONDS = 15


def write_private(path: Path, text: str) -> None:
    """Replace a file, all or nothing, with one that only its owner can read."""
    partial = path.with_name(f"{path.name}.partial")
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


class Server(ABC):
    """Callers take turns: two must not start or stop one folder's server at once."""

    program: ClassVar[Program]
    port_names: ClassVar[tuple[str, ...]]

    def __init__(self, folder: Path, settings: Mapping[str, str] | None = None) -> None:
        self.folder = folder.resolve()
        self.settings = dict(settings or {})
        self.log = self.folder / "server.log"
        self._child: subprocess.Popen[bytes] | None = None
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.password = self._kept_secret("password")
        # The inode tells a copied folder from its original, whose servers are not the copy's to stop.
        self.name = f"mailferry-{self._kept_secret('id')[:12]}-{self.folder.stat().st_ino}-{self.program.package}"

    @property
    @abstractmethod
    def url(self) -> str: ...

    @property
    @abstractmethod
    def marks(self) -> Sequence[str]:
        """What the server's processes have on their command lines, the main process first."""

    @abstractmethod
    def ask_to_stop(self) -> None: ...

    @abstractmethod
    def _accepts_clients(self) -> bool: ...

    @abstractmethod
    def _launch(self, in_use: int) -> subprocess.Popen[bytes]:
        """Spawn the server, which must inherit the descriptor `in_use`."""

    @property
    def ports(self) -> dict[str, int]:
        path = self.folder / "ports.json"
        return dict(json.loads(path.read_text())) if path.exists() else {}

    def is_running(self) -> bool:
        return bool(processes.find(self.marks[0]))

    def is_ready(self) -> bool:
        return self.is_running() and self._accepts_clients()

    def start(self, say: Callable[[str], None] = lambda _: None) -> None:
        try:
            self.launch(say)
            self.wait_until_ready()
        except BaseException:
            self.stop()
            raise

    def restart(self) -> None:
        self.stop()
        self.start()

    def launch(self, say: Callable[[str], None], *, same_ports: bool = False) -> None:
        """Begin to start, unless running already."""
        self._child = None
        if self.is_running():
            return
        self.program.install(say)
        self.kill()
        # The server holds this lock for life. It keeps a second server off the data even where the first is invisible.
        with lock_file(self.folder / "in-use.lock") as in_use:
            if not processes.wait_for(lambda: try_lock(in_use), _EXIT_SECONDS):
                raise ConfigError(
                    f"private {self.program.title}: {self.folder} is in use by a server that cannot be reached "
                    "from here, perhaps in another container. Stop that one first."
                )
            if not same_ports:
                self._choose_ports()
            if self.log.exists():
                self.log.replace(self.log.with_suffix(".previous.log"))
            self._child = self._launch(in_use)

    def wait_until_ready(self) -> None:
        def has_exited() -> bool:
            return self._child.returncode is not None if self._child else not self.is_running()

        if not processes.wait_for(lambda: has_exited() or self._accepts_clients(), _START_SECONDS) or has_exited():
            raise self._failure("did not start")

    def stop(self) -> None:
        self.ask_to_stop()
        self.wait_until_stopped()

    def wait_until_stopped(self) -> None:
        try:
            processes.wait_for(lambda: not self.is_running(), _STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        """End whatever is left of the server, as a crash would."""

        def all_gone() -> bool:
            for mark in self.marks:
                processes.send(mark, signal.SIGKILL)
            return not any(map(processes.find, self.marks))

        if self._child:
            self._child.kill()  # it may be too young to show its mark
        processes.wait_for(all_gone, _EXIT_SECONDS)

    def _spawn(
        self, command: Sequence[str | Path], environment: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.Popen[bytes]:
        with os.fdopen(os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as log:
            child = subprocess.Popen(
                command,
                cwd=self.folder,
                # None of the user's environment: it holds mail passwords, and perhaps PG* or RABBITMQ_* settings.
                env={"PATH": os.defpath, "HOME": str(self.folder), "LANG": "C.UTF-8", **(environment or {})},
                stdin=options.pop("stdin", subprocess.DEVNULL),
                stdout=log,
                stderr=log,
                umask=0o077,
                start_new_session=True,  # out of reach of Ctrl-C: the workers need the servers to finish
                **options,
            )
        threading.Thread(target=child.wait, daemon=True).start()
        return child

    def _failure(self, fault: str) -> ConfigError:
        lines = self.log.read_text(errors="replace").replace(self.password, "***").strip().splitlines()
        ending = "".join(f"\n  {line[:1000]}" for line in lines[-8:])
        return ConfigError(f"private {self.program.title}: it {fault}. See {self.log}, which ends:{ending}")

    def _choose_ports(self) -> None:
        previous = self.ports
        chosen: dict[str, int] = {}
        for name in self.port_names:
            chosen[name] = free_port(previous.get(name), avoid=chosen.values())
        if chosen != previous:
            write_private(self.folder / "ports.json", json.dumps(chosen))

    def _kept_secret(self, name: str) -> str:
        path = self.folder / name
        if not path.exists():
            write_private(path, secrets.token_hex(24))
        return path.read_text().strip()
