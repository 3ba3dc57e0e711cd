"""init, check, folders and preview."""

import subprocess
import sys
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mailferry.cli import app
from tests.services import make_email
from tests.services.site import COMMAND, Site, broken_order, imap_server, order, reader

ACCOUNT = ("--host", "imap.example.com", "--username", "intake")


def written():
    return tomllib.loads(Path("mailferry.toml").read_text())


def test_help_loads_none_of_the_heavy_libraries():
    loaded = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mailferry", "--help"], capture_output=True, text=True, check=True
    ).stderr
    modules = {line.rpartition("|")[2].strip() for line in loaded.splitlines()}
    assert "typer" in modules
    assert not modules & {"pydantic", "asyncio", "asyncpg", "faststream", "opentelemetry", "lxml", "rich"}


def test_the_shell_completes_reader_names(offline):
    offline("init", *ACCOUNT, "--reader", "invoices")
    asking = {"_MAILFERRY_COMPLETE": "complete_bash", "COMP_WORDS": "mailferry preview in", "COMP_CWORD": "2"}
    assert CliRunner().invoke(app, env=asking, prog_name="mailferry").stdout.split() == ["invoices"]


def test_init_asks_questions_and_learns_from_a_sample_email(offline):
    data = b'Zip,Qty,Price,Day,Paid,"a ""b"" = c"\n01067,2,1.50,2026-03-11,true,x\n10115,3,20,2026-03-12,false,\n'
    Path("saved.eml").write_bytes(make_email(sender="Shop <a@shop.example>", attachments={"o.CSV": data}))
    offline("init", input="imap.example.com\nintake\nweekly orders\n\nabsent.eml\n'saved.eml'\n\nOrders*\n\n\n\n")
    feed = written()["readers"]["weekly orders"]
    assert (feed["from"], feed["subject"], feed["attachment"]) == ("a@shop.example", "Orders*", "*.csv")
    assert feed["writers"] == [{"type": "postgres", "table": "weekly_orders"}]
    assert feed["fields"] == {
        "Zip": "text", "Qty": "text", "Price": "decimal", "Day": "date", "Paid": "boolean", 'a "b" = c': "text",
    }  # fmt: skip
    assert len(offline("parse", "saved.eml", "--reader", "weekly orders").stdout.splitlines()) == 2


def test_init_declares_no_type_that_its_own_sample_would_fail(offline):
    Path("sample.csv").write_text("id,day\n1,2026-02-30\n")
    offline("init", *ACCOUNT, "--sample", "sample.csv", "--protocol", "pop3", "--output", "out.jsonl")
    assert written()["readers"]["orders"]["fields"] == {"id": "text", "day": "text"}


def test_init_neither_overwrites_nor_writes_what_would_not_load(offline):
    assert "readers.orders.start" in offline("init", *ACCOUNT, "--start", "yesterday", expect=2).stderr
    assert not Path("mailferry.toml").exists()
    Path("mailferry.toml").write_text("# mine")
    assert "--force" in offline("init", *ACCOUNT, expect=2).stderr
    assert Path("mailferry.toml").read_text() == "# mine"


def test_check_passes_every_step_and_creates_nothing(site, mailferry):
    site.configure(writers=[{"type": "postgres", "table": "orders"}, {"type": "csv", "path": "out/orders.csv"}])
    steps = mailferry.json("check")["steps"]
    assert {step["outcome"] for step in steps} == {"passed"}
    assert {step["subject"] for step in steps} >= {"reader orders", "database", "broker", "writers of orders"}
    assert site.sql("SELECT FROM pg_namespace WHERE nspname = 'mailferry'") == []
    assert site.sql("SELECT FROM pg_tables WHERE schemaname = 'public'") == []
    assert [path.name for path in site.folder.iterdir()] == ["mailferry.toml"]


