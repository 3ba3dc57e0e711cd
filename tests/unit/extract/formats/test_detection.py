import contextlib
import random

import pytest

from mailferry.contracts.rows import decode_rows
from mailferry.errors import BadEmail
from mailferry.extract.files import NotData
from tests.unit.extract.formats.samples import read, table, xlsx, zipped

NOISE = random.Random(1).randbytes(2000)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("logo.csv", b"\x89PNG\r\n\x1a\n" + NOISE),
        ("logo.svg", '<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg"><g id="1"/><g id="2"/></svg>'),
        ("terms.pdf", "%PDF-1.4\n1,2\n3,4\n"),
        ("smime.p7s", b"0\x82\x05\x01\x06\x09" + NOISE),
        ("signature.asc", "-----BEGIN PGP SIGNATURE-----\n\nabc\n"),
        ("ann.vcf", "BEGIN:VCARD\nN:Doe;Ann\nADR:1;Road\nEND:VCARD\n"),
        ("invite.ics", "BEGIN:VCALENDAR\nEND:VCALENDAR\n"),
        ("letter.docx", zipped({"[Content_Types].xml": "", "word/document.xml": ""})),
        ("letter.doc", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + "WordDocument".encode("utf-16-le")),
        ("blob", NOISE),
        ("ATT00001.txt", "\n"),
        ("ATT00001.txt", "Hi Bob,\n\nhere it is, as promised.\nThanks, and see you soon\n\nAnn\n"),
        ("ATT00002.htm", "<html><table><tr><td>Ann Doe<td><img><tr><td>Phone<td>123</table></html>"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_what_is_no_data_can_be_passed_over(name, content):
    with pytest.raises(NotData):
        read(content, name)


@pytest.mark.parametrize("content", [NOISE, b"", b"MIME-Version: 1.0\n"], ids=["noise", "empty", "web archive"])
def test_an_unreadable_file_named_as_data_is_never_passed_over(content):
    with pytest.raises(BadEmail) as caught:
        read(content, "orders.xls")
    assert not isinstance(caught.value, NotData)


SAME_TABLE = {
    "csv": b"sku;qty\na;1\n",
    "titled": b'Orders\n\n"sku",qty\r\n"a",1\r\n',
    "json": b'{"orders": [{"sku": "a", "qty": 1}]}',
    "xml": b'<r><o sku="a"><qty>1</qty></o></r>',
    "html": b"<table><tr><th>sku<th>qty<tr><td>a<td>1</table>",
    "xlsx": xlsx([["sku", "qty"], ["a", 1]]),
}


@pytest.mark.parametrize("name", ["orders.csv", "orders.xls", "orders.txt", "orders.pdf", ""])
@pytest.mark.parametrize("kind", SAME_TABLE)
def test_the_content_decides_the_format(kind, name):
    assert table(SAME_TABLE[kind], name) == [["sku", "qty"], ["a", "1"]]


@pytest.mark.parametrize("options", [{}, {"fields": {"sku": "text", "qty": "decimal"}, "bad_rows": "set_aside"}])
@pytest.mark.parametrize("kind", SAME_TABLE)
def test_a_damaged_file_gives_a_sound_table_or_a_bad_email(kind, options):
    chance = random.Random(kind)
    for _ in range(150):
        data = bytearray(SAME_TABLE[kind])
        at = chance.randrange(len(data))
        data[at : at + chance.randrange(3)] = bytes(chance.choices(b'\0\n\r\t",;<>{[\\ \xff1', k=chance.randrange(3)))
        with contextlib.suppress(BadEmail):
            found = read(bytes(data), **options).table
            assert [len(row) for row in decode_rows(found.rows)] == [len(found.columns)] * found.count
            assert b"\0" not in found.rows
