"""Servers for a benchmark, and one timed import on them."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psycopg

from tests.benchmarks.workloads import COLUMNS, Workload
from tests.services import Proxy, wait_until
from tests.services.dovecot import Dovecot
from tests.services.postgres import Postgres, fresh_database
from tests.services.rabbitmq import RabbitMQ, fresh_vhost
from tests.services.site import ROLES, Site, imap_server

STAGING = "Staging"
_SIZES = "SELECT " + ", ".join(
    f"pg_total_relation_size('mailferry.{table}') AS {table}" for table in ("emails", "receipts", "originals")
)
_PROGRESS = b"SELECT position, extract(epoch FROM polled_at) FROM mailferry.readers"


@dataclass
class Timing:
    seconds: float
    checksum: tuple
    """Of the table, to show that both sides imported the same."""
    cpu: Counter = field(default_factory=Counter)
    peak_megabytes: float = 0
    downloaded: int = 0
    unannounced: float = 0
    """Seconds before the poll began. Dovecot holds news back from an idling client for up to half a second."""
    ledger: dict = field(default_factory=dict)
    """Bytes in each table, with its indexes."""


class Rig:
    def __enter__(self):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mailferry-benchmark-")))
            self.dovecot = stack.enter_context(Dovecot())
            self.postgres, self.rabbitmq = Postgres(self.folder / "postgres"), RabbitMQ(self.folder / "rabbitmq")
            for server in (self.postgres, self.rabbitmq):
                stack.callback(server.stop)
                server.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @contextmanager
    def site(self, mail=()) -> Iterator[Site]:
        """A new ledger, virtual host and account, with `mail` waiting in a folder that nothing reads."""
        mailbox = self.dovecot.mailbox()
        mailbox.create(STAGING)
        mailbox.deliver_many(mail, STAGING)
        with (
            fresh_database(self.postgres.url) as postgres_url,
            fresh_vhost(self.rabbitmq.url, self.rabbitmq.api_url) as amqp_url,
        ):
            site = Site(Path(tempfile.mkdtemp(dir=self.folder)), postgres_url, amqp_url, mailbox)
            try:
                yield site
            finally:
                site.stop()
                subprocess.run(["rm", "-rf", mailbox.home], check=True)

    def time_baseline(self, workload: Workload, mail) -> Timing:
        with self.site(mail) as site, _route(site, workload) as proxy:
            mailbox, script = site.mailbox, Path(__file__).with_name("baseline.py")
            port = proxy.port if workload.round_trip else mailbox.port
            arguments = [str(port), mailbox.username, mailbox.password, site.postgres_url, "orders"]
            settle(site)
            began = reveal(site)
            subprocess.run([sys.executable, script, *arguments, f"*.{workload.extension}", "Orders"], check=True)
            return Timing(time.perf_counter() - began, checked(site, workload))

    def time_mailferry(self, workload: Workload, mail, environment=None, **options) -> Timing:
        with self.site(mail) as site, _route(site, workload) as proxy:
            through_proxy = workload.round_trip or workload.one_in > 1  # the proxy also counts the bytes
            server = imap_server(site.mailbox, port=proxy.port if through_proxy else site.mailbox.port)
            site.configure(
                server=server, start=None, subject="Orders*", attachment=f"*.{workload.extension}", **options
            )
            run = start_run(site, environment)
            with psycopg.connect(site.postgres_url, autocommit=True) as ledger:
                ledger.pgconn.prepare(b"progress", _PROGRESS)
                began = reveal(site)
                revealed_at, unannounced = time.time(), 0
                cpu = self.cpu_seconds(run.pid)
                # The position moves after the emails are marked read, and is far cheaper to watch than their flags.
                progress = partial(ledger.pgconn.exec_prepared, b"progress", None)
                while left := workload.emails - int((now := progress()).get_value(0, 0)):
                    assert time.perf_counter() < began + 300 and run.poll() is None, site.log()
                    unannounced = unannounced or max(float(now.get_value(0, 1)) - revealed_at, 0)
                    time.sleep(0.005 + min(left / 200_000, 0.05))  # seldom at first, as looking takes CPU too
                seconds = time.perf_counter() - began
            cpu = self.cpu_seconds(run.pid) - cpu
            peak, (sizes,) = peak_megabytes(run.pid), site.sql(_SIZES)
            return Timing(seconds, checked(site, workload), cpu, peak, proxy.bytes_to_client, unannounced, sizes)

    def cpu_seconds(self, run: int) -> Counter:
        """Used so far by each of mailferry's roles and each server, children included."""
        roots = dict(zip(ROLES, children(run), strict=False))
        for process in Path("/proc").glob("[0-9]*"):
            name, parent, *_ = _stat(process.name) or ("", 0)
            if (
                name in ("postgres", "beam.smp", "dovecot")
                and (_stat(parent) or [""])[0] != name
                and self._owns(process)
            ):
                roots[{"beam.smp": "rabbitmq"}.get(name, name)] = int(process.name)
        return Counter({name: sum((_stat(pid) or [0] * 3)[2] for pid in family(root)) for name, root in roots.items()})

    def _owns(self, process: Path) -> bool:
        described = (process / "cmdline").read_bytes() + (process / "environ").read_bytes()
        return any(os.fsencode(folder) in described for folder in (self.folder, self.dovecot.folder))


