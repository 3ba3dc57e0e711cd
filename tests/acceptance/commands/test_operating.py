"""The commands that read and change the ledger."""

import json
import re
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from mailferry.store.reports import READER_REPORTS
from tests import services
from tests.integration.sources.feeds import Queue
from tests.services.site import broken_order, imap_server, order, reader

HOSTILE = "[link=https://x.example]a[/link] [/oops] :smile: \x1b]0;title\x07\u202e"
SHOWN = r"[link=https://x.example]a[/link] [/oops] :smile: "

wait_until = partial(services.wait_until, interval=0.25)  # each look is a whole command


def test_one_command_says_what_happened_to_an_email(site, mailferry):
    first = order(1, 2, headers={"Message-ID": "<first@shop.example>"})
    partly = order(attachments={"orders.csv": "id,item\r\n3,café\r\nmany,soap\r\n".encode("cp1252")}, subject="100% x")
    site.mailbox.deliver(first, arrived=datetime.now(UTC) - timedelta(days=5))
    site.mailbox.deliver_many([broken_order(subject=HOSTILE), partly, order(attachments={"a.pdf": b"%PDF"})])
    site.configure(fields={"id": "integer", "item": "text"}, bad_rows="set_aside", expect_every=0.001)
    assert (mailferry.reader()["state"], mailferry.reader()["position"]) == ("not_yet_read", None)
    site.drain(expect=1)

    status = mailferry.reader()
    assert status.items() >= {"position": 1, "acknowledged": 2, "failed": 1, "skipped": 1, "quiet": True}.items()
    assert status["held_by"] == {"email_id": 2, "uid": 2, "state": "failed", "dead_letter_id": 1}
    assert "holds the position: mailferry emails show 2" in mailferry("status").stdout

    def found(*search):
        return [email["uid"] for email in mailferry.json("emails", "list", *search)]

    assert found("--from", "SHOP.example") == [4, 3, 2, 1]
    assert found("--subject", "%") == [3]
    assert found("--state", "failed") == [2]
    assert found("--message-id", "first@shop.example") == found("--before", "2d") == [1]
    assert found("--since", (datetime.now(UTC) - timedelta(days=2)).date(), "--limit", 2) == [4, 3]

    email = mailferry.json("emails", "show", "<first@shop.example>")
    assert list(email["timeline"]) == ["arrived", "taken", "parsed", "written", "acknowledged"]
    assert [(file["attachment"], file["records"]) for file in email["files"]] == [("orders.csv", 2)]
    assert [(each["writer"], bool(each["at"])) for each in email["receipts"]] == [("postgres:orders", True)]
    assert re.fullmatch("[0-9a-f]{32}", email["trace_id"])
    assert "mailferry emails set-aside 3" in mailferry("emails", "show", 3).stdout
    assert [row["cells"] for row in mailferry.json("emails", "set-aside")] == [["many", "soap"]]
    assert "mailferry preview" in mailferry("emails", "show", 99, expect=1).stderr

    mailferry("emails", "export", 1)
    assert Path("email-1.eml").read_bytes() == first
    assert "exists" in mailferry("emails", "export", 3, "-o", "email-1.eml", expect=1).stderr

    for command in ("emails list", "emails show 2", "dead-letters list", "dead-letters show 1", "preview orders"):
        output = mailferry(*command.split()).output
        assert SHOWN in output, command
        assert not set(output) & set("\x1b\x07\u202e"), command
    assert mailferry.json("sql", "SELECT id, item FROM orders ORDER BY id", "-n", 1) == [{"id": 1, "item": "soap"}]
    assert r"[b]\x1b" in mailferry("sql", r"SELECT E'[b]\x1b' AS x").stdout
    assert "does not exist" in mailferry("sql", "SELECT nothing FROM orders", expect=1).stderr

    # A failed email is finished by its dead letter, and one without an original cannot be read again.
    assert "dead-letters replay 1" in mailferry("emails", "replay", 1, 2, expect=1).stderr
    assert "no original" in mailferry("emails", "replay", 4, expect=1).stderr
    assert mailferry.reader()["open"] == 0

    asked = mailferry("position", "reset", "orders", "--to", "zero", input="n\n", expect=1)
    assert "2 emails would be imported again, and 1 for the first time" in asked.stdout
    assert mailferry.reader()["position"] == 1

    site.configure(readers={"other": reader()})
    assert mailferry.json("status")["deleted_readers"] == ["orders"]
    assert "still in" in mailferry("forget", "other", "--yes", expect=2).stderr
    assert "1 email of this reader failed" in mailferry("forget", "orders", input="y\n").stderr
    for table in ("readers", "emails", "originals", "receipts", "dead_letters", "set_aside_rows"):
        assert site.sql(f"SELECT FROM mailferry.{table}") == []
    assert site.ids() == [1, 2, 3]


