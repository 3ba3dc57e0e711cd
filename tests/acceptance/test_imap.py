"""IMAP's promises through running workers, on Dovecot. Each reader of a run has a folder, and a point to prove."""

from tests.services import wait_until
from tests.services.oauth import CLIENT_SECRET, token_server
from tests.services.scripted_imap import ScriptedImap
from tests.services.site import broken_order, imap_server, order, reader

SEEN = {"\\Seen"}


def into(table, **options):
    return reader(writers=[{"type": "postgres", "table": table}], poll_interval="1h", **options)


def test_running_workers_keep_each_readers_promise(site, mailbox):
    for folder in ("Shared", "Trash", "Old", "New", "Closed", "Risky"):
        mailbox.create(folder)
    mailbox.deliver_many([order(1, subject="Both"), order(2, subject="One")], "Shared")
    mailbox.deliver_many([order(1), order(2)], "Old")
    mailbox.deliver(order(3), "New")
    mailbox.deliver(order(1), "Closed")
    mailbox.deliver_many([broken_order(), order(10, subject="Mendable")], "Risky")
    site.sql("CREATE TABLE risky (id int CONSTRAINT small CHECK (id < 10), item text)")
    readers = {
        "orders": into("orders", on_success={"delete": True}),
        "mover": into("mover", folder="Shared", on_success={"move_to": "Shared/Done"}, create_folders=True),
        "sharer": into("sharer", folder="Shared", subject="Both", window_open=False),
        "wanderer": into("wanderer", folder="Old", on_success={"mark_read": False}),
        "closed": into("closed", folder="Closed", window_open=False),
        "risky": into("risky", folder="Risky", on_failure={"move_to": "Failed"}, create_folders=True),
    }
    with ScriptedImap(mailbox.port) as proxy:
        proxy.answer("^UID STORE", "TAG BAD Request is throttled. Suggested Backoff Time: 300 milliseconds", times=2)
        site.configure(server=imap_server(mailbox, port=proxy.port), readers=readers)
        site.start("run")

        # With an hour between polls, only IDLE can bring this in. Throttling then delays its deletion, no more.
        wait_until(lambda: len(proxy.sent("^IDLE")) >= 4, 60)
        mailbox.deliver(order(7))
        site.wait_for_ids([7])
        wait_until(lambda: mailbox.uids("Trash"))
        assert (mailbox.uids(), mailbox.flags("Trash")) == ([], {1: SEEN})
        assert "throttled" in site.log()
        assert site.sql("SELECT DISTINCT attempts FROM mailferry.emails WHERE reader <> 'risky'") == [{"attempts": 0}]

        # A closed window fetches nothing, and holds back the moves of a reader that shares its folder.
        site.wait_for_ids([1, 2], "mover")
        assert (site.ids("closed"), site.ids("sharer"), mailbox.uids("Shared")) == ([], [], [1, 2])
        for name in ("closed", "sharer"):
            site.cli("settings", "set", name, "window_open", "true")
        site.wait_for_ids([1], "closed")
        site.wait_for_ids([1], "sharer")
        wait_until(lambda: not mailbox.uids("Shared"))
        assert mailbox.flags("Shared/Done") == {1: SEEN, 2: SEEN}

        # Pointed at another folder, a reader starts afresh: UID 1 there is below its old position.
        site.wait_for_ids([1, 2], "wanderer")
        site.cli("settings", "set", "wanderer", "folder", "New")
        site.wait_for_ids([1, 2, 3], "wanderer")
        assert "so it starts afresh" in site.log()
        assert (mailbox.flags("Old"), mailbox.flags("New")) == ({1: set(), 2: set()}, {1: set()})

        # Failed mail is moved aside. Moving it back offers it again, and clears its dead letter.
        wait_until(lambda: len(site.sql("SELECT 1 FROM mailferry.emails WHERE moved")) == 2)
        assert (mailbox.uids("Risky"), mailbox.flags("Failed")) == ([], {1: set(), 2: set()})
        assert len(site.dead_letters()) == 2
        site.sql("ALTER TABLE risky DROP CONSTRAINT small")
        with mailbox.client("Failed") as client:
            client.move(client.search(["SUBJECT", "Mendable"]), "Risky")
        site.wait_for_ids([10], "risky")
        assert [letter["uid"] for letter in site.dead_letters()] == [1]
        site.stop()
        assert proxy.most_logged_in <= 8


def test_every_role_renews_its_token_and_revoked_consent_shows_in_status(site):
    with token_server() as tokens:
        tokens.life, mailbox = 4, tokens.mailbox()
        server = imap_server(mailbox, port=mailbox.tls_port, security="tls", ca_file=str(mailbox.ca_file))
        del server["password"]
        site.configure(server=server | tokens.options("microsoft secret"), poll_interval=1)
        site.start("run")
        for uid in (1, 2):
            mailbox.deliver(order(uid))
            wait_until(lambda uid=uid: mailbox.flags()[uid] == SEEN, 60)
            last = max(tokens.issued.values())
            wait_until(lambda uid=uid, last=last: uid == 2 or max(tokens.issued.values()) > last + tokens.life - 2)
        assert site.ids() == [1, 2]
        assert "refused" not in site.log()

        tokens.failure = 400, {"error": "invalid_grant", "error_description": "AADSTS65001: no consent."}
        wait_until(lambda: site.sql("SELECT 1 FROM mailferry.readers WHERE error IS NOT NULL"))
        assert site.status()["state"] == "consent_revoked"
        site.stop()
    assert not [secret for secret in (CLIENT_SECRET, *tokens.issued) if secret in site.log()]
