"""What every source promises. One installation reads them all and lives through one story, which the tests judge."""

import asyncio
import os
import signal
from types import SimpleNamespace

import pytest
import tomli_w

from mailferry.config.file import ConfigFile
from mailferry.sources.registry import Sources
from tests.integration.sources import feeds
from tests.services import Proxy, wait_until
from tests.services.rabbitmq import fresh_vhost
from tests.services.site import Site, broken_order, order, reader

SOURCES = ("imap", "pop3", "amqp", "folder", "mbox", "flat")
MAIL = {
    "Orders 1": order(1, 2, subject="Orders 1"),
    "Orders broken": broken_order(subject="Orders broken"),
    "Orders of a stranger": order(99, subject="Orders of a stranger", sender="someone@else.example"),
    "Orders without a file": order(subject="Orders without a file", attachments={"note.pdf": b"%PDF-"}),
    "Orders 2": order(3, subject="Orders 2", body="From here on\n.\n..and a long line: " + "x" * 5000),
}

pytestmark = pytest.mark.parametrize("name", SOURCES)


async def look(site):
    configuration, sources, seen = ConfigFile.read(site.folder / "mailferry.toml").configuration(), Sources(), {}
    for name in SOURCES:
        source, steps = sources.open(configuration, name), []
        await source.check(steps.append)
        previewed = {each.email.subject: each async for each in source.preview()}
        seen[name] = SimpleNamespace(steps=steps, previewed=previewed, listed=[each async for each in source.listing()])
    await sources.close()
    return seen


def configure(site, sources, destination):
    readers = {
        name: reader(
            server=name,
            writers=[{"type": "postgres", "table": name, "url": destination, "name": "table"}],
            on_success={"delete": "permanently"} if feed.deletes else None,
            **{"from": "*@shop.example"},
        )
        for name, feed in sources.items()
    }
    servers = {name: feed.server for name, feed in sources.items()}
    (site.folder / "mailferry.toml").write_text(tomli_w.dumps({"servers": servers, "readers": readers}))


@pytest.fixture(scope="module")
def story(shared_servers, dovecot, ledger_url, producers_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    sources = {
        "imap": feeds.Imap(dovecot.mailbox()),
        "pop3": feeds.Pop3(dovecot.mailbox()),
        "amqp": feeds.Queue(producers_url),
        "folder": feeds.Folder(folder / "inbox"),
        "mbox": feeds.Mbox(folder / "orders.mbox"),
        "flat": feeds.Flat(folder / "orders.txt"),
    }

    def observe():
        emails = site.sql("SELECT reader, subject, state, uidl FROM mailferry.emails")
        return {
            name: SimpleNamespace(
                contents=feed.contents(),
                ids=site.ids(name),
                states={each["subject"]: each["state"] for each in emails if each["reader"] == name},
                uidls={each["subject"]: each["uidl"] for each in emails if each["reader"] == name},
                rows=site.sql(f"SELECT * FROM {name}"),
            )
            for name, feed in sources.items()
        }

    def count(condition):
        return len(site.sql(f"SELECT 1 AS one FROM mailferry.emails WHERE {condition}"))

    story = SimpleNamespace(sources=sources)
    with fresh_vhost(*shared_servers.rabbitmq()) as amqp_url, Proxy.before(ledger_url) as destination:
        site = Site(folder, ledger_url, amqp_url)
        site.environment["MAILFERRY_LOG_LEVEL"] = "debug"
        try:
            configure(site, sources, destination.route(ledger_url))
            for feed in sources.values():
                feed.deliver(MAIL.values())
            story.delivered = observe()
            story.seen = asyncio.run(look(site))
            story.looked_at = observe()

            destination.refuse()
            run = site.start("run")
            wait_until(lambda: count("outages > 0") == 2 * len(SOURCES) and count("state = 'failed'") == len(SOURCES))
            story.in_outage = observe()
            os.killpg(run.pid, signal.SIGKILL)
            run.wait()
            site.sql("DELETE FROM mailferry.workers")  # this and the next only spare the wait for time to pass
            site.sql("UPDATE mailferry.emails SET retry_at = now() WHERE state = 'open' OR owed")

            destination.restore()
            story.log = site.log() + site.drain().stderr
            story.recovered = observe()

            for feed in sources.values():
                feed.deliver([order(4, subject="Orders 3")])
            site.drain()
            story.later = observe()
            yield story
        finally:
            site.stop()
            print(site.log())


def test_check_preview_and_listing_change_nothing(story, name):
    assert story.seen[name].steps
    assert story.looked_at[name].contents == story.delivered[name].contents


def test_preview_shows_what_would_be_taken_and_why_not(story, name):
    previewed = story.seen[name].previewed
    assert previewed.keys() == MAIL.keys()
    stranger = previewed["Orders of a stranger"]
    assert (stranger.rejected_by, stranger.content) == ("from", None)
    assert previewed["Orders 2"].content.splitlines() == MAIL["Orders 2"].splitlines()


def test_listing_names_all_mail_as_the_ledger_will(story, name):
    listed = story.seen[name].listed
    assert [(each.email.subject, each.content) for each in listed] == [(subject, None) for subject in MAIL]
    assert story.recovered[name].uidls.items() <= {each.email.subject: each.email.uidl for each in listed}.items()


def test_no_mail_is_let_go_before_it_is_safe(story, name):
    during = story.in_outage[name]
    assert during.ids == []
    assert during.states["Orders 1"] == during.states["Orders 2"] == "open"
    assert during.contents == (0 if name == "amqp" else story.delivered[name].contents)


def test_each_email_is_imported_once_through_an_outage_and_a_crash(story, name):
    assert story.recovered[name].ids == [1, 2, 3]


def test_a_bad_email_is_a_dead_letter_and_blocks_no_other(story, name):
    states = story.recovered[name].states
    assert (states["Orders broken"], states["Orders 2"]) == ("failed", "acknowledged")


def test_unwanted_mail_is_passed_over_without_failing(story, name):
    states = story.recovered[name].states
    assert states.get("Orders of a stranger", "skipped") == states["Orders without a file"] == "skipped"


def test_only_imported_mail_is_deleted(story, name):
    before, after = story.delivered[name].contents, story.recovered[name].contents
    assert after == (before[1:4] if story.sources[name].deletes else 0 if name == "amqp" else before)


def test_a_later_run_takes_only_new_mail(story, name):
    assert story.later[name].ids == [1, 2, 3, 4]


def test_records_name_their_email(story, name):
    later = story.later[name]
    for row in later.rows:
        assert row["EML.Uidl"] == later.uidls[row["EML.Subject"]]
        assert bool(row["EML.ReadState"]) == (name == "imap")


def test_the_debug_log_holds_no_password_and_no_mail(story, name):
    assert f'reader "{name}": imported' in story.log
    for private in (story.sources[name].server.get("password"), "Orders", "shop.example", "soap", "never closed"):
        assert not private or private not in story.log