def test_running_workers_follow_settings_replays_and_resets(site, mailferry):
    mailbox = site.mailbox
    mailbox.create("Done")
    mailbox.deliver(order(1), arrived=datetime.now(UTC) - timedelta(days=9))
    mailbox.deliver_many([broken_order(), order(2)])
    site.configure(subject="Orders")
    site.start("run")
    wait_until(lambda: {"acknowledged": 2, "state": "failed"}.items() <= mailferry.reader().items(), 60)

    assert mailferry("dead-letters", "replay", "--reason", "bad_csv").stderr == ""
    wait_until(lambda: [letter["id"] for letter in mailferry.json("dead-letters", "list")] == [2])
    mailferry("dead-letters", "discard", "--all", expect=1)
    mailferry("dead-letters", "discard", 2)
    wait_until(lambda: mailferry.reader()["position"] == 3)
    mailbox.expunge(2)

    before = mailferry.json("emails", "show", 1)
    Path("mailferry.toml").touch()
    assert "changed since the workers started" in mailferry("emails", "replay", 1).stderr
    site.wait_for_ids([1, 1, 2])
    after = mailferry.json("emails", "show", 1)
    assert after["import_id"] != before["import_id"]
    assert after["trace_id"] not in (before["trace_id"], None)

    mailferry("position", "reset", "orders", "--to", (datetime.now(UTC) - timedelta(days=2)).date(), "--yes")
    site.wait_for_ids([1, 1, 2, 2])

    mailbox.deliver(order(3, subject="2027"))
    mailferry("settings", "set", "orders", "subject", '["Orders", "2027"]')
    site.wait_for_ids([1, 1, 2, 2, 3])
    assert [each["outcome"] for each in mailferry.json("preview", "orders")["emails"]] == ["matched", "matched"]

    wait_until(lambda: mailferry.reader()["position"] == 4)
    mailferry("position", "reset", "orders", "--to", "zero", "--skip-imported", "--yes")
    mailbox.deliver(order(4))
    wait_until(lambda: mailferry.reader()["position"] == 5)
    assert site.ids() == [1, 1, 2, 2, 3, 4]

    site.sql("INSERT INTO mailferry.dead_letters (stage, code, reason, payload) VALUES ('writer', 'x', 'x', 'junk')")
    mailferry("dead-letters", "replay", "--all")
    (again,) = wait_until(lambda: mailferry.json("dead-letters", "list"))
    assert mailferry.json("dead-letters", "show", again["id"])["payload"] == "junk"
    assert again["code"] == "unknown_contract"

    mailferry("settings", "set", "orders", "on_success.move_to", "Done")
    mailbox.deliver(order(5))  # at once: the command has waited for the workers
    wait_until(lambda: mailferry.reader()["position"] == 6)
    assert len(mailbox.uids("Done")) == 1

    watch = site.start("status", "--watch")
    wait_until(lambda: "emails/s" in site.log(watch), 30)
    site.stop(watch)
    assert watch.returncode == 0


def test_retry_sends_open_emails_to_the_present_writers(site, mailferry):
    away = {"type": "postgres", "table": "gone", "url": site.postgres_url + "_absent"}
    site.mailbox.deliver(order(1))
    site.configure(writers=[away])
    site.start("run")
    wait_until(lambda: mailferry.reader()["state"] == "retrying", 60)
    assert re.search(r"Waiting to retry: .*does not exist", mailferry("status").stdout)
    site.stop()
    site.configure()
    assert "No worker is running" in mailferry("emails", "retry", "orders").stderr
    site.drain()
    assert site.ids() == [1]


def test_settings_are_validated_and_fall_back_to_the_file(site, mailferry):
    hook = {"type": "webhook", "url": "https://erp.example/in", "secret": "s"}
    site.configure(batch_size=7, on_success={"move_to": "Done"}, writers=[hook])
    file = Path("mailferry.toml").read_text()

    def in_force():
        return {each["key"]: (each["value"], each["origin"]) for each in mailferry.json("settings", "list", "--all")}

    refused = {"batch_size": "null", "poll_interval": "0", "pol_interval": "1", "server": "x", "folder": "done"}
    refused |= {"subject": r'"\u0000"', "from": "gr\udcfc\udcdf@shop.example"}
    for key, value in (refused | {"on_success.delete": "true", "writers.3.success_path": "ok"}).items():
        mailferry("settings", "set", "orders", key, value, expect=2)
    assert "stored" not in {origin for _, origin in in_force().values()}

    given = {"batch_size": "3", "subject": "2027", "since": "2027-01-01", "window_open": "false", "success_path": "ok"}
    for key, value in given.items():
        mailferry("settings", "set", "orders", key, value)
    assert [in_force()[key][0] for key in given] == [3, "2027", "2027-01-01", False, "ok"]
    assert mailferry.reader()["state"] == "paused"
    mailferry("settings", "unset", "orders", "batch_size")
    assert in_force()["batch_size"] == (7, "file")
    assert Path("mailferry.toml").read_text() == file

    # A later edit of the file can clash with a stored setting, which must still be listed and removed.
    mailferry("settings", "set", "orders", "on_success.move_to", "Elsewhere")
    site.configure(on_success={"delete": True})
    assert "mailferry settings list" in mailferry("status", expect=2).stderr
    assert '"Elsewhere"' in mailferry("settings", "list").stdout
    mailferry("settings", "unset", "orders", "--all")
    assert mailferry.reader()["state"] == "not_yet_read"


