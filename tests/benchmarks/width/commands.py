"""Commands: a whole process, from its start to its exit, beside a typer script that does the same."""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.width.cases import Case, Size, so_many
from tests.benchmarks.workloads import as_csv
from tests.services.site import COMMAND, Site, reader

SCRIPT = [sys.executable, "-P", Path(__file__).with_name("scripts.py")]


def printed(stopwatch, site: Site, *command) -> str:
    """Through a file, so that the time of whoever reads a pipe does not count."""
    with tempfile.TemporaryFile("w+") as output:
        with stopwatch:
            subprocess.run(list(map(str, command)), cwd=site.folder, env=site.environment, stdout=output, check=True)
        output.seek(0)
        return output.read()


def without_servers(bench) -> Site:
    return Site(Path(bench.enter_context(tempfile.TemporaryDirectory())))


def both(site, bare, ours, found):
    """`found` takes from either side's output what they must agree on."""

    async def side(command, stopwatch):
        return found(printed(stopwatch, site, *command))

    return partial(side, [*SCRIPT, *bare]), partial(side, [*COMMAND, *ours])


async def show_help(bench):
    return both(
        without_servers(bench), ["--help"], ["--help"], lambda text: re.findall(r"(?m)^  (parse|run|status)\b", text)
    )


async def parse(bench):
    site = without_servers(bench)
    (site.folder / "orders.csv").write_bytes(as_csv(bench.orders()[0]))
    command = ["parse", "orders.csv"]
    return both(site, command, command, lambda text: [tuple(json.loads(line).items()) for line in text.splitlines()])


async def status(bench):
    site = bench.site()
    site.configure()
    site.drain()
    site.sql(
        """
        INSERT INTO mailferry.emails (reader, epoch, mailbox, uidvalidity, uid, uidl, state, writers, size, sender,
            subject, message_id, arrived_at, settled_at, records)
        SELECT name, epoch, mailbox, uidvalidity, uid, uid, 'acknowledged', '{postgres:orders}', 4000,
            'orders@shop.example', 'Orders ' || uid, uid || '@shop.example', now(), now(), 20
        FROM mailferry.readers, generate_series(1, %s) uid
        """,
        len(bench.counts),
    )
    site.sql("VACUUM ANALYZE mailferry.emails")

    def found(text):
        report = json.loads(text)
        return [report["readers"]["orders"]["acknowledged"], report["readers"]["orders"]["records"], *report["queues"]]

    queues = site.json("status")["queues"]
    return both(site, ["status", site.postgres_url, site.amqp_url, *queues], ["status", "--json"], found)


async def start_up(bench):
    """With nothing new in any reader's folder."""
    site = bench.site()
    mailbox, folders = site.mailbox, {f"shop{number}": raw for number, raw in enumerate(bench.mail())}
    for folder, raw in folders.items():
        mailbox.create(folder)
        mailbox.deliver(raw, folder)
    site.configure(readers={folder: reader(folder=folder) for folder in folders})
    site.drain()

    async def bare(stopwatch):
        servers = [site.postgres_url, site.amqp_url, mailbox.port, mailbox.username, mailbox.password]
        return printed(stopwatch, site, *SCRIPT, "run", *servers, *folders).splitlines()

    async def ours(stopwatch):
        site.sql("UPDATE mailferry.readers SET polled_at = NULL")
        printed(stopwatch, site, *COMMAND, "run", "--until-idle")
        polled = site.sql("SELECT name, position FROM mailferry.readers WHERE polled_at IS NOT NULL")
        return [f"{row['name']} {row['position']}" for row in polled]

    return bare, ours


CASES = [
    Case("help", "typer", {"small": Size("", [])}, show_help),
    Case(
        "parse", "typer, csv, json", {"small": Size("20 rows", [20]), "large": Size("100,000 rows", [100_000])}, parse
    ),
    Case("status", "typer, asyncpg, aio-pika", so_many("emails", small=20, large=200_000), status),
    Case("start-up", "typer, asyncpg, FastStream, aioimaplib", so_many("readers", small=2, large=40), start_up),
]
