"""A private RabbitMQ."""

import shutil
import signal
import socket
import subprocess
from collections.abc import Sequence
from typing import ClassVar

from mailferry.embedded import processes
from mailferry.embedded.ports import LOOPBACK
from mailferry.embedded.programs import Program
from mailferry.embedded.server import USER, Server, write_private

# The server's folder by a name that holds no awkward character and stays the same when the folder is moved.
_HERE = "/proc/self/cwd"

_ERLANG_OPTIONS = (
    "-noinput -boot start_sasl -s rabbit boot +W w +B i +fnu +pc unicode +t 5000000 +zdbbl 128000"
    " +MBas ageffcbf +MHas ageffcbf +MBlmbcs 512 +MHlmbcs 512 +MMmcs 30"
    " +sbwt none +sbwtdcpu none +sbwtdio none"  # idle schedulers would spin on the cores the workers need
    " -syslog logger [] -syslog syslog_error_logger false -kernel prevent_overlapping_partitions false"
)

# Also read by the short-lived nodes that RabbitMQ spawns, which would listen everywhere and leave an epmd behind.
_EVERY_NODE_OPTIONS = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"


class RabbitMQ(Server):
    program = Program("RabbitMQ", "rabbitmq-server", "4.2")
    port_names: ClassVar[tuple[str, ...]] = ("amqp", "distribution", "epmd")
    plugins: ClassVar[tuple[str, ...]] = ()

    @property
    def url(self) -> str:
        return f"amqp://{USER}:{self.password}@{LOOPBACK}:{self.ports['amqp']}/"

    @property
    def marks(self) -> Sequence[str]:
        return (f"{self.name}-node", f"{self.name}-epmd")

    def ask_to_stop(self) -> None:
        # A node that is still booting does not answer SIGTERM, and has accepted no message.
        processes.send(self.marks[0], signal.SIGTERM if self.is_ready() else signal.SIGKILL)

    def wait_until_ready(self) -> None:
        super().wait_until_ready()
        write_private(self.folder / "created", "")

    def _accepts_clients(self) -> bool:
        try:
            with socket.create_connection((LOOPBACK, self.ports["amqp"]), timeout=5) as connection:
                connection.sendall(b"AMQP\x00\x00\x09\x01")
                return connection.recv(4096).startswith(b"\x01")
        except OSError, KeyError:  # no port is on record once the folder has been deleted
            return False

    def _configuration(self) -> dict[str, str]:
        return {
            "listeners.tcp.1": f"{LOOPBACK}:{self.ports['amqp']}",
            "distribution.listener.interface": LOOPBACK,
            "default_user": USER,
            "default_pass": self.password,
            "log.console": "true",
            "log.console.level": "warning",
            "log.console.use_colors": "off",
            "log.file": "false",
            **self.settings,
        }

    def _launch(self, in_use: int) -> subprocess.Popen[bytes]:
        if not (self.folder / "created").exists():
            # An interrupted first boot can leave a node that has no user and never makes one.
            shutil.rmtree(self.folder / "data", ignore_errors=True)
        lines = [f"{name} = {value}\n" for name, value in self._configuration().items()]
        write_private(self.folder / "rabbitmq.conf", "".join(lines))
        write_private(self.folder / "enabled_plugins", f"[{','.join(self.plugins)}].\n")
        (self.folder / ".erlang.cookie").unlink(missing_ok=True)
        write_private(self.folder / ".erlang.cookie", self._kept_secret("cookie"))

        programs = self.program.prefix / "bin"
        home = self.program.prefix / "lib/rabbitmq"
        environment = {
            "HOME": _HERE,
            "ERL_LIBS": str(home / "plugins"),
            "ERL_FLAGS": _EVERY_NODE_OPTIONS,
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(self.ports["epmd"]),
            "ERL_MAX_PORTS": "65536",
            "ERL_CRASH_DUMP_SECONDS": "0",  # a dump would hold records
            "RABBITMQ_HOME": str(home),
            "RABBITMQ_PLUGINS_DIR": str(home / "plugins"),
            "RABBITMQ_NODENAME": "mailferry@localhost",
            "RABBITMQ_DIST_PORT": str(self.ports["distribution"]),
            "RABBITMQ_CONFIG_FILE": f"{_HERE}/rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{_HERE}/advanced.config",
            "RABBITMQ_CONF_ENV_FILE": f"{_HERE}/rabbitmq-env.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{_HERE}/enabled_plugins",
            "RABBITMQ_MNESIA_BASE": f"{_HERE}/data",
            "RABBITMQ_LOG_BASE": _HERE,
        }
        self._spawn([self.marks[1]], environment, executable=programs / "epmd")
        # Erlang is started directly: the package's shell scripts break on a path with a space.
        command = [str(programs / "erl"), *_ERLANG_OPTIONS.split(), "-mailferry_name", self.marks[0]]
        return self._spawn(command, environment, pass_fds=[in_use])