def test_status_needs_only_the_database_and_names_a_failing_poll(site, mailferry, monkeypatch):
    site.mailbox.deliver_many([order(1), order(2)])
    site.configure()
    monkeypatch.setenv("MAILFERRY_AMQP_URL", site.amqp_url + "_absent")
    mailferry("position", "reset", "orders", "--to", "now")
    assert re.search(r"orders +stopped +2, reset.*broker is unavailable", mailferry("status").stdout, re.DOTALL)
    assert mailferry.json("status")["queues"] is None

    site.configure(server=imap_server(site.mailbox, password="wrong"))
    site.start("worker", "poller")
    wait_until(lambda: mailferry.reader()["state"] == "login_refused", 60)

    monkeypatch.setenv("MAILFERRY_POSTGRES_URL", site.postgres_url + "_absent")
    assert "database is unavailable" in mailferry("status", expect=75).stderr


def test_a_reader_without_a_position_is_previewed_and_reset_to_zero(site, mailferry):
    (site.folder / "mail").mkdir()
    (site.folder / "mail/a.eml").write_bytes(order(1))
    site.configure(server={"protocol": "files", "path": "mail", "settle_time": 0})
    assert [record["id"] for record in mailferry.json("preview", "orders")["records"]] == ["1"]
    assert "only IMAP" in mailferry("position", "reset", "orders", "--to", "now", expect=2).stderr
    assert "and 1 for the first time" in mailferry("position", "reset", "orders", "--to", "zero", input="y\n").stdout
    assert (mailferry.reader()["position"], mailferry.reader()["position_cause"]) == (None, "reset")


def test_a_queue_is_previewed_but_not_reset(site, mailferry):
    queue = Queue(site.amqp_url)
    site.configure(server=queue.server)
    assert "The queue is empty" in mailferry("preview", "orders").stdout
    queue.deliver([order(1)], message_id="orders-of-the-north-2026-01-31")
    assert re.search(r"orders-…26-01-31 .* 1 record", mailferry("preview", "orders").stdout)
    assert "emails replay" in mailferry("position", "reset", "orders", "--to", "zero", "--yes", expect=2).stderr


def test_the_printed_migration_is_the_one_that_is_applied(site, mailferry):
    script = mailferry("migrate", "--sql").stdout
    assert script == mailferry("migrate", "--sql", "--all").stdout
    assert site.sql("SELECT FROM mailferry.migrations") == []
    site.sql(script)
    assert mailferry("migrate", "--sql").stdout == ""
    site.sql("DROP SCHEMA mailferry CASCADE")
    assert "001_ledger.sql" in mailferry("migrate").stdout
    assert "up to date" in mailferry("migrate").stdout


def test_psql_is_given_no_password_on_its_command_line(site, mailferry, monkeypatch):
    psql = site.folder / "psql"
    psql.write_text('#!/bin/sh\nprintf "%s\\n" "$*" "$PGPASSWORD" > seen\n')
    psql.chmod(0o700)
    monkeypatch.setenv("PATH", str(site.folder))
    mailferry("sql")
    arguments, password = Path("seen").read_text().splitlines()
    assert password
    assert arguments == site.postgres_url.replace(f":{password}@", "@")


def test_reader_reports_do_not_read_the_ledgers_history(site, mailferry):
    mailferry("migrate")
    site.sql(
        """
        INSERT INTO mailferry.readers (name) VALUES ('quiet'), ('busy');
        INSERT INTO mailferry.emails (
            reader, epoch, mailbox, uid, uidl, state, writers, size, sender, subject, message_id, arrived_at)
        SELECT CASE WHEN n < 15000 THEN 'quiet' ELSE 'busy' END, 1, '', n, n,
            CASE WHEN n > 29990 THEN 'open' ELSE 'acknowledged' END, '{}', 1, '', '', '', now()
        FROM generate_series(1, 30000) AS n;
        ANALYZE mailferry.emails
        """
    )
    (row,) = site.sql("EXPLAIN (ANALYZE, FORMAT JSON) " + READER_REPORTS.replace("$1", "'{quiet,busy}'"))
    counts = re.findall(r'"(?:Actual Rows|Rows Removed by Filter)": ([\d.]+)', json.dumps(row))
    assert max(map(float, counts)) < 100