def _route(site: Site, workload: Workload) -> Proxy:
    return Proxy(site.mailbox.port, round_trip=workload.round_trip)


def start_run(site: Site, environment=None) -> subprocess.Popen:
    """Returns once every worker is up and every reader has polled."""
    run = site.start("run", environment=environment)
    ready = """
        SELECT (SELECT count(*) = 4 FROM mailferry.workers)
            AND (SELECT bool_and(polled_at IS NOT NULL) FROM mailferry.readers) AS ready
    """
    wait_until(lambda: run.poll() is not None or site.sql(ready) == [{"ready": True}], 60)
    assert run.poll() is None, site.log()
    settle(site)
    return run


def settle(site: Site) -> None:
    """So that no side pays for writing out what the set-up left in memory."""
    site.sql("CHECKPOINT")
    os.sync()
    time.sleep(1)


def reveal(site: Site) -> float:
    """Makes the whole backlog visible with one COPY, and returns the moment that it did."""
    with site.mailbox.client(STAGING, readonly=True) as client:
        client.copy("1:*", "INBOX")
        return time.perf_counter()


def checked(site: Site, workload: Workload) -> tuple:
    texts = ", ".join(f'"{column}"' for column in [*COLUMNS[:-1], "EML.Uidl", "EML.Subject", "EML.Attachment"])
    (found,) = site.sql(
        f'SELECT count(*), sum(hashtext(concat_ws(chr(9), {texts}))) AS texts, sum("SalesTotal"::numeric) FROM orders'
    )
    assert found["count"] == workload.matching * workload.rows, found
    with site.mailbox.client("INBOX", readonly=True) as client:
        assert len(client.search("SEEN")) == workload.matching
    return tuple(found.values())


def children(pid: int) -> list[int]:
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return sorted(int(child) for task in tasks for child in task.read_text().split())


def family(pid: int) -> list[int]:
    return [pid, *(member for child in children(pid) for member in family(child))]


def peak_megabytes(pid: int) -> float:
    """The largest resident size that any one process of this family has had."""
    statuses = (Path(f"/proc/{member}/status").read_text() for member in family(pid))
    return max(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) * 1024 / 1e6


def _stat(pid) -> tuple[str, int, float] | None:
    """A process's name, parent, and CPU seconds with those of its ended children."""
    try:
        name, _, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(") ")
    except OSError:
        return None
    fields = rest.split()
    return name, int(fields[1]), sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
