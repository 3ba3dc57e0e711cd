import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile

import pytest
from asn1crypto import cms

from mailferry.config.reading import Reading
from mailferry.errors import BadEmail
from mailferry.extract.emails import extract_any
from mailferry.selection.attachments import worth_downloading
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
    rows_by_file,
    zipped,
)


def tarred(name, data):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        entry = tarfile.TarInfo(name)
        entry.size = len(data)
        archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def winmail(name, data):
    attributes = [(0x00069002, bytes(14)), (0x00018010, name + b"\0"), (0x0006800F, data)]
    return struct.pack("<IH", 0x223E9F78, 1) + b"".join(
        struct.pack("<BII", 2, key, len(value)) + value + struct.pack("<H", sum(value) & 0xFFFF)
        for key, value in attributes
    )


def signed(content):
    inside = {"content_type": "data", "content": content}
    data = {"version": "v1", "digest_algorithms": [], "encap_content_info": inside, "signer_infos": []}
    return cms.ContentInfo({"content_type": "signed_data", "content": data}).dump()


def with_password(archive):
    at = archive.index(b"PK\x01\x02") + 8
    return archive[:at] + b"\x01" + archive[at + 1 :]


def with_deflate64(archive):
    at = archive.index(b"PK\x01\x02") + 10
    return archive[:at] + b"\x09" + archive[at + 1 :]


ZIP = zipped({"orders.csv": CSV})
ANY = "application/octet-stream"
WRAPPED = {
    "zip": ("a.zip", zipped({"__MACOSX/._orders.csv": PNG, "._orders.csv": PNG, "orders.csv": CSV}), ANY),
    "zip labelled gzip": ("a.gz", ZIP, "application/gzip"),
    "zip with no extension": ("export", ZIP, ANY),
    "zip with no name": ("", ZIP, "application/zip"),
    **{
        f"zip {method}": ("a.zip", zipped({"orders.csv": CSV}, getattr(zipfile, f"ZIP_{method}")), ANY)
        for method in ("STORED", "BZIP2", "LZMA", "ZSTANDARD")
    },
    "zip in zip": ("a.zip", zipped({"b.zip": ZIP}), ANY),
    "gzip with a line end": ("orders.csv.gz", gzip.compress(CSV) + b"\r\n", ANY),
    "gzip in two streams": ("orders.csv.gz", gzip.compress(CSV[:9]) + gzip.compress(CSV[9:]), ANY),
    "gzip named as its content": ("orders.csv", gzip.compress(CSV), "text/csv"),
    "bzip2": ("orders.csv.bz2", bz2.compress(CSV), ANY),
    "xz": ("orders.csv.xz", lzma.compress(CSV), ANY),
    "tar": ("a.tgz", gzip.compress(tarred("./orders.csv", CSV)), ANY),
    "winmail.dat": ("winmail.dat", winmail(b"orders.csv", CSV), "application/ms-tnef"),
    "opaque signature": ("smime.p7m", signed(multipart(TEXT, attachment())), "application/pkcs7-mime"),
    "signed file": ("orders.csv.p7m", signed(CSV), ANY),
    "encoded forward": ("", mail(attachment()), "message/rfc822"),
    "forward named after its subject": ("Fwd: invoice.pdf", mail(attachment()), "message/rfc822"),
    "saved email": ("fwd.eml", mail(attachment()), ANY),
}


@pytest.mark.parametrize("pattern", ["", "ORDERS*.csv"])
@pytest.mark.parametrize(("name", "data", "content_type"), WRAPPED.values(), ids=WRAPPED)
def test_containers_are_downloaded_and_opened_before_the_filter(name, data, content_type, pattern):
    assert worth_downloading([("text/plain", ""), (content_type, name)], Reading(attachment=pattern))
    assert rows_by_file(extract(mail(attachment(name, data, content_type)), attachment=pattern)) == [
        ("orders.csv", ROWS)
    ]


@pytest.mark.parametrize(
    "raw",
    [HEADER + attachment(), mail(attachment().replace(b"attachment;", b"inline;")), mail(forward(attachment()))],
    ids=["the email is the file", "inline", "forward"],
)
def test_every_named_part_is_a_candidate(raw):
    assert rows_by_file(extract(raw, attachment="*.csv")) == [("orders.csv", ROWS)]


def test_an_unnamed_part_is_named_after_its_type():
    assert worth_downloading([("text/csv", "")], Reading(attachment="*.csv"))
    assert rows_by_file(extract(mail(attachment("", CSV, "text/csv")), attachment="*.csv")) == [("unnamed.csv", ROWS)]


@pytest.mark.parametrize(
    "part",
    [("application/zip", "a.pdf"), (ANY, "a.xlsx"), ("image/png", ""), ("image/x-icon", "logo"), ("text/html", "")],
)
def test_what_cannot_match_is_not_downloaded(part):
    assert not worth_downloading([("text/plain", ""), part], Reading(attachment="*.csv"))
    assert worth_downloading([part], Reading(attachment="*.csv", read="body"))
    assert worth_downloading([part], Reading(attachment="*.csv"), frozenset({"data", "email"}))


def test_a_filter_that_names_an_archive_takes_its_data_files():
    raw = mail(attachment("a.zip", zipped({"out/orders.csv": CSV, "logo.png": PNG})), attachment("other.csv"))
    assert rows_by_file(extract(raw, attachment="*.zip")) == [("out/orders.csv", ROWS)]
    assert rows_by_file(extract(raw, attachment="orders.csv")) == [("out/orders.csv", ROWS)]


