"""A bad configuration names its file, key and fix, and never a secret."""

import pytest
from typer.testing import CliRunner

from mailferry.cli import app
from mailferry.config.file import ConfigFile
from mailferry.config.values import Secret
from mailferry.errors import ConfigError

SECRET = "hunter2"
SERVER = f'[servers.shop]\nprotocol = "imap"\nhost = "imap.example.com"\nusername = "in"\npassword = "{SECRET}"\n'
READER = SERVER + '[readers.orders]\nserver = "shop"\n'
WRITER = READER + "[[readers.orders.writers]]\n"
QUEUE = READER.replace('"imap"', '"amqp"\nqueue = "mail"')

FAULTS = [
    (READER + 'foldr = "x"', 'readers.orders.foldr: unknown key. Perhaps "folder" was meant'),
    (READER.replace("password", "pasword"), 'servers.shop.pasword: unknown key. Perhaps "password" was meant'),
    (READER.replace("readers", "reader"), 'reader: unknown key. Perhaps "readers" was meant'),
    (READER.replace('username = "in"', ""), "servers.shop.username: is required. Add it"),
    (READER.replace('protocol = "imap"', ""), "servers.shop.protocol: is required. Add it"),
    (READER.replace('"imap"', '"smtp"'), "servers.shop.protocol: should be one of 'imap'"),
    (READER.replace(f'"{SECRET}"', f'["{SECRET}"]'), "servers.shop.password: expected a quoted string"),
    (READER.replace(f'"{SECRET}"', SECRET), "(at line 5, column 12). Text goes in straight quotes"),
    (READER.replace('"in"', "4711"), "servers.shop.username: should be text. Put it in quotes"),
    (READER.replace('= "shop"', '= "shp"'), "readers.orders.server: there is no [servers.shp]. Servers: shop"),
    (READER + 'poll_interval = "often"', 'readers.orders.poll_interval: expected seconds, or a duration such as "90s"'),
    (READER + "limits = { parse_time = 0 }", "readers.orders.limits.parse_time: "),
    (READER + "batch_size = 0", "readers.orders.batch_size: should be greater than 0"),
    (READER + 'start = "today"', 'readers.orders.start: expected "now", "beginning" or a date'),
    (READER + 'on_success = { move_to = "A", delete = true }', "readers.orders.on_success: an email cannot be both"),
    (READER + 'on_success = { move_to = "inbox" }', "readers.orders: move_to brings mail back"),
    (READER.replace('"imap"', '"pop3"') + 'folder = "A"', "readers.orders.folder: needs IMAP"),
    (QUEUE + '[readers.more]\nserver = "shop"', "readers.more.server: orders reads the same queue"),
    (READER + '[readers.orders.writers]\ntype = "stdout"', "double brackets, as in [[readers.orders.writers]]"),
    (WRITER + 'type = "postgres"', "readers.orders.writers[0].table: is required. Add it"),
    (WRITER + f'type = "csv"\npath = "a"\nurl = "postgresql://u:{SECRET}@h"', "writers[0].url: unknown key. Remove"),
    (WRITER + 'type = "stdout"\npoll_interval = 5', "unknown key. Remove it, or move it straight under [readers.NAME]"),
    (READER + 'move_to = "A"', "move_to: unknown key. Remove it, or move it inside a reader's on_success"),
    (READER + 'sender = "a@shop.example"', 'sender: unknown key. Perhaps "from" was meant'),
    (READER.replace("[servers", "[server"), 'server: unknown key. Perhaps "servers" was meant'),
    (SERVER.replace(".shop", ""), "servers: each needs a name. Write its header as [servers.NAME]"),
    (SERVER.replace("[servers.shop]", "[[servers.shop]]"), "single brackets, as in [servers.shop]"),
    (READER + 'on_failure = "Failed"', "on_failure: should be a table. Write it as { key = value }"),
    (READER + 'on_success = { delete = "yes" }', 'delete: expected true, false or "permanently"'),
    (READER + 'from = "a@shop.example, *@depot.example"', "from: holds several patterns in one text. Give a list"),
    (READER + 'from = "A <a@shop.example>; B <b@shop.example>"', "orders.from: holds several patterns"),
    (READER + 'attachment = "*.csv;*.xlsx"', "attachment: holds several patterns"),
    (READER + "since = 0", "since: expected a date such as 2026-01-31"),
    (READER + 'preview_window = "99999999d"', "preview_window: expected a hundred years"),
    (READER + "max_open_bytes = inf", "max_open_bytes: expected bytes"),
    (WRITER + 'type = "csv"\npath = "~orders/a.csv"', "path: ~orders names no home folder"),
    (READER.encode("utf-16"), "is not in UTF-8. Save it again"),
    (None, "does not exist. Write one with `mailferry init`"),
]


@pytest.mark.parametrize(("content", "expected"), FAULTS, ids=[expected[:40] for _, expected in FAULTS])
def test_a_fault_is_explained(tmp_path, content, expected):
    path = tmp_path / "feeds.toml"
    if content:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    result = CliRunner().invoke(app, ["check", "-c", str(path)], catch_exceptions=False)
    assert result.exit_code == 2
    assert result.stderr.startswith(f"mailferry: {path}")
    assert expected in result.stderr
    assert SECRET not in result.output


def load(tmp_path, text, settings=None):
    (path := tmp_path / "mailferry.toml").write_bytes(text.encode())
    return ConfigFile.read(path).configuration(settings).readers["orders"]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert load(tmp_path, "\ufeff" + READER.replace("\n", "\r\n")) == load(tmp_path, READER)


def test_a_comma_within_one_pattern_is_no_list(tmp_path):
    reader = load(tmp_path, READER + """from = '"a@b.example, Ann" <a@b.example>'\nattachment = 'Orders, *.csv'""")
    assert (len(reader.sender), reader.attachment) == (1, ("Orders, *.csv",))


def test_a_secret_saved_on_windows_is_read_or_explained(tmp_path):
    secret = Secret(file=tmp_path / "password")
    secret.file.write_bytes("\ufeffgrüß\r\n".encode())
    assert secret.reveal() == "grüß"
    for content, fault in (("grüß".encode("utf-16"), "not in UTF-8"), (b"\n", "is empty")):
        secret.file.write_bytes(content)
        with pytest.raises(ConfigError, match=fault):
            secret.reveal()


def test_a_stored_null_lifts_no_limit(tmp_path):
    reader = load(tmp_path, READER + "since_days = 3", {"orders": {"since_days": None, "batch_size": None}})
    assert (reader.since_days, reader.batch_size) == (3, 500)


def test_a_stored_table_replaces_the_files_and_its_own_keys_go_on_top(tmp_path):
    stored = {"orders": {"on_success.delete": True, "on_success": {"mark_read": False}}, "deleted": {"x": 1}}
    action = load(tmp_path, READER + 'on_success = { move_to = "Done" }', stored).on_success
    assert (action.mark_read, action.move_to, action.delete) == (False, None, True)
    assert stored["orders"]["on_success"] == {"mark_read": False}


def test_success_path_reaches_only_the_writers_that_have_one(tmp_path):
    text = WRITER + 'type = "stdout"\n[[readers.orders.writers]]\ntype = "amqp"\nqueue = "out"'
    assert load(tmp_path, text, {"orders": {"success_path": "result.ok"}}).writers[1].success_path == "result.ok"
