import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailferry.extract.header_text import file_name
from mailferry.extract.headers import read_envelope
from tests.unit.extract.mail_samples import HEADER, TEXT, attachment, extract, mail, records


@pytest.mark.parametrize(
    ("written", "spelled"),
    [
        (b"a@x.example", "a@x.example"),
        (b"<a@x.example>", "a@x.example"),
        (b"Web Orders <a@x.example>", '"Web Orders" <a@x.example>'),
        (b"Doe, John <a@x.example>", '"Doe, John" <a@x.example>'),
        (b'"Jo \\"Q\\" Doe"\r\n <a@x.example>', '"Jo \\"Q\\" Doe" <a@x.example>'),
        (b"a@x.example (Mail System)", '"Mail System" <a@x.example>'),
        (b"=?utf-8?Q?M=C3=BCller,_J?= <a@x.example>", '"Müller, J" <a@x.example>'),
        ("Jörg <jörg@x.example>".encode(), '"Jörg" <jörg@x.example>'),
        (b"Pete(a \\) chap) <pete(his account)@x.example(host)>", '"Pete" <pete@x.example>'),
        (b"A <a@x.example>, b@x.example", '"A" <a@x.example>'),
        (b"MAILER-DAEMON", "MAILER-DAEMON"),
    ],
)
def test_the_sender_is_spelled_one_way(written, spelled):
    assert read_envelope(b"From: " + written + b"\r\n\r\n").from_address == spelled


@pytest.mark.parametrize(
    ("written", "address"),
    [
        (b'"boss@shop.example" <evil@x.test>', "evil@x.test"),
        (b'"<boss@shop.example>" <evil@x.test>', "evil@x.test"),
        (b"boss@shop.example <evil@x.test>", "evil@x.test"),
        (b"(<boss@shop.example>) evil@x.test", "evil@x.test"),
        (b"evil@x.test (a (b) <boss@shop.example>)", "evil@x.test"),
        (b"=?utf-8?Q?<boss@shop.example>,?= <evil@x.test>", "evil@x.test"),
        (b"boss@shop.example: evil@x.test;", "evil@x.test"),
        (b"<@shop.example:evil@x.test>", "evil@x.test"),
        (b'"a\\" <boss@shop.example>" <evil@x.test>', "evil@x.test"),
        (b"=?utf-8?Q?boss@shop.example?=", ""),
        (b"=?utf-8?B?Ym9zc0BzaG9wLmV4YW1wbGU=?=", ""),
        (b'"boss@shop.example"', ""),
        (b'"x <boss@shop.example>', ""),
        (b"(boss@shop.example", ""),
        (b"<boss@shop.example> <evil@x.test>", ""),
        (b"<evil@x.test boss@shop.example>", ""),
        (b"evil@x.test@shop.example", ""),
    ],
)
def test_a_name_or_comment_never_becomes_the_address(written, address):
    assert read_envelope(b"From: " + written + b"\r\n\r\n").address == address


@pytest.mark.parametrize(
    ("written", "subject"),
    [
        (b"Orders\r\n\tfor May", "Orders for May"),
        (b"=?utf-8?Q?caf=C3?=\r\n =?utf-8?Q?=A9?= au lait", "café au lait"),
        (b"=?iso-8859-1?q?caf=E9?= =?utf-8?b?4oKs?=", "café€"),
        (b"=?utf-8?B?Y2Fmw6k?=", "café"),
        (b"=?utf-8?Q?why?_now?=", "why? now"),
        (b"=?iso-8859-8-i?B?+ezl7Q==?=", "שלום"),
        (b"=?iso-2022-jp?B?GyRCJF4kXxsoQg==?=", "まみ"),
        (b"=?no-such-charset?Q?plain?=", "plain"),
        (b"=?utf-8?Q?a=0D=0ABcc:_b?=", "a Bcc: b"),
        (b"Bestellung M\xfcller", "Bestellung Müller"),
        (b"a\0bc", "a\ufffdbc"),
    ],
)
def test_subjects_are_decoded(written, subject):
    assert read_envelope(b"Subject: " + written + b"\r\n\r\n").subject == subject


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (b"filename=my order.csv", "my order.csv"),
        (b'filename="a;b;c.csv"; size=3', "a;b;c.csv"),
        (b'filename="the "big" one.csv"', 'the "big" one.csv'),
        (b'filename="C:\\out\\orders.csv"', "C:\\out\\orders.csv"),
        (b'size=3 filename="orders.csv"', "orders.csv"),
        (b"filename*1*=%A9.csv;\r\n filename*0*=utf-8''caf%C3", "café.csv"),
        (b"filename=\"cafe.csv\"; filename*=iso-8859-1'fr'caf%E9.csv", "café.csv"),
        (b'filename*0="=?utf-8?Q?caf=C3"; filename*1="=A9.csv?="', "café.csv"),
        (b'\r\nfilename="orders.csv"', "orders.csv"),
    ],
)
def test_file_names_are_decoded(written, name):
    raw = mail(attachment().replace(b'filename="orders.csv"', written))
    assert [record["Filename"] for record in records(extract(raw, format="attachments"))] == [name]


def test_a_name_from_the_server_is_decoded_like_one_from_the_email():
    assert file_name({"name": "x", "filename*0*": "utf-8''caf%C3", "filename*1*": "%A9.csv"}) == "café.csv"
    assert file_name({"name": "=?utf-8?Q?caf=C3=A9.csv?="}) == "café.csv"
    assert file_name({"charset": "utf-8"}) == ""


def test_only_the_header_block_is_searched():
    raw = b"From a@x Mon May 2\nX-Tag: one\n\nSubject: no\n"
    assert read_envelope(raw).subject == ""


def test_recipients_are_listed_and_groups_flattened():
    eml = extract(b"Cc: Team: a@x, B <b@x>;, undisclosed-recipients:;\r\n" + HEADER + TEXT).eml
    assert (eml.to_addresses, eml.cc_addresses) == ("intake@example.com", 'a@x, "B" <b@x>')


PIECES = [bytes([byte]) for byte in b'"()<>@,:;\\ a\0\xff\r'] + [b"=?utf-7?Q?+2AA-?=", b"=?", b"?=", b"\n "]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join))
def test_any_header_gives_text_that_postgres_takes(value):
    envelope = read_envelope(b"From: %s\nSubject: %s\nMessage-ID: %s\n" % (value, value, value))
    assert b"\0" not in (envelope.from_address + envelope.subject + envelope.message_id).encode()
