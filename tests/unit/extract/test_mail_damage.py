import base64
import binascii
import gzip
import random

import pytest

from mailferry.config.reading import Reading
from mailferry.errors import BadEmail
from mailferry.extract.emails import extract_any
from tests.unit.extract.mail_samples import (
    CSV,
    HEADER,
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

B64 = base64.b64encode(CSV)
UUENCODED = b"begin 644 orders.csv\n" + binascii.b2a_uu(CSV) + b"`\nend\n"
SOUND = mail(attachment())
SLOPPY = {
    "bare line feeds": SOUND.replace(b"\r\n", b"\n"),
    "bare carriage returns": SOUND.replace(b"\r\n", b"\r"),
    "mbox line": b"From orders@shop.example Mon May  2 16:07:05 2005\r\n" + SOUND,
    "byte order mark": b"\xef\xbb\xbf" + SOUND,
    "junk header line": SOUND.replace(b"Subject", b"this is no header\r\nSubject"),
    "no blank line before the first part": SOUND.replace(b'"outer"\r\n\r\n', b'"outer"\r\n'),
    "no blank line before the data": SOUND.replace(b"base64\r\n\r\n", b"base64\r\n"),
    "unquoted boundary": mail(attachment(), boundary=b"--=_a").replace(b'"--=_a"', b"--=_a"),
    "space after delimiters": SOUND.replace(b"--outer\r\n", b"--outer \r\n"),
    "closed by an ordinary delimiter": SOUND.replace(b"--outer--", b"--outer"),
    "closed after every part": SOUND.replace(b"is.\r\n", b"is.\r\n--outer--\r\n"),
    "inner multipart left open": mail(multipart(attachment(), boundary=b"outer2").replace(b"--outer2--", b"")),
    "space after base64": mail(attachment(encoding="BASE64 ")),
    "no padding": mail(attachment(encoded=B64.rstrip(b"="))),
    "chunks encoded separately": mail(attachment(encoded=base64.encodebytes(CSV[:7]) + base64.encodebytes(CSV[7:]))),
    "line broken by a relay": mail(attachment(encoded=B64[:9] + b"!\r\n " + B64[9:])),
    "footer after base64": HEADER + attachment() + b"\r\n-- \r\nScanned for viruses\r\n",
    "quoted-printable": mail(attachment(encoded=CSV.replace(b"A-", b"A= \r\n=2D"), encoding="quoted-printable")),
    "uuencode": mail(attachment(encoded=UUENCODED, encoding="x-uuencode")),
    "uuencode in the text": HEADER + b"\r\nHere it is.\n" + UUENCODED,
}
DAMAGED = {
    "empty": b"",
    "not an email": b"\x00\x01 nothing to see\n",
    "boundary not declared": SOUND.replace(b'; boundary="outer"', b""),
    "another boundary declared": SOUND.replace(b'"outer"', b'"other"'),
    "blank line among the headers": SOUND.replace(b"Subject", b"\r\nSubject"),
    "delimiter mangled": SOUND.replace(b"is.\r\n--outer", b"is.\r\n --outer"),
    "file hidden beside a sound one": mail(attachment(), multipart(attachment(), boundary=b"b").replace(b'"b"', b"c")),
    "letter lost from base64": mail(attachment(encoded=B64[:-3])),
    "letter replaced in base64": mail(attachment(encoded=B64[:30] + b"!" + B64[31:])),
    "text labelled base64": mail(attachment(encoded=CSV)),
    "single part cut short": HEADER + attachment(encoded=B64[:34]),
    "uuencode cut short": HEADER + b"\r\n" + UUENCODED.removesuffix(b"`\nend\n"),
    "forward cut short": mail(forward(attachment())[:-20]),
}


@pytest.mark.parametrize("raw", SLOPPY.values(), ids=SLOPPY)
def test_a_sloppy_email_gives_the_same_records_as_a_tidy_one(raw):
    assert rows_by_file(extract(raw, attachment="*.csv")) == [("orders.csv", ROWS)]


@pytest.mark.parametrize("raw", DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_email_is_neither_skipped_nor_imported(raw):
    with pytest.raises(BadEmail) as caught:
        extract(raw, attachment="*.csv")
    assert caught.value.code in ("damaged_email", "truncated_email")


@pytest.mark.parametrize("kind", ["auto", "attachments"])
@pytest.mark.parametrize("part", [attachment(), attachment(encoded=CSV, encoding="7bit")], ids=["base64", "7bit"])
def test_an_email_cut_anywhere_after_its_type_gives_nothing(part, kind):
    raw = mail(part)
    for length in range(raw.index(b"multipart/"), len(raw.rstrip())):
        with pytest.raises(BadEmail):
            extract(raw[:length], format=kind)


def test_parse_shows_what_is_left_of_a_cut_email_and_says_so():
    listing = extract_any("cut.eml", SOUND[:-14], Reading(format="attachments"))
    assert [record["Filename"] for record in records(listing)] == ["orders.csv"]
    assert "stops before its end" in listing.notes[0]


def test_text_that_quotes_mime_headers_is_no_damage():
    quoting = TEXT + b' It said:\r\nContent-Disposition: attachment; filename="a.csv"'
    assert extract(mail(quoting)).skipped == "it has no attachments."


def test_mutated_emails_raise_nothing_but_bad_email():
    chance = random.Random(1)
    archives = attachment("a.zip", zipped({"a.csv": CSV})), attachment("b.csv.gz", gzip.compress(CSV))
    original = mail(b"Content-Type: text/html; charset=utf-7\r\n\r\n<p>+2AA-\0</p>", forward(attachment()), *archives)
    outcomes = set()
    for _ in range(1000):
        raw = bytearray(original)
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(raw))
            raw[at : at + chance.choice([0, 1, 1, 30])] = chance.choice([b"", b"\n", b'"', b"\0", b"\xff", b"A", b"="])
        try:
            eml = extract(bytes(raw), **chance.choice([{}, {"format": "email"}, {"format": "attachments"}])).eml
        except BadEmail as error:
            outcomes.add(error.code)
        else:
            outcomes.add("read")
            assert b"\0" not in (eml.header + eml.body + eml.subject + eml.from_address + eml.to_addresses).encode()
    assert outcomes >= {"read", "damaged_email", "damaged_container", "truncated_email"}
