"""A backlog with nowhere to go, and readers with nothing to do: python -m tests.campaign.pressure."""

import os
import re
import time

import tomli_w

from mailferry.broker.topology import CONSUMING_STAGES, work_queue
from tests.benchmarks.rig import Rig, peak_megabytes, start_run
from tests.services import wait_until
from tests.services.queues import Queues
from tests.services.site import imap_server, order, reader

EMAILS, ROWS = 2000, 730
MOST_MEGABYTES = 300
HELD_FOR = 40
"""Seconds: long enough for the rescuer to have multiplied the messages, had it thought them lost."""
ACCOUNTS, FOLDERS = 20, 10

_HELD = """
    SELECT count(*) AS emails, sum(size) AS bytes, max(dispatch) AS dispatch,
        now() - max(matched_at) > make_interval(secs => %s) AS still,
        (SELECT sum(length(content)) FROM mailferry.originals) AS originals
    FROM mailferry.emails
"""


def megabyte_of_orders() -> bytes:
    rows = "".join(f"{row},{os.urandom(500).hex()}\r\n" for row in range(ROWS))
    return order(attachments={"orders.csv": f"id,item\r\n{rows}".encode()})


def backlog_without_a_writer(rig: Rig) -> None:
    with rig.site() as site:
        for _ in range(EMAILS // 50):
            site.mailbox.deliver_many(megabyte_of_orders() for _ in range(50))
        site.configure()
        workers = site.start_workers("poller", "parser", "acknowledger")
        (held,) = wait_until(lambda: [row for row in site.sql(_HELD, HELD_FOR) if row["still"]], 600, 1)
        messages = sum(Queues(site.amqp_url).depth(work_queue(stage)) for stage in CONSUMING_STAGES)
        print(
            f"writer down: {held['emails']} of {EMAILS} emails taken, {held['originals'] / 1e6:.0f} MB of originals, "
            f"{messages} messages, largest process {max(peak_megabytes(each.pid) for each in workers):.0f} MB",
            flush=True,
        )
        assert held["bytes"] <= 200_000_000, "more was taken than max_open_bytes allows"
        assert held["dispatch"] == 1, "an email that was only queued was sent again"

        workers += site.start_workers("writer")
        wait_until(lambda: site.position() == EMAILS, 1200, 1)
        peaks = {each.args[-1]: round(peak_megabytes(each.pid)) for each in workers}
        rows = site.sql("SELECT count(*) FROM orders")[0]["count"]
        site.stop()
        time.sleep(1)  # Dovecot logs its counts as each session ends
        downloads = sum(map(int, re.findall(r"body_count=(\d+)", rig.dovecot.log.read_text())))
    print(f"writer back: {rows:,} rows, {downloads} downloads, peaks in MB {peaks}", flush=True)
    assert (rows, downloads) == (EMAILS * ROWS, EMAILS)
    assert max(peaks.values()) < MOST_MEGABYTES


def idle_readers(rig: Rig) -> None:
    with rig.site() as site:
        servers, readers = {}, {}
        for account in range(ACCOUNTS):
            servers[f"account{account}"] = imap_server(mailbox := rig.dovecot.mailbox())
            for folder in range(FOLDERS):
                mailbox.create(name := f"orders{account}x{folder}")
                readers[name] = reader(server=f"account{account}", folder=name)
        (site.folder / "mailferry.toml").write_text(tomli_w.dumps({"servers": servers, "readers": readers}))
        run = start_run(site)
        time.sleep(10)
        before = rig.cpu_seconds(run.pid)
        time.sleep(seconds := 120)
        used = rig.cpu_seconds(run.pid) - before
    shares = ", ".join(f"{name} {spent / seconds:.1%}" for name, spent in used.items())
    print(f"{len(readers)} idle readers, share of one core: {shares}")


def main() -> None:
    with Rig() as rig:
        backlog_without_a_writer(rig)
        idle_readers(rig)


if __name__ == "__main__":
    main()
