import asyncio
import fcntl
import os
import shutil
import subprocess
import sys

import pytest

from mailferry.config.readers import OnSuccess
from mailferry.errors import ConfigError, Outage
from mailferry.sources.files import flat, folder
from mailferry.store import dead_letters
from tests.integration.sources.feeds import Flat, Mbox, files_server
from tests.integration.sources.polling import column
from tests.services.site import order

PLAIN = b"From: orders@shop.example\nSubject: %d\n\nid\n%d\n"
POSTMARK = b"From orders@shop.example Thu Jan  1 00:00:00 2026\n"


def plain(number):
    return PLAIN % (number, number)


@pytest.fixture
def reads(monkeypatch):
    """The size of each email that is read from disk."""
    sizes, real = [], folder.read_saved

    def counting(descriptor, start, end, *rest):
        sizes.extend([end - start] * (end > start))
        return real(descriptor, start, end, *rest)

    for module in (folder, flat):
        monkeypatch.setattr(module, "read_saved", counting)
    return sizes


async def test_identity_follows_content_through_renames_and_remounts(polling, tmp_path):
    inbox = tmp_path / "old" / "inbox"
    inbox.mkdir(parents=True)
    (inbox / "a.EML").write_bytes(plain(1))
    for name in ("b.txt", ".c.eml", "d.eml.part"):
        (inbox / name).write_bytes(plain(9))
    (inbox / "e.eml").mkdir()
    polling.open(files_server(inbox))
    await polling.poll()
    (inbox / "a.EML").rename(inbox / os.fsdecode(b"caf\xe9.eml"))
    (inbox / "a.EML").write_bytes(plain(2))
    await polling.poll()
    (inbox / "a.EML").write_bytes(plain(3))
    await polling.poll()
    polling.open(files_server(shutil.copytree(inbox, tmp_path / "new" / "inbox")))
    assert column(await polling.poll(), "content") == [plain(1), plain(2), plain(3)]


async def test_a_new_process_reads_only_new_files_even_if_their_time_is_old(polling, tmp_path, reads):
    for number in range(3):
        (tmp_path / f"{number}.eml").write_bytes(plain(number))
    for _ in range(2):
        polling.open(files_server(tmp_path))
        await polling.poll()
    assert len(reads) == 3
    (tmp_path / "old.eml").write_bytes(plain(3))
    os.utime(tmp_path / "old.eml", (1, 1))
    polling.open(files_server(tmp_path))
    rows = await polling.poll()
    assert (column(rows, "subject"), rows[3]["arrived_at"].year) == (["0", "1", "2", "3"], 1970)


@pytest.mark.parametrize("kind", [Mbox, Flat])
async def test_a_new_process_reads_only_what_was_appended(polling, tmp_path, reads, kind):
    feed = kind(tmp_path / "mail")
    emails = [
        order(number, body="x" * 70 + "\n" + "y" * number) + b"z" * 20 * number + b"\r\n" for number in range(200)
    ]
    feed.deliver(emails)
    for _ in range(2):
        polling.open(feed.server, batch_size=70)
        await polling.poll()
    assert len(reads) == 200
    feed.deliver([order(200)])
    polling.open(feed.server)
    rows = await polling.poll()
    assert len(rows) == 201
    assert [row["content"].splitlines() for row in rows[:200]] == [email.splitlines() for email in emails]
    assert len(reads) <= 202


async def test_an_mbox_that_a_mail_program_rewrites_imports_nothing_twice(polling, tmp_path):
    path = tmp_path / "mbox"
    path.write_bytes(b"".join(POSTMARK + plain(number) + b"\n" for number in (1, 2, 3)))
    polling.open(files_server(path))
    await polling.poll()
    opened = plain(3).replace(b"\n\n", b"\nStatus: RO\nX-UID: 3\n\n")
    path.write_bytes(b"From - Fri Jan  2 00:00:00 2026\n" + opened + b"\n" + POSTMARK + plain(4))
    assert column(await polling.poll(), "subject") == ["1", "2", "3", "4"]
    path.write_bytes(path.read_bytes().replace(plain(3)[-5:], b"id\n5\n"))
    assert len(await polling.poll()) == 5


