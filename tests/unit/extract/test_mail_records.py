import base64
from hashlib import sha256

import pytest

from mailferry.config.reading import Reading
from mailferry.contracts.records import EmlFields
from mailferry.errors import BadEmail
from mailferry.extract.emails import extract_email
from tests.unit.extract.mail_samples import (
    CSV,
    HEADER,
    PNG,
    ROWS,
    TEXT,
    attachment,
    extract,
    forward,
    mail,
    multipart,
    records,
    rows_by_file,
    zipped,
)

HTML = b"Content-Type: text/html\r\n\r\n"


def test_the_eml_fields():
    eml = extract_email(HEADER + b"X-Long: a\r\n b\r\n" + TEXT, Reading(), uidl="6", read_state="orders:1:6").eml
    header = HEADER.decode().replace("\r", "") + "X-Long: a b\nContent-Type: text/plain"
    sender = '"Web Orders" <orders@shop.example>'
    assert eml == EmlFields("6", "orders:1:6", header, sender, "intake@example.com", "", "Orders", "Here it is.")


def test_the_email_record_has_plain_text_and_the_chosen_headers():
    extra = b"Date: Wed, 13 Sep 2017 13:05:45 +0200\r\nX-Shop: 1\r\nX-Shop: 2\r\n"
    raw = HEADER + extra + multipart(TEXT, HTML + b"<b>Here</b>", subtype=b"alternative")
    extraction = extract(raw, format="email", headers=["X-Shop", "X-None", "date"])
    assert extraction.eml.body == "<b>Here</b>"
    assert records(extraction) == [
        {
            "MessageID": "<1@shop>",
            "From": '"Web Orders" <orders@shop.example>',
            "To": "intake@example.com",
            "Cc": "",
            "Subject": "Orders",
            "Date": "2017-09-13T13:05:45+02:00",
            "Body": "Here it is.",
            "X-Shop": "1\n2",
            "X-None": None,
            "Header.date": "Wed, 13 Sep 2017 13:05:45 +0200",
        }
    ]


def test_an_attachment_record_holds_the_file_unopened():
    archive = zipped({"orders.csv": CSV})
    assert records(extract(mail(attachment("a.zip", archive, "application/zip")), format="attachments")) == [
        {
            "MessageID": "<1@shop>",
            "ContentType": "application/zip",
            "Charset": "",
            "Disposition": "attachment",
            "Filename": "a.zip",
            "Size": str(len(archive)),
            "Sha256": sha256(archive).hexdigest(),
            "AttachmentRaw": base64.b64encode(archive).decode(),
        }
    ]


def test_only_a_filter_lists_attachments_from_inside_containers():
    raw = mail(forward(attachment()), attachment("a.zip", zipped({"b.csv": CSV})))
    assert [table.attachment for table in extract(raw, format="attachments").tables] == ["a.zip"]
    filtered = extract(raw, format="attachments", attachment="*.csv")
    assert [table.attachment for table in filtered.tables] == ["orders.csv", "b.csv"]


def test_one_download_gives_every_kind_of_record():
    kinds, reading = frozenset({"email", "data", "attachments"}), Reading(attachment="*.csv")
    extraction = extract_email(mail(attachment(), attachment("logo.png", PNG)), reading, kinds=kinds, hash_files=True)
    assert [table.kind for table in extraction.tables] == ["email", "data", "attachments"]
    assert extraction.digests == [b"", sha256(CSV).digest(), sha256(CSV).digest()]
    assert extract_email(mail(), reading, kinds=kinds).skipped is None


BODIES = {
    "plain": b"\r\n" + CSV,
    "flowed": b"Content-Type: text/plain; format=flowed; delsp=yes\r\n\r\nsku,quan \r\ntity\r\nA-1,2\r\nB-2,30\r\n",
    "paragraphs": HTML
    + b"<style>p{}</style><div>sku,<b>quantity</b></div>\r\n<div>A&#45;1,2<br>\r\nB-2,30<!-- x --></div>",
    "preformatted": HTML + b"<pre>" + CSV + b"</pre>",
    "only labelled html": HTML + CSV,
    "table": HTML + b"<table><tr><th>sku</th> <th>quantity</th></tr>\n<tr><td><p>A-1</p></td><td><p>2</p></td></tr>"
    b"<tr><td> B-2 </td><td>30<br></td></tr></table>",
    "layout table": HTML + b"<table><tr><td>sku,quantity<br>A-1,2<br>B-2,30</td></tr></table>",
    "html before wrapped text": multipart(TEXT, HTML + CSV.replace(b"\r\n", b"<br>"), subtype=b"alternative"),
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_body_is_read_without_its_formatting(body):
    assert rows_by_file(extract(HEADER + body, read="body")) == [("", ROWS)]


def test_a_body_is_decoded_once():
    raw = HEADER + b"\r\n" + "name,city\r\nИван,Тверь\r\n".encode("koi8-r")
    assert records(extract(raw, read="body", encoding="koi8-r")) == [{"name": "Иван", "city": "Тверь"}]


def test_a_missing_body_fails_a_reader_of_bodies():
    with pytest.raises(BadEmail, match="no body"):
        extract(HEADER + attachment(), read="body")
