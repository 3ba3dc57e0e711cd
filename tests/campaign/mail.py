"""The campaign's feeds and their emails. Each email says, by its number, exactly which rows it must leave."""

import base64
import random
from dataclasses import dataclass

PROCESSED, FAILED = "Processed", "Failed"
COLUMNS = ("email", "line", "quantity")

Row = tuple[int, int, int]


@dataclass(frozen=True)
class Feed:
    """One account's INBOX. Each reader fills a table and a file of its own name."""

    name: str
    share: int
    readers: tuple[str, ...]
    on_success: dict
    file: str
    moves_failures: bool = True
    own_database: bool = False
    per_email: bool = False

    def __hash__(self) -> int:
        return hash(self.name)


FEEDS = (
    Feed("marked", 6, ("orders",), {"mark_read": True}, "csv"),
    Feed("moved", 3, ("stock", "audit"), {"move_to": PROCESSED}, "jsonl", own_database=True),
    Feed("deleted", 1, ("returns",), {"delete": "permanently"}, "jsonl", moves_failures=False, per_email=True),
)

_KINDS = {"good": 941, "large": 1, "unrelated": 28, "torn": 10, "refused": 10, "misshapen": 10}

_EMAIL = """\
From: orders@shop.example
To: intake@example.com
Subject: {subject} {number}
Message-ID: <{number}@shop.example>
MIME-Version: 1.0
Content-Type: multipart/mixed; boundary=part

--part
Content-Type: text/plain

See attached.
--part
Content-Type: text/csv
Content-Disposition: attachment; filename=orders.csv
Content-Transfer-Encoding: base64

{content}--part--
"""


@dataclass(frozen=True)
class Email:
    number: int
    feed: Feed
    kind: str
    lines: int

    @property
    def good(self) -> bool:
        return self.kind in ("good", "large")

    @property
    def bad(self) -> bool:
        return not self.good and self.kind != "unrelated"

    def rows(self) -> list[Row]:
        return [(self.number, line, (self.number * 31 + line) % 997) for line in range(self.lines)]

    def raw(self) -> bytes:
        """A bad email's flaw comes after sound rows, none of which may be stored."""
        table = [COLUMNS, *self.rows()]
        if self.kind == "misshapen":
            table = [(*row, "surplus") for row in table]
        flaw = {"torn": f'{self.number},99,"never closed\r\n', "refused": f"{self.number},99,-1\r\n"}.get(self.kind, "")
        content = "".join(",".join(map(str, row)) + "\r\n" for row in table) + flaw
        text = _EMAIL.format(
            subject="Newsletter" if self.kind == "unrelated" else "Orders",
            number=self.number,
            content=base64.encodebytes(content.encode()).decode(),
        )
        return text.replace("\n", "\r\n").encode()


def compose(chance: random.Random, count: int) -> list[Email]:
    emails = []
    for number in range(count):
        (feed,) = chance.choices(FEEDS, [feed.share for feed in FEEDS])
        (kind,) = chance.choices(list(_KINDS), list(_KINDS.values()))
        if kind == "large" and feed.file != "csv":
            kind = "good"
        # A large email's records are too big for a message, and travel through the ledger.
        emails.append(Email(number, feed, kind, 16_000 if kind == "large" else chance.randint(1, 5)))
    return emails
