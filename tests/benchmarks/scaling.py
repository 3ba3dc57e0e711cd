"""Measures latency, takeover, the cost of tracing and of an empty poll, and how time and memory grow.

python -m tests.benchmarks.scaling [--seed N] [MEASURE ...]
"""

import argparse
import random
import time
from dataclasses import replace
from statistics import median, quantiles

import psycopg

from mailferry.stages.member import HEARTBEAT
from tests.benchmarks.rig import Rig, start_run
from tests.benchmarks.workloads import SMALL, Workload
from tests.services import wait_until
from tests.services.collector import Collector
from tests.services.site import ROLES, reader

_COUNT_POLLS = """
    CREATE SEQUENCE polls;
    CREATE FUNCTION count_poll() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM nextval(''polls''); RETURN NULL; END';
    CREATE TRIGGER polled AFTER UPDATE OF polled_at ON mailferry.readers EXECUTE FUNCTION count_poll()
"""


def latency(rig, seed):
    """From the start of each delivery to its rows being visible."""
    chance, delays = random.Random(seed), []
    with rig.site() as site, site.mailbox.client() as client, psycopg.connect(site.postgres_url, autocommit=True) as db:
        site.configure()
        start_run(site)
        first, *mail = replace(SMALL, emails=61).mail(seed)
        client.append("INBOX", first)
        wait_until(lambda: site.position() == 1)
        for count, email in enumerate(mail, 2):
            time.sleep(chance.uniform(0, 0.7))
            began = time.perf_counter()
            client.append("INBOX", email)
            wait_until(lambda rows=count * SMALL.rows: _rows(db) == rows, 90, 0.005)
            delays.append(time.perf_counter() - began)
    return f"{len(delays)} emails: median {median(delays):.2f} s, 95th percentile {quantiles(delays, n=20)[-1]:.2f} s"


def _rows(connection):
    return connection.execute("SELECT count(*) FROM orders").fetchone()[0]


def takeover(rig, seed):
    """From `kill -9` of the poller that holds the lease, to the next email being confirmed."""
    holder, delays = "SELECT pid FROM mailferry.workers JOIN mailferry.readers ON lease = id", []
    pollers = "SELECT count(*) FROM mailferry.workers WHERE role = 'poller' AND alive_until > now()"
    with rig.site() as site:
        site.configure()
        workers = site.start_workers(*ROLES)
        for uid, email in enumerate(replace(SMALL, emails=3).mail(seed), 1):
            workers += site.start_workers("poller")
            wait_until(lambda: site.sql(pollers) == [{"count": 2}], 60)
            time.sleep(3 * HEARTBEAT)  # the lease may pass to the newcomer
            (lease,) = site.sql(holder)
            next(worker for worker in workers if worker.pid == lease["pid"]).kill()
            began = time.perf_counter()
            site.mailbox.deliver(email)
            wait_until(lambda uid=uid: site.position() == uid, 60)
            delays.append(time.perf_counter() - began)
    return f"{min(delays):.1f} s to {max(delays):.1f} s in {len(delays)} tries"


def tracing(rig, seed):
    mail, ratios = list(SMALL.mail(seed)), []
    with Collector() as collector:
        for _ in range(7):
            off = rig.time_mailferry(SMALL, mail)
            on = rig.time_mailferry(SMALL, mail, {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
            ratios.append(on.seconds / off.seconds)
        assert {span.name for _, span in collector.spans()} >= {"poll", "parse", "write", "acknowledge"}
    return f"{median(ratios):.2f} times as long with traces and metrics on ({min(ratios):.2f} to {max(ratios):.2f})"


def empty_poll(rig, seed):
    empty, full = (_seconds_a_poll(rig, Workload("", count, 1).mail(seed)) for count in (0, 100_000))
    return f"{empty * 1000:.1f} ms on an empty folder, {full * 1000:.1f} ms on 100,000 emails: {full / empty:.1f} times"


def _seconds_a_poll(rig, mail):
    with rig.site() as site:
        site.mailbox.deliver_many(mail, flags=["\\Seen"])
        site.configure(start=None, poll_interval=0.001)
        start_run(site)
        site.sql(_COUNT_POLLS)
        time.sleep(seconds := 5)
        return seconds / site.sql("SELECT last_value FROM polls")[0]["last_value"]


def emails(rig, seed):
    return _growth(rig, seed, SMALL, replace(SMALL, emails=10 * SMALL.emails))


def script(rig, seed):
    """The baseline under the same growth, to tell the servers' share of it from mailferry's."""
    workloads = SMALL, replace(SMALL, emails=10 * SMALL.emails)
    return _tenfold(*(rig.time_baseline(workload, workload.mail(seed)).seconds for workload in workloads))


def rows(rig, seed):
    return _growth(rig, seed, Workload("", 20, 5_000), Workload("", 20, 50_000))


def _growth(rig, seed, *workloads):
    """Without the wait for the server's announcement, which would flatter the ratio."""
    less, more = (rig.time_mailferry(workload, workload.mail(seed)) for workload in workloads)
    memory = f"largest process {less.peak_megabytes:.0f} MB and {more.peak_megabytes:.0f} MB"
    return f"{_tenfold(less.seconds - less.unannounced, more.seconds - more.unannounced)}; {memory}"


def readers(rig, seed):
    """A whole `run --until-idle`, with a folder of 100 emails and a table for each reader."""
    return _tenfold(*(_seconds_to_drain(rig, list(replace(SMALL, emails=100).mail(seed)), n) for n in (20, 200)))


def _seconds_to_drain(rig, mail, count):
    with rig.site() as site:
        names = [f"orders{number}" for number in range(count)]
        for name in names:
            site.mailbox.create(name)
            site.mailbox.deliver_many(mail, name)
        site.configure(readers={n: reader(folder=n, writers=[{"type": "postgres", "table": n}]) for n in names})
        began = time.perf_counter()
        site.drain()
        seconds = time.perf_counter() - began
        stored = site.sql(" UNION ".join(f"SELECT count(*) FROM {name}" for name in names))
        assert stored == [{"count": len(mail) * SMALL.rows}]
        return seconds


def _tenfold(less, more):
    return f"ten times as many take {more / less:.1f} times as long ({less:.2f} s and {more:.2f} s)"


def main():
    measures = latency, takeover, tracing, empty_poll, emails, script, rows, readers
    known = {measure.__name__: measure for measure in measures}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", nargs="*", help=", ".join(known))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with Rig() as rig:
        for name in options.measures or known:
            print(f"{name:10} {known[name](rig, options.seed)}", flush=True)


if __name__ == "__main__":
    main()
