import asyncio
import base64
import csv
import errno
import itertools
import json
import os
import shutil
import sys
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest

from mailferry.contracts.rows import decode_rows
from mailferry.errors import ConfigError, Outage
from mailferry.store import receipts
from mailferry.writers.disk import journal, workbook
from tests.integration.writers import crashing
from tests.integration.writers.samples import email, table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out" / "orders.csv"


@pytest.fixture
def bare(path):
    return {"type": "csv", "path": path, "exclude": "EML.*", "line_ending": "\n"}


def read(path, **dialect):
    with path.open(newline="") as file:
        return list(csv.reader(file, strict=True, **dialect))


def visible(folder):
    return sorted(p for p in folder.rglob("*") if p.is_file() and "/." not in f"/{p.relative_to(folder)}")


async def test_csv_quotes_and_escapes_every_field_under_a_plain_header(writer, path):
    headings = "OrderId,OrderType,Currency,CustomerName,Company,Email,City,Country,Postcode,OrderDate,SalesTotal"
    order = "FBRN-309243,Web,GBP,Claire Ward,F3,claire@f3.example,London,United Kingdom,E3 4RR,2016-03-11,1532.60"
    sent = email(6, table(headings, order.split(",")), subject="Orders - 13 September 2026, second batch")
    await writer({"type": "csv", "path": path}).write([sent])
    assert path.read_bytes().decode() == (
        f"{headings},EML.Uidl,EML.ReadState,EML.FromAddress,EML.ToAddresses,EML.CCAdresses,EML.Subject,EML.Attachment\r\n"
        '"FBRN-309243","Web","GBP","Claire Ward","F3","claire@f3.example","London","United Kingdom","E3 4RR",'
        '"2016-03-11","1532.60","6","orders:7:6","""Web Orders"" <orders@shop.example>","intake@example.com","",'
        '"Orders - 13 September 2026, second batch","orders.csv"\r\n'
    )
    assert list(path.parent.iterdir()) == [path]


async def test_csv_text_never_becomes_a_formula_and_numbers_stay_numbers(writer, bare, path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "-cmd"]
    plain = ["-12", "-1,234.50", "+44 20 7946", "-1.5e-3", "-5%", "-", "a=b", "\\t=", ""]
    opened = writer(bare | {"exclude": [], "fields": ["=h", "b", "EML.Subject"]})
    for number in (1, 2):
        assert (
            await opened.write([email(number, table("=h,b", *[[c, c] for c in formulas + plain]), subject="=x")]) == {}
        )
    expected = [[cell, cell, "'=x"] for cell in [f"'{formula}" for formula in formulas] + plain]
    assert read(path) == [["'=h", "b", "EML.Subject"], *expected, *expected]


async def test_a_growing_csv_follows_its_own_header(writer, bare, path):
    path.parent.mkdir()
    path.write_text('\ufeffb,A\n"two\nlines",0')
    emails = [email(1, table("a,b", "1x")), email(2, table("a,b,c", "2y!")), email(3, table("a", "3"))]
    refused = await writer(bare).write(emails)
    assert {number: error.code for number, error in refused.items()} == {2: "new_column", 3: "missing_column"}
    assert await writer(bare, new_columns="add", missing_columns="empty").write(emails) == {}
    assert path.read_text() == '\ufeffb,A,c\n"two\nlines",0,""\n"x","1",""\n"y","2","!"\n"","3",""\n'


async def test_a_growing_file_may_be_taken_away_between_emails(writer, bare, path):
    opened = writer(bare | {"encoding": "utf-8-sig"})
    await opened.write([email(1, table("a", "1"))])
    shutil.rmtree(path.parent)
    await opened.write([email(1, table("a", "1")), email(2, table("b", "2")), email(3, table("b", "3"))])
    assert path.read_text() == '\ufeffb\n"2"\n"3"\n'


async def test_text_that_the_encoding_lacks_is_refused_not_replaced(writer, bare, path):
    emails = [email(1, table("x,y", "ab", "c東")), email(2, table("a,b", "é€"))]
    refused = await writer(bare | {"encoding": "windows-1252", "delimiter": ";"}, new_columns="add").write(emails)
    assert 'data row 2, column "y"' in refused[1].reason
    assert path.read_bytes() == 'a;b\n"é";"€"\n'.encode("cp1252")


