"""The demo's configuration and emails, and what must become of each."""

import io
import zipfile
from dataclasses import dataclass
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid
from mimetypes import guess_type
from typing import Literal

USERNAME = "intake@example.com"
HEADINGS = ("order", "item", "quantity", "price")

CONFIGURATION = """\
[servers.demo]
protocol = "imap"
host = "{host}"
port = {port}
security = "none"  # on loopback only; the default is verified TLS
username = "{username}"
password = "{password}"

[readers.orders]
server = "demo"
subject = "Orders*"
start = "beginning"
poll_interval = 1
fields = {{ order = "text", item = "text", quantity = "integer", price = "decimal" }}
on_success = {{ mark_read = true, move_to = "Processed" }}

[[readers.orders.writers]]
type = "postgres"
table = "orders"
"""

Row = tuple[str, ...]


@dataclass(frozen=True)
class Sample:
    sender: str
    subject: str
    file: str
    rows: tuple[Row, ...]
    fate: Literal["imported", "ignored", "failed"] = "imported"

    def as_bytes(self) -> bytes:
        email = EmailMessage(policy=SMTP)
        email["From"], email["To"], email["Subject"] = self.sender, USERNAME, self.subject
        email["Date"], email["Message-ID"] = formatdate(usegmt=True), make_msgid(domain="example.com")
        email.set_content("Good morning. Please see attached.")
        if self.file:
            maintype, subtype = (guess_type(self.file)[0] or "application/octet-stream").split("/")
            email.add_attachment(self._attachment(), maintype=maintype, subtype=subtype, filename=self.file)
        return email.as_bytes()

    def _attachment(self) -> bytes:
        content = io.BytesIO()
        if self.file.endswith(".xlsx"):
            from openpyxl import Workbook

            book = Workbook()
            for row in (HEADINGS, *self.rows):
                book.worksheets[0].append(row)
            book.save(content)
        elif self.file.endswith(".zip"):
            with zipfile.ZipFile(content, "w") as archive:
                archive.writestr("orders.csv", self._delimited(";"))
        else:
            content.write(self._delimited(","))
        return content.getvalue()

    def _delimited(self, delimiter: str) -> bytes:
        return "".join(delimiter.join(row) + "\r\n" for row in (HEADINGS, *self.rows)).encode()


SAMPLES = (
    Sample(
        "sales@deli.example",
        "Orders, Monday",
        "monday.csv",
        (("00417", "Olive oil", "12", "7.95"), ("00418", "Sea salt", "40", "1.25")),
    ),
    Sample("news@deli.example", "Our spring menu", "", (), "ignored"),
    Sample(
        "buyer@hotel.example",
        "Orders, week 12",
        "week-12.xlsx",
        (("00419", "Crème fraîche", "6", "2.45"), ("00420", "Sourdough", "25", "3.15")),
    ),
    Sample(
        "sales@deli.example",
        "Orders, Tuesday",
        "tuesday.csv",
        (("00421", "Basil", "8", "0.95"), ("00422", "Eggs", "a dozen", "3.65")),
        "failed",
    ),
    Sample(
        "export@cafe.example",
        "Orders export",
        "export.zip",
        (("00423", "Coffee beans", "10", "18.75"), ("00424", "Oat milk", "48", "1.85")),
    ),
)
