"""A private Postgres."""

import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mailferry.embedded import processes
from mailferry.embedded.ports import LOOPBACK
from mailferry.embedded.programs import Program
from mailferry.embedded.server import USER, Server
from mailferry.embedded.unprivileged import hand_over, unprivileged

_SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "max_connections": "200",
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "256MB",
    "wal_buffers": "4MB",  # each connection pays a page fault for every 4 kB of them
    "max_wal_size": "4GB",  # so that a burst of COPY forces no checkpoint
    "jit": "off",
    "search_path": "public",  # the default would put the schema named after the user, the ledger's, first
    # Statement errors quote the values they refused, and go to the client anyway.
    "log_min_messages": "log",
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
    "log_checkpoints": "off",
}


class Postgres(Server):
    program = Program("Postgres", "postgresql", "18")
    port_names = ("postgres",)

    @property
    def url(self) -> str:
        return f"postgresql://{USER}:{self.password}@{LOOPBACK}:{self.ports['postgres']}/{USER}"

    @property
    def marks(self) -> Sequence[str]:
        return (f"--cluster_name={self.name}", f"postgres: {self.name}: ")

    def ask_to_stop(self) -> None:
        processes.send(self.marks[0], signal.SIGINT)  # "fast": does not wait for clients to leave

    def _accepts_clients(self) -> bool:
        try:
            return (self.folder / "data/postmaster.pid").read_text().split()[-1:] == ["ready"]
        except FileNotFoundError:
            return False

    def _launch(self, in_use: int) -> subprocess.Popen[bytes]:
        postgres = self.program.prefix / "bin/postgres"
        data = self.folder / "data"
        become, owner = unprivileged(postgres, self.folder)
        if not data.exists():
            self._create(data, become, owner, in_use)
        hand_over(data, owner)
        data.chmod(0o700)  # a restored copy may be looser than Postgres accepts
        # We hold the lock, so this file is stale; Postgres would believe it if its process id had been reused.
        (data / "postmaster.pid").unlink(missing_ok=True)
        settings = {**_SETTINGS, **self.settings, "port": self.ports["postgres"]}
        options = [f"--{name}={value}" for name, value in settings.items()]
        return self._spawn([*become, postgres, "-D", data, self.marks[0], *options], pass_fds=[in_use])

    def _create(self, data: Path, become: list[str], owner: int, in_use: int) -> None:
        partial = data.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(mode=0o700)
        hand_over(partial, owner)

        def run(program: str, *arguments: str | Path, text: str = "") -> None:
            with tempfile.TemporaryFile("w+", dir=self.folder) as stdin:
                stdin.write(text)
                stdin.seek(0)
                command = [*become, self.program.prefix / "bin" / program, *arguments]
                self._child = self._spawn(command, {"TZ": "UTC"}, stdin=stdin, pass_fds=[in_use])
            if self._child.wait() != 0:
                raise self._failure("could not create its data folder")

        run(
            "initdb",
            f"--pgdata={partial}",
            f"--username={USER}",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--set=scram_iterations=1",  # stretching adds nothing to 192 random bits, and slows every connection
            "--encoding=UTF8",
            "--locale=C",
            "--locale-provider=builtin",
            "--builtin-locale=C.UTF-8",
        )
        run("postgres", "--single", "-D", partial, "--exit_on_error=on", "postgres", text=f"CREATE DATABASE {USER}\n")
        partial.rename(data)