async def test_a_full_disk_is_an_outage_and_leaves_no_torn_row(writer, bare, path, monkeypatch):
    opened, write = writer(bare), os.write
    await opened.write([email(1, table("a", "1"))])

    def fill_up(descriptor, content):
        if content.startswith(b'"2"'):
            write(descriptor, content[:2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(descriptor, content)

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", fill_up)
        with pytest.raises(Outage, match="No space left"):
            await opened.write([email(2, table("a", "2"))])
    assert read(path) == [["a"], ["1"]]
    await opened.write([email(2, table("a", "2"))])
    assert read(path) == [["a"], ["1"], ["2"]]


async def test_a_file_locked_by_a_suspended_writer_is_an_outage(writer, bare, path, monkeypatch):
    monkeypatch.setattr(journal, "LOCK_WAIT", 0.05)
    async with journal.locked(path):
        with pytest.raises(Outage, match="locked"):
            await writer(bare).write([email(1, table("a", "1"))])
    assert not path.exists()


async def test_a_path_that_is_a_folder_is_a_configuration_error(writer, bare, path):
    path.mkdir(parents=True)
    for attempt in (writer(bare).check(), writer(bare).write([email(1, table("a", "1"))])):
        with pytest.raises(ConfigError, match="Correct path"):
            await attempt


@pytest.mark.parametrize(
    ("options", "taken_away"),
    [
        ({"type": "csv"}, False),
        ({"type": "jsonl"}, True),
        ({"type": "csv", "per_email": True}, True),
        ({"type": "files"}, True),
    ],
)
async def test_a_kill_at_any_point_leaves_no_partial_or_doubled_output(writer, ledger, tmp_path, options, taken_away):
    out, taken, names = tmp_path / "out", tmp_path / "taken", itertools.count()
    options = options | {"path": str(out if options["type"] == "files" else out / "orders")}
    taken.mkdir()
    killer = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", crashing.__name__, ledger.url, json.dumps(options)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        cwd=Path(__file__).parents[3],
    )
    for point in itertools.count(1):
        killer.stdin.write(b"%d %d\n" % (2 * point, point))
        status = int(await killer.stdout.readline())
        for file in visible(out) if taken_away else ():
            file.rename(taken / f"{next(names)} {file.name}")
        # Another email gets there before the retry.
        for number in (2 * point + 1, 2 * point):
            assert await writer(options).write([crashing.sample(number)]) == {}
        if status != -9:
            break
    killer.stdin.close()
    assert (status, await killer.wait()) == (0, 0)
    assert point > 8
    found = []
    for file in visible(out) + visible(taken):
        with file.open(newline="") as text:
            if options["type"] == "files":
                found.append((file.name.split()[-1], text.read()))
            else:
                records = csv.DictReader(text) if options["type"] == "csv" else map(json.loads, text)
                found += [(record["Id"], record["Note"]) for record in records]
    assert sorted(found) == sorted((f"{n}-{at}", "line\nbreak") for n in range(2, 2 * point + 2) for at in range(3))
    assert [file for file in out.rglob("*") if file.is_file()] == [f for f in out.rglob("*") if f in visible(out)]


async def test_a_staged_file_that_was_deleted_with_its_folder_is_made_again(writer, ledger, bare, path):
    opened, sent = writer(bare | {"per_email": True}), email(1, table("a", "1"))
    await receipts.offer_staged(ledger, opened.name, {sent.import_id: "gone"})
    await opened.write([sent])
    assert [read(file) for file in visible(path.parent)] == [[["a"], ["1"]]]


async def test_a_workbook_holds_text_as_text_and_declared_types_as_such(writer, tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "ROWS_IN_A_SHEET", 3)
    types = {"n": "decimal", "at": "datetime"}
    rows = [["=1+1", "-12.50", "2016-03-11T09:30:00"], ["#N/A", "1234567890123456789", None], ["007\x01", "0", None]]
    emails = [email(1, table("=t,n,at", *rows, types=types)), email(2, table("t", "a", ["x" * 40_000]))]
    refused = await writer({"type": "xlsx", "path": tmp_path / "orders.xlsx", "exclude": "EML.*"}).write(emails)
    assert 'data row 2, column "t"' in refused[2].reason
    (file,) = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert file.match("orders-20260913T000100Z-1-*.xlsx")
    first, second = openpyxl.load_workbook(file)
    assert list(first.values) == [
        ("=t", "n", "at"),
        ("=1+1", -12.5, datetime.fromisoformat(rows[0][2])),
        ("#N/A", "1234567890123456789", None),
    ]
    assert {cell.data_type for cell in first["A"]} == {"s"}
    assert list(second.values) == [("=t", "n", "at"), ("007_x0001_", 0, None)]


async def test_attachments_stay_in_their_folder_and_their_paths_are_reported(writer, tmp_path):
    names = ["a.pdf", "A.PDF", "../../up.txt", "C:\\dir\\w.txt", "..", ".profile", "é" * 300 + ".csv", "x\u202e\n.exe"]

    def sent():
        contents = [[name, base64.b64encode(name.encode()).decode()] for name in names]
        return email(1, *[table("Filename,AttachmentRaw", row, kind="attachments") for row in contents])

    opened, first, again = writer({"type": "files", "path": tmp_path / "out"}), sent(), sent()
    await opened.write([first])
    await opened.write([again])
    assert first.tables == again.tables
    assert first.tables[0].columns[-1] == "AttachmentFile"
    paths = [Path(next(decode_rows(part.rows))[-1]) for part in first.tables]
    assert [path.name for path in paths] == [
        *("a.pdf", "A (2).PDF", "up.txt", "w.txt", "attachment", "_.profile", "é" * 100 + ".csv", "x__.exe")
    ]
    assert [path.read_bytes().decode() for path in paths] == names
    assert sorted(paths) == visible(tmp_path)
    assert {path.parent.parent for path in paths} == {tmp_path / "out"}