def test_check_reports_each_fault_and_tries_a_wrong_password_once(site, mailferry, monkeypatch):
    wrong = imap_server(site.mailbox, password="not-the-secret")
    site.configure(server=wrong, readers={"orders": reader(), "bare": reader(writers=[])})
    monkeypatch.setenv("MAILFERRY_POSTGRES_URL", site.postgres_url + "_absent")
    monkeypatch.setenv("MAILFERRY_AMQP_URL", site.amqp_url + "_absent")
    report = mailferry.json("check", expect=2)
    assert {step["subject"]: step["code"] for step in report["steps"] if step["outcome"] != "passed"} == {
        "reader orders": "login_refused",
        "reader bare": None,
        "database": "outage",
        "broker": "outage",
        "writers of orders": None,
        "writers of bare": "misconfigured",
    }
    assert "not-the-secret" not in str(report)


@pytest.fixture
def bare_site(offline, tmp_path, mailbox):
    """A mail account, and neither database nor broker."""
    return Site(tmp_path, mailbox=mailbox)


def test_check_and_folders_start_no_private_service(bare_site, offline):
    for folder in ("Done", "Done/2026", "Bücher"):
        bare_site.mailbox.create(folder)
    bare_site.configure(on_success={"move_to": "done/2026"}, on_failure={"move_to": "Failed"})
    assert 'folder "Failed" does not exist' in offline("check", expect=2).stdout
    uses = {folder["name"]: folder["used_by"] for folder in offline.json("folders")}
    assert uses.items() >= {"INBOX": ["orders"], "Bücher": [], "Done/2026": ["orders (on_success)"]}.items()
    assert "  Done/2026" in offline("folders").stdout
    assert not Path(".mailferry").exists()


def test_a_busy_folder_does_not_crowd_a_failure_out_of_the_preview(bare_site, offline):
    bare_site.mailbox.deliver_many([broken_order(), *[order(1, subject="Lunch")] * 120])
    bare_site.configure(subject="Orders")
    shown = offline("preview", "orders").stdout
    assert (shown.count("would fail"), shown.count("rejected by subject")) == (1, 99)
    assert "0 of 121 emails" in shown


def test_preview_explains_every_recent_email_and_changes_nothing(bare_site, offline):
    mailbox = bare_site.mailbox
    mailbox.deliver(order(9), arrived=datetime.now(UTC) - timedelta(days=10))
    mailbox.deliver_many(
        [
            order(1, 2),
            order(3, sender="x@other.example"),
            order(4, subject="Lunch"),
            order(attachments={"menu.pdf": b"%PDF-1.4"}),
            broken_order(),
        ]
    )
    bare_site.configure(
        **{"from": "*@shop.example"}, subject="Orders", start="now", fields={"id": "integer", "item": "text"}
    )
    found = offline.json("preview", "orders")
    assert [(each["outcome"], each["rejected_by"]) for each in found["emails"]] == [
        ("matched", None), ("rejected", "from"), ("rejected", "subject"), ("rejected", "attachment"), ("failed", None),
    ]  # fmt: skip
    assert found["fields"] == {"id": "integer", "item": "text"}
    assert found["read_state"] == f"orders:{mailbox.uidvalidity()}:6"
    assert [(record["id"], record["EML.Uidl"]) for record in found["records"]] == [("1", "2"), ("2", "2")]
    wider = offline.json("preview", "orders", "--window", "2w", "--limit", 2)
    assert [record["id"] for record in wider["records"]] == ["9", "1"]
    assert "a quote is never closed" in offline("preview", "orders").stdout
    assert not any(mailbox.flags().values())
    assert not Path(".mailferry").exists()


def test_a_full_disk_is_reported(tmp_path):
    (sample := tmp_path / "gr\udcfc\udcdf.csv").write_text("id,item\n1,soap\n")  # named in Latin-1
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*COMMAND, "parse", sample], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode
    assert result.stderr.startswith("mailferry: No space left on device.")
    assert "Traceback" not in result.stderr
