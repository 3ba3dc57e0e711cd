"""The walk of docs/first-feed.md, with the commands, the file and the fix taken from that page."""

import re
import shlex
from decimal import Decimal
from pathlib import Path

from tests.services import make_email

PAGE = (Path(__file__).parents[3] / "docs/first-feed.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_from_init_to_rows_through_a_renamed_column_and_its_replay(site, mailferry, monkeypatch):
    mailbox, (sample,), (fix,) = site.mailbox, blocks("csv"), blocks("toml")
    account = {"imap.example.com": mailbox.host, "intake@example.com": mailbox.username}
    private_tls = ["--port", mailbox.tls_port, "--ca-file", mailbox.ca_file]
    monkeypatch.setenv("MAIL_PASSWORD", mailbox.password)
    site.environment["MAIL_PASSWORD"] = mailbox.password

    def follow(block, run_exits=0):
        output = ""
        for line in re.findall(r"^mailferry (.*)", block, re.MULTILINE):
            words = [account.get(word, word) for word in shlex.split(line)]
            if words[0] == "run":
                site.cli(*words, expect=run_exits)
            else:
                output += mailferry(*words, *(private_tls if words[0] == "init" else ())).stdout
        return output

    write, look, run, discover, replay = blocks("sh")
    Path("orders.csv").write_text(sample)
    mailbox.deliver(make_email(attachments={"orders.csv": sample.encode()}))
    follow(write)
    assert re.search(r"verify the TLS certificate.*00417 +Hart & Sons", follow(look), re.DOTALL)
    assert re.search(r"00417 +Hart & Sons +153.20 +Orders", follow(run))

    renamed = sample.replace("Total", "Amount").replace("004", "005")
    mailbox.deliver(make_email(attachments={"orders.csv": renamed.encode()}))
    cause = follow(discover, run_exits=1)
    assert '"Total"' in cause
    assert '"Amount"' in cause
    assert mailbox.flags() == {1: {"\\Seen"}, 2: set()}

    file = Path("mailferry.toml")
    file.write_text(re.sub(r"(?m)^Total = .*", fix.splitlines()[1], file.read_text()))
    follow(replay)
    rows = site.sql('SELECT "OrderId", "Total" FROM orders ORDER BY 1')
    assert [row["OrderId"] for row in rows] == ["00417", "00418", "00517", "00518"]
    assert rows[2]["Total"] == Decimal("153.20")
    assert {"position": 2, "open": 0, "acknowledged": 2, "failed": 0}.items() <= mailferry.reader().items()
