"""Actions: moving imported emails, and replaying dead letters."""

import subprocess
from functools import partial

import psycopg

from mailferry.config.file import ConfigFile
from mailferry.sources.registry import Sources
from mailferry.store.database import quote
from tests.benchmarks.rig import STAGING, start_run
from tests.benchmarks.width.cases import Case, so_many
from tests.benchmarks.width.commands import SCRIPT
from tests.benchmarks.workloads import COLUMNS
from tests.services import wait_until


async def move(bench):
    """From connecting until the emails are marked read and moved."""
    site = bench.site()
    mailbox = site.mailbox
    mailbox.create("Done")
    mailbox.deliver_many(bench.mail(), STAGING)
    site.configure(on_success={"move_to": "Done"})
    configuration = ConfigFile.read(site.folder / "mailferry.toml").configuration()
    uidvalidity = mailbox.uidvalidity()

    async def bare(uids):
        with mailbox.client("INBOX") as client:
            client.add_flags(uids, [r"\Seen"], silent=True)
            client.move(uids, "Done")

    async def ours(uids):
        sources, action = Sources(), configuration.readers["orders"].on_success
        await sources.open(configuration, "orders").apply(action, uidvalidity, list(map(str, uids)))
        await sources.close()

    async def side(job, stopwatch):
        with mailbox.client(STAGING, readonly=True) as client:
            client.copy("1:*", "INBOX")
        uids = mailbox.uids()
        with stopwatch:
            await job(uids)
        assert not mailbox.uids()
        moved = mailbox.flags("Done")
        mailbox.expunge(list(moved), "Done")
        return [sorted(flags) for flags in moved.values()]

    return partial(side, bare), partial(side, ours)


async def replay(bench):
    """From the start of `dead-letters replay --all`, with workers up, until the last email is settled."""
    site, mail = bench.site(), bench.mail()
    site.sql(f"CREATE TABLE orders ({', '.join(f'{quote(name)} text' for name in COLUMNS)})")
    site.configure(on_success={"mark_read": False})
    start_run(site)
    watcher = bench.enter_context(psycopg.connect(site.postgres_url, autocommit=True))

    def unsettled():
        return watcher.execute(
            "SELECT count(*) FILTER (WHERE state = 'failed'), count(*) FROM mailferry.emails "
            "WHERE state IN ('waiting', 'open', 'failed')"
        ).fetchone()

    def taken():
        rows = [row["orders"] for row in site.sql("SELECT orders::text FROM orders")]
        site.sql("TRUNCATE orders")
        return rows

    async def bare(stopwatch):
        """Goes first in each round, so it makes the dead letters for both sides."""
        site.sql('ALTER TABLE orders RENAME "City" TO "Town"')
        site.mailbox.deliver_many(mail)
        wait_until(lambda: unsettled() == (len(mail), len(mail)), 120)
        site.sql(
            """
            ALTER TABLE orders RENAME "Town" TO "City";
            DROP TABLE IF EXISTS failed;
            CREATE TABLE failed AS
                SELECT content, false AS replayed FROM mailferry.originals JOIN mailferry.dead_letters USING (email_id)
            """
        )
        with stopwatch:
            subprocess.run([*SCRIPT, "replay", site.postgres_url], check=True)
        return taken()

    async def ours(stopwatch):
        with stopwatch:
            site.cli("dead-letters", "replay", "--all")
            wait_until(lambda: unsettled() == (0, 0), 120, interval=0.02)
        return taken()

    return bare, ours


CASES = [
    Case("move", "IMAPClient", so_many("emails", small=20, large=3_000), move),
    Case("replay", "typer, asyncpg, email, csv", so_many("emails", small=20, large=3_000), replay),
]
