"""Our reading of Dovecot's FETCH replies, against IMAPClient's."""

import asyncio
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailferry.extract.header_text import file_name
from mailferry.sources.imap.protocol import ImapProtocol, Line
from mailferry.sources.imap.structure import leaves
from mailferry.sources.imap.syntax import fetched, uid_sets
from tests.services import make_email

CORPUS = Path(__file__).parents[3] / "shared/corpus/mail"
AWKWARD_NAMES = ["5 * 3.csv", "a (UID 9).csv", 'say "when".csv', "back\\slash.csv", "{3}.csv", "größe).csv", "NIL"]


def leaves_by_imapclient(part):
    if part.is_multipart:
        found = [leaves_by_imapclient(child) for child in part[0]]
        return None if None in found else [leaf for each in found for leaf in each]
    kind = (part[0] + b"/" + part[1]).lower().decode()
    if kind == "message/rfc822":
        return None
    disposition = part[9 if kind.startswith("text/") else 8]
    pairs = (*(part[2] or ()), *((disposition and disposition[1]) or ()))
    names = {key.lower(): value for key, value in zip(pairs[::2], pairs[1::2], strict=True) if b"name" in key.lower()}
    return [(kind, file_name({key.decode("latin-1"): value.decode("latin-1") for key, value in names.items()}))]


async def replies(mailbox, items):
    protocol = ImapProtocol(30)
    transport, _ = await asyncio.get_running_loop().create_connection(lambda: protocol, mailbox.host, mailbox.port)
    try:
        await protocol.greeting
        await protocol.run("LOGIN", mailbox.username, mailbox.password)
        await protocol.run("EXAMINE", "INBOX")
        return fetched((await protocol.run("UID FETCH", "1:*", items)).lines)
    finally:
        transport.abort()


async def assert_agreement(mailbox, emails):
    uids = mailbox.deliver_many(emails)
    ours = await replies(mailbox, "(BODYSTRUCTURE BODY.PEEK[] UID)")
    with mailbox.client("INBOX", readonly=True) as client:
        theirs = client.fetch(uids, ["BODYSTRUCTURE", "BODY.PEEK[]"])
    assert sorted(ours) == uids
    for uid in uids:
        assert ours[uid][b"BODY["] == theirs[uid][b"BODY[]"]
        assert leaves(ours[uid][b"BODYSTRUCTURE"]) == leaves_by_imapclient(theirs[uid][b"BODYSTRUCTURE"])
    return [leaves(ours[uid][b"BODYSTRUCTURE"]) for uid in uids]


async def test_file_names_cannot_confuse_the_reply(mailbox):
    emails = [make_email(html="<p>x</p>", attachments={name: b"id\n1\n"}) for name in AWKWARD_NAMES]
    eight_bit = make_email(attachments={"x.csv": b"id\n1\n"}).replace(b"x.csv", 'é\\".csv'.encode())
    found = await assert_agreement(mailbox, [*emails, eight_bit])
    assert [parts[-1][1] for parts in found] == [*AWKWARD_NAMES, 'é".csv']


async def test_a_long_reply_arrives_whole(mailbox):
    emails = [make_email(body="* 1 FETCH (UID 7)\n{5}\n")] * 1000 + [
        make_email(attachments={"a.bin": bytes(3_000_000)})
    ]
    await assert_agreement(mailbox, emails)


@pytest.mark.skipif(not CORPUS.exists(), reason="the corpus is not beside the checkout")
async def test_public_emails_are_described_alike(mailbox):
    await assert_agreement(mailbox, [path.read_bytes() for path in sorted(CORPUS.glob("*.eml"))])


@pytest.mark.parametrize(
    "structure",
    [
        b'("text" "csv" NIL NIL NIL "7bit" 5 1)',
        b'("text" "csv" NIL NIL NIL "7bit" 5 1 NIL "attachment; filename=a.csv" NIL NIL)',
        b'(("text" "plain" NIL NIL NIL "7bit" 5 1 NIL NIL NIL NIL)("text" "csv"',
        b"()",
        b"",
    ],
)
def test_a_doubtful_structure_is_not_trusted(structure):
    assert leaves(structure) is None


def test_a_response_without_a_uid_is_dropped():
    lines = [Line(b"3 FETCH (FLAGS (\\Seen))", []), Line(b"4 FETCH (BODY[] {2} UID 9)", [b"hi"])]
    assert fetched(lines) == {9: {b"BODY[": b"hi", b"UID": b"9"}}


def test_commands_stay_under_the_servers_limits():
    sets = list(uid_sets(range(4_000_000_000, 4_000_004_000, 2)))
    assert max(map(len, sets)) < 8000
    assert sum(len(each.split(",")) for each in sets) == 2000


def test_replies_of_one_shape_keep_their_own_values():
    reply = '1 FETCH (UID {} BODYSTRUCTURE ("text" "{}" ("{}" "{}") NIL NIL "7bit" 5 1 NIL NIL) RFC822.SIZE {} X {})'
    values = [(1, "csv", "name", "a.csv", 100, "abc"), (2, "xml", "kind", "b.pdf", 205, "NIL")]
    found = fetched(Line(reply.format(*each).encode(), []) for each in values)
    assert [(leaves(items[b"BODYSTRUCTURE"]), items[b"RFC822.SIZE"], items[b"X"]) for items in found.values()] == [
        ([("text/csv", "a.csv")], b"100", b"abc"),
        ([("text/xml", "")], b"205", None),
    ]


RESPONSES = [
    b"* 1 FETCH (UID 1 BODY[] {9}\r\n* 2 )\r\n\r\n)\r\n",
    b"* 2 FETCH (BODY[] {0}\r\n UID 2)\r\n",
    b'* 3 FETCH (BODY[1] {1}\r\n) X ("a" {3}\r\n{1}))\r\n',
    b'* 4 FETCH (X "{4}" BODY[] {2}\r\nhi)\r\n',
    b"* 5 FETCH (FLAGS (\\Seen))\r\n",
    b"* 6 fetch (BODY[] {2}\nhi)\n",
    b"* 7 FETCH (X {22}\r\n* 8 FETCH (FLAGS ())\r\n)\r\n",
    b"* OK a quota of {5}\r\n",
]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(RESPONSES), max_size=8), st.integers(2, 200))
def test_responses_are_the_same_however_they_are_cut_up(responses, size):
    async def received(size):
        protocol, wire, lines = ImapProtocol(30), b"* OK ready\r\n" + b"".join(responses), []
        protocol.on_idle_line = lines.append
        for start in range(0, len(wire), size):
            protocol.data_received(wire[start : start + size])
        return lines

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        bytewise, in_pieces = runner.run(received(1)), runner.run(received(size))
    assert in_pieces == bytewise
    assert len(bytewise) == len(responses)