async def test_an_mbox_is_split_only_at_postmarks(polling, tmp_path):
    body = b"\n>From the start\n>>From a quote\n\nFrom Monday at 10:30\nNote: unquoted\n"
    (path := tmp_path / "mbox").write_bytes(b"\xef\xbb\xbf" + POSTMARK + plain(1) + body + b"\nFrom \n" + plain(2))
    polling.open(files_server(path))
    assert column(await polling.poll(), "content") == [plain(1) + body.replace(b"\n>", b"\n"), plain(2)]


@pytest.mark.parametrize(
    ("delimiter", "between"),
    [
        ("-----", b"-----\r\n\r\n"),
        ("\n---\n", b"--- \n"),
        ("\f", b"\f"),
        ("|||", b"|||"),
        ("END", b"\nEND\n"),
        ("§", "§\n".encode()),
    ],
)
async def test_a_flat_file_is_split_at_its_delimiter_and_not_at_look_alikes(polling, tmp_path, delimiter, between):
    body = b"\n-----Original Message-----\nFrom: x\n------\nTHE END\nof a|||b\nlast"
    emails = [plain(number) + body for number in (1, 2)]
    joint = b"\n" + between if delimiter.strip()[:1] == "-" else between
    (path := tmp_path / "mail.txt").write_bytes(b"\xef\xbb\xbf" + joint.join(emails))
    polling.open(files_server(path, delimiter=delimiter))
    await polling.poll()
    with path.open("ab") as file:
        file.write(joint + plain(3) + between)
    assert [row["content"].rstrip() for row in await polling.poll()] == [*emails, plain(3).rstrip()]


@pytest.mark.parametrize("in_mbox", [False, True])
async def test_an_email_still_being_written_is_not_taken_half(polling, tmp_path, in_mbox):
    path, postmark = tmp_path / "mail.eml", POSTMARK * in_mbox
    polling.open(files_server(path if in_mbox else tmp_path))
    with path.open("wb", buffering=0) as file:
        file.write(postmark + plain(1))  # it looks whole, but its writer has it open
        assert await polling.poll() == []
        file.write(b"2\n")
    assert column(await polling.poll(), "content") == [plain(1) + b"2\n"]
    email = order(3)
    for cut in (30, len(email) - 60):
        path.write_bytes(postmark + email[:cut])
        assert len(await polling.poll()) == 1
    with path.open("wb", buffering=0) as file:
        file.write(postmark + email)  # its closing boundary shows that it is whole
        assert column(await polling.poll(), "content")[1:] == [email]
    path.write_bytes(postmark + email[:-60])
    os.utime(path, (1, 1))  # long abandoned, so the parser gets to call it damaged
    assert len(await polling.poll()) == 3


async def test_a_file_must_be_left_alone_for_the_settling_time(polling, tmp_path, monkeypatch):
    (path := tmp_path / "a.eml").write_bytes(plain(1))

    async def meanwhile(seconds):
        assert seconds > 500
        path.write_bytes(plain(1) + b"2\n")

    polling.open(files_server(tmp_path, settle_time=600))
    with monkeypatch.context() as patch:
        patch.setattr("mailferry.sources.files.source.asyncio.sleep", meanwhile)
        assert await polling.poll() == []


async def test_a_locked_mbox_is_left_alone(polling, tmp_path, monkeypatch):
    monkeypatch.setattr(flat, "_LOCK_WAIT", 0)
    (path := tmp_path / "mbox").write_bytes(POSTMARK + plain(1))
    polling.open(files_server(path))
    (tmp_path / "mbox.lock").touch()
    with pytest.raises(Outage, match="locked"):
        await polling.poll()
    (tmp_path / "mbox.lock").unlink()
    locking = f"import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'a'), {fcntl.LOCK_EX}); input('\\n')"
    with subprocess.Popen([sys.executable, "-c", locking, path], stdin=-1, stdout=-1) as program:
        program.stdout.readline()
        with pytest.raises(Outage, match="locked"):
            await polling.poll()
        program.communicate(b"\n")
    assert len(await polling.poll()) == 1


