"""`mailferry email`, called in this process to spare a start-up for each case."""

import json

import pytest
from typer.testing import CliRunner

from mailferry.cli import app
from tests.services.site import Site, imap_server, order, reader

SEEN = {"\\Seen"}


@pytest.fixture
def site(tmp_path, postgres_url, mailbox):
    mailbox.create("Trash")
    mailbox.create("Other")
    mailbox.deliver_many(
        [order(1), order(2, subject="Lunch \x1b[2J"), order(3, sender='"orders@shop.example" <x@evil.test>')]
    )
    site = Site(tmp_path, postgres_url, "amqp://unused", mailbox)
    site.configure(readers={"orders": reader(subject="Nothing"), "other": reader(folder="Other")})
    return site


@pytest.fixture
def email(site):
    def run(*arguments, expect=0):
        result = CliRunner().invoke(
            app, ["email", *arguments, "-c", str(site.folder / "mailferry.toml")], env=site.environment
        )
        assert result.exit_code == expect, (result.output, result.exception)
        return result

    return run


def test_emails_are_chosen_by_token_uidl_or_filters_and_the_ledger_is_untouched(email, site, mailbox):
    token = f"orders:{mailbox.uidvalidity()}:1"
    assert "1 email marked read." in email("mark-read", token).stdout
    assert mailbox.flags() == {1: SEEN, 2: set(), 3: set()}

    moved = email("move", "--reader", "orders", "--uidl", "2", "--uidl", "9", "--to", "other")
    assert "Not in the mailbox: 9." in moved.stderr
    assert "\x1b[2J" not in moved.stdout
    assert mailbox.flags("Other") == {1: set()}

    chosen = "delete", "--reader", "orders", "--from", "*@shop.example", "--subject", "orders"
    assert [each["uidl"] for each in json.loads(email(*chosen, "--dry-run", "--json").stdout)["emails"]] == ["1"]
    assert mailbox.uids() == [1, 3]
    email(*chosen)
    assert "0 emails deleted." in email("delete", token).stdout
    assert (mailbox.uids(), mailbox.uids("Trash")) == ([3], [1])
    email("delete", "--reader", "orders", "--uidl", "3", "--permanently")
    assert (mailbox.uids(), mailbox.uids("Trash")) == ([], [1])
    assert site.sql("SELECT 1 FROM mailferry.readers WHERE position IS NOT NULL") == []


def test_a_token_from_elsewhere_or_a_slip_changes_nothing(email, site, mailbox):
    numbering = mailbox.uidvalidity()
    good = f"orders:{numbering}:1"
    email("mark-read", good, "--dry-run")
    site.sql(  # as if the reader had read another server, whose folder had the same UIDVALIDITY
        """
        INSERT INTO mailferry.emails (reader, epoch, mailbox, uidvalidity, uid, uidl, state, writers, size, sender,
            subject, message_id, arrived_at)
        VALUES ('orders', 1, 'imap://a@old.example/inbox', %s, 2, '2', 'acknowledged', '{}', 0, '', '', '', now())
        """,
        numbering,
    )
    for arguments, status, said in [
        ([good, f"orders:{numbering + 1}:3"], 1, "another numbering"),
        ([good, f"other:{numbering}:3"], 1, "/other"),
        ([good, "--reader", "other"], 1, "/inbox"),
        ([f"orders:{numbering}:2"], 1, "old.example"),
        ([f"gone:{numbering}:1"], 2, 'no reader "gone"'),
        (["1"], 2, "--uidl"),
        (["--uidl", "1"], 2, "--reader"),
        (["--reader", "orders"], 2, "no email is chosen"),
        (["--reader", "orders", "--from", ""], 2, "every email"),
        (["--reader", "orders", "--uidl", "1:*"], 2, "not a UID"),
    ]:
        assert said in email("delete", *arguments, expect=status).stderr
    assert "does not exist" in email("move", good, "--to", "Nowhere", "--dry-run", expect=2).stderr
    assert mailbox.flags() == {1: set(), 2: set(), 3: set()}


def test_on_pop3_emails_can_only_be_deleted(email, site, mailbox):
    site.configure(server=imap_server(mailbox, protocol="pop3", port=mailbox.pop3_port))
    assert "only be deleted" in email("mark-read", "--subject", "*", expect=2).stderr
    (lunch,) = json.loads(email("delete", "--subject", "Lunch*", "--dry-run", "--json").stdout)["emails"]
    email("delete", "--uidl", lunch["uidl"])
    assert mailbox.uids() == [1, 3]