def test_a_blank_filter_passes_over_what_is_not_data_and_notes_it():
    letter = zipped({"[Content_Types].xml": b"<a><b c='1'/><b c='2'/></a>", "word/document.xml": b"<a/>"})
    remnant = b"<table><tr><td>Jo</td><td>Sales</td></tr><tr><td>Tel</td><td>1</td></tr></table>"
    others = {"logo.png": PNG, "letter.docx": letter, "smime.p7s": signed(None), "ATT00001.htm": remnant}
    extraction = extract(mail(attachment(), *(attachment(name, data) for name, data in others.items())))
    assert rows_by_file(extraction) == [("orders.csv", ROWS)]
    assert [note.split('"')[1] for note in extraction.notes] == list(others)


@pytest.mark.parametrize(("name", "pattern"), [("orders.dat", "orders*"), ("orders.csv", "")])
def test_an_expected_file_that_cannot_be_read_fails_the_email(name, pattern):
    with pytest.raises(BadEmail, match=name):
        extract(mail(attachment("orders-1.csv"), attachment(name, PNG)), attachment=pattern)


def test_an_email_with_no_match_is_skipped_with_the_reason():
    extraction = extract(mail(attachment("logo.png", PNG)), attachment="*.csv")
    assert (extraction.tables, extraction.skipped) == ([], 'no attachment matches *.csv. It has: "logo.png".')


@pytest.mark.parametrize(
    ("name", "data", "code"),
    [
        ("a.zip", ZIP[:-30], "damaged_container"),
        ("a.zip", ZIP[:45] + b"??" + ZIP[47:], "damaged_container"),
        ("a.csv.gz", gzip.compress(CSV)[:-6], "damaged_container"),
        ("a.csv.gz", gzip.compress(CSV) + b"more", "damaged_container"),
        ("a.tar", tarred("a.csv", CSV)[:1024], "damaged_container"),
        ("winmail.dat", winmail(b"a.csv", CSV)[:-8], "damaged_container"),
        ("a.zip", b"Removed by the virus scanner", "damaged_email"),
        ("a.zip", with_password(ZIP), "unsupported_container"),
        ("a.zip", with_deflate64(ZIP), "unsupported_container"),
        ("a.7z", b"7z\xbc\xaf\x27\x1c" + bytes(30), "unsupported_container"),
    ],
    ids=range(10),
)
def test_a_container_that_cannot_be_opened_is_never_a_skip(name, data, code):
    with pytest.raises(BadEmail, match=name) as caught:
        extract(mail(attachment(name, data)), attachment="*.csv")
    assert caught.value.code == code


def test_a_winmail_name_in_a_windows_code_page_is_read():
    raw = mail(attachment("winmail.dat", winmail(b"M\xfcller.csv", CSV)))
    assert rows_by_file(extract(raw)) == [("Müller.csv", ROWS)]


@pytest.mark.parametrize(
    ("limit", "value", "parts"),
    [
        ("unpacked_size", 50, [attachment("a.zip", ZIP), attachment("b.zip", ZIP)]),
        ("unpacked_size", 50, [attachment("a.csv.gz", gzip.compress(CSV + b"C,1\n" * 10_000))]),
        ("members", 5, [attachment("a.zip", zipped({f"{n}.csv": CSV for n in range(6)}))]),
        ("members", 5, [attachment()] * 6),
        ("nesting", 2, [forward(attachment("a.zip", zipped({"b.zip": ZIP})))]),
    ],
)
def test_a_limit_fails_the_email_and_is_named(limit, value, parts):
    assert extract(mail(*parts)).tables
    with pytest.raises(BadEmail, match=f"limits.{limit}") as caught:
        extract(mail(*parts), limits={limit: value})
    assert caught.value.code == f"limit_{limit}"


def test_endless_multiparts_are_refused():
    levels = b"".join(b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n" % (n, n) for n in range(2000))
    with pytest.raises(BadEmail, match="deep"):
        extract(HEADER + levels)


def test_parse_takes_a_bare_file_an_archive_or_an_email():
    for name, data in (("orders.csv", CSV), ("a.zip", ZIP), ("saved", mail(attachment()))):
        extraction = extract_any(name, data, Reading())
        assert rows_by_file(extraction) == [("orders.csv", ROWS)]
        assert (extraction.eml is None) == (name != "saved")
    assert extract_any("other.txt", CSV, Reading(attachment="*.csv")).tables
    with pytest.raises(BadEmail, match="no attachment matches"):
        extract_any("a.zip", ZIP, Reading(attachment="*.xml"))
    with pytest.raises(BadEmail, match="not an email"):
        extract_any("orders.csv", CSV, Reading(format="email"))


def test_a_forward_whose_subject_matches_by_chance_does_not_widen_the_filter():
    raw = mail(attachment("Orders for May.eml", mail(attachment("prices.csv")), "message/rfc822"))
    assert extract(raw, attachment="orders*").skipped
    assert rows_by_file(extract(raw, attachment="*.eml")) == [("prices.csv", ROWS)]


def test_a_second_unnamed_text_may_be_the_file():
    assert not worth_downloading([("text/plain", ""), ("text/html", "")], Reading())
    assert worth_downloading([("text/plain", ""), ("text/plain", "")], Reading())
    raw = mail(b"Content-Disposition: attachment\r\n\r\n" + CSV)
    assert rows_by_file(extract(raw)) == [("unnamed.txt", ROWS)]