async def test_delete_spares_a_file_that_has_taken_the_name(polling, tmp_path):
    for number in (1, 2):
        (tmp_path / f"{number}.eml").write_bytes(plain(number))
    source = polling.open(files_server(tmp_path))
    uidls = column(await polling.poll(), "uidl")
    (tmp_path / "1.eml").write_bytes(plain(3))
    for _ in range(2):
        assert await source.apply(OnSuccess(delete=True), None, uidls)
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"1.eml": plain(3)}


@pytest.mark.parametrize("in_mbox", [False, True])
async def test_an_email_over_the_limit_is_found_again_when_replayed(polling, tmp_path, in_mbox):
    big = plain(1) + b"2\n" * 400_000
    (path := tmp_path / "a.eml").write_bytes(POSTMARK + big + b"\n" + POSTMARK + plain(2) if in_mbox else big)
    server = files_server(path if in_mbox else tmp_path)
    polling.open(server, limits={"email_size": 1000})
    assert (await polling.poll())[0]["code"] == "limit_email_size"
    await dead_letters.replay(
        polling.database, [each.id for each in await dead_letters.find(polling.database)], [], None
    )
    polling.open(server)
    rows = await polling.poll()
    assert (len(rows), rows[0]["state"], rows[0]["content"]) == (1 + in_mbox, "open", big)


async def test_skipped_files_are_reconsidered_when_the_filters_change(polling, tmp_path):
    (tmp_path / "a.eml").write_bytes(plain(1))
    for subject, state in (("other", "skipped"), ("1", "open")):
        polling.open(files_server(tmp_path), subject=subject)
        assert column(await polling.poll(), "state") == [state]


async def test_a_new_file_wakes_the_poller(polling, tmp_path):
    woken = asyncio.Event()
    watch = asyncio.create_task(polling.open(files_server(tmp_path)).watch(woken.set))
    async with asyncio.timeout(20):
        await woken.wait()
        woken.clear()
        (tmp_path / "a.eml").write_bytes(plain(1))
        await woken.wait()
    watch.cancel()


async def test_a_path_that_cannot_be_read_safely_is_explained(polling, tmp_path):
    (tmp_path / "mbox").write_bytes(POSTMARK + plain(1))
    (tmp_path / "flat").write_bytes(plain(1))
    (tmp_path / "wide").write_text(plain(1).decode(), "utf-16")
    for server, options, message in [
        (files_server(tmp_path / "absent"), {}, "No such file"),
        (files_server(tmp_path / "flat"), {}, "not an mbox"),
        (files_server(tmp_path / "wide", delimiter="%"), {}, "UTF-16"),
        (files_server(tmp_path, delimiter="%"), {}, "is a folder"),
        (files_server(tmp_path / "mbox"), {"on_success": {"delete": True}}, "delete needs a folder"),
    ]:
        polling.open(server, **options)
        with pytest.raises(ConfigError, match=message):
            await polling.poll()
    assert await polling.rows() == []


async def test_a_file_without_readable_headers_is_not_taken_for_somebody_elses_mail(polling, tmp_path):
    for name, content in {
        "a": plain(1).decode().encode("utf-16"),
        "b": b"\xef\xbb\xbf\n" + POSTMARK + plain(2),
    }.items():
        (tmp_path / f"{name}.eml").write_bytes(content)
        os.utime(tmp_path / f"{name}.eml", (1, 1))
    polling.open(files_server(tmp_path), **{"from": "*@shop.example"})
    assert [(row["state"], row["code"]) for row in await polling.poll()] == [
        ("failed", "damaged_email"),
        ("open", None),
    ]


@pytest.mark.parametrize("delimiter", [None, "%%END%%"])
async def test_a_writer_that_stalls_within_a_separator_doubles_nothing(polling, tmp_path, delimiter):
    path, separator = tmp_path / "mail", b"%%END%%\n" if delimiter else b"\n" + POSTMARK
    emails = [order(number).replace(b"\r\n", b"\n") for number in (1, 2)]
    polling.open(files_server(path, delimiter=delimiter))
    with path.open("ab", buffering=0) as file:
        file.write((b"" if delimiter else POSTMARK) + emails[0])
        for piece in (b"", separator[:3], separator[3:-3], separator[-3:] + emails[1]):
            file.write(piece)
            rows = await polling.poll()
    assert column(rows, "content") == emails
