"""Folder names, and what happens to an email after its import."""

import unicodedata

import pytest

from mailferry.errors import ConfigError, Outage
from tests.services.dovecot import Dovecot
from tests.services.site import order

CHANGES = "STORE|MOVE|COPY|EXPUNGE|CLOSE"
SEEN, DELETED = r"UID STORE 1 +FLAGS.SILENT (\Seen)", r"UID STORE 1 +FLAGS.SILENT (\Deleted)"


@pytest.mark.parametrize(
    ("hidden", "commands", "left"),
    [
        ([], ['UID MOVE 1 "Done"'], [2]),
        (["MOVE"], ['UID COPY 1 "Done"', DELETED, "UID EXPUNGE 1"], [2]),
        (["MOVE", "UIDPLUS"], ['UID COPY 1 "Done"', DELETED], [1, 2]),
    ],
)
async def test_a_move_happens_once_and_spares_other_peoples_deleted_mail(
    hidden, commands, left, reading, mailbox, proxy
):
    proxy.hide(*hidden)
    mailbox.create("Done")
    mailbox.deliver(order(1))
    mailbox.deliver(order(2), flags=["\\Deleted"])
    orders = await reading(on_success={"move_to": "Done"})
    assert await orders.confirm([1], mailbox)
    assert proxy.sent(CHANGES) == [SEEN, *commands]
    assert await orders.confirm([1], mailbox)
    assert (mailbox.uids(), mailbox.flags("Done")) == (left, {1: {"\\Seen"}})


async def test_an_email_whose_copy_is_refused_is_not_deleted(reading, mailbox, proxy):
    proxy.hide("MOVE")
    proxy.answer("^UID COPY", "TAG NO [OVERQUOTA] Quota exceeded")
    mailbox.create("Done")
    mailbox.deliver(order(1))
    with pytest.raises(Outage, match="Quota exceeded"):
        await (await reading(on_success={"move_to": "Done", "mark_read": False})).confirm([1], mailbox)
    assert mailbox.flags() == {1: set()}


async def test_a_vanished_email_counts_as_done_even_where_the_server_objects(reading, mailbox, proxy):
    mailbox.deliver_many([order(1), order(2)])
    mailbox.expunge(1)
    proxy.answer("^UID STORE 1:2", "TAG NO Some of the requested messages no longer exist.")
    assert await (await reading()).confirm([1, 2], mailbox)
    assert mailbox.flags() == {2: {"\\Seen"}}


async def test_an_email_that_arrived_since_the_folder_was_opened_is_acted_on(reading, mailbox):
    orders = await reading()
    for uid in (1, 2):
        mailbox.deliver(order(uid))
        await orders.confirm([uid], mailbox)
    assert mailbox.flags() == {1: {"\\Seen"}, 2: {"\\Seen"}}


async def test_no_action_needs_no_connection(reading, mailbox, proxy):
    assert await (await reading(on_success={"mark_read": False})).confirm([1], mailbox)
    assert proxy.connections == 0


@pytest.mark.parametrize("trash", ["Deleted Items", "Trash", "Deleted Messages", "[Gmail]/Bin", "INBOX/Trash"])
async def test_delete_finds_the_trash_by_its_usual_names(trash, reading, mailbox):
    mailbox.create(trash)
    mailbox.deliver(order(1))
    await (await reading(on_success={"delete": True})).confirm([1], mailbox)
    assert (mailbox.uids(), mailbox.uids(trash)) == ([], [1])


async def test_the_special_use_flag_wins_over_a_name(reading, mailbox, proxy):
    for folder in ("Trash", "Kosz"):
        mailbox.create(folder)
    proxy.rewrite(rb'LIST \([^)]*\) "/" Kosz', rb'LIST (\\Trash) "/" Kosz')
    mailbox.deliver(order(1))
    await (await reading(on_success={"delete": True})).confirm([1], mailbox)
    assert (mailbox.uids("Trash"), mailbox.uids("Kosz")) == ([], [1])


async def test_deleting_for_good_must_be_asked_for(reading, mailbox):
    mailbox.deliver_many([order(1), order(2)])
    mailbox.add_flags(2, ["\\Deleted"])
    with pytest.raises(ConfigError, match=r'no trash folder.*"permanently"'):
        await (await reading(on_success={"delete": True})).poll()
    mailbox.create("Trash")
    with pytest.raises(ConfigError, match="It is the trash"):
        await (await reading(folder="trash", on_success={"delete": True})).poll()
    await (await reading(on_success={"delete": "permanently"})).confirm([1], mailbox)
    assert (mailbox.uids(), mailbox.uids("Trash")) == ([2], [])


async def test_on_gmail_deleting_goes_through_the_trash_as_expunging_only_removes_a_label(reading, mailbox, proxy):
    proxy.advertise("X-GM-EXT-1")
    mailbox.create("[Gmail]/Trash")
    mailbox.deliver(order(1))
    await (await reading(on_success={"delete": "permanently"})).confirm([1], mailbox)
    assert proxy.sent(CHANGES) == [SEEN, 'UID MOVE 1 "[Gmail]/Trash"']


@pytest.mark.parametrize(
    "name", ["Aufträge/注文", 'say "hi" \\ (now)', "R&D {3}", "NIL", 'a" "b) UID MOVE 1 x', "2026", "5 * 3%"]
)
async def test_any_folder_name_stays_a_name(name, reading, mailbox):
    mailbox.create(name)
    mailbox.deliver(order(1), name)
    typed = unicodedata.normalize("NFD", name.upper())
    orders = await reading(folder=typed, on_success={"move_to": f"{name}/Übrig"}, create_folders=True)
    assert await orders.poll() == [1]
    await orders.source.apply(orders.reader.on_success, mailbox.uidvalidity(name), ["1"])
    assert (mailbox.uids(name), mailbox.uids(f"{name}/Übrig")) == ([], [1])


async def test_a_badly_encoded_folder_elsewhere_does_no_harm(reading, proxy):
    proxy.rewrite(rb"^(\* LIST .*)", rb'\1* LIST () "/" "R&D"\r\n* LIST () NIL {2}\r\n' + "ü\r\n".encode())
    with pytest.raises(ConfigError, match=r'folder "Ordres" does not exist on server "shop". It has: INBOX, R&D\.'):
        await (await reading(folder="Ordres")).poll()


async def test_a_slash_becomes_the_servers_delimiter_and_folders_may_live_beneath_the_inbox(reading):
    layout = "mail_location = maildir:~/mail\nnamespace inbox {\n separator = .\n prefix = INBOX.\n}"
    with Dovecot(layout) as dovecot:
        mailbox = dovecot.mailbox()
        mailbox.create("INBOX.Shop.Orders")
        for uid, destination in enumerate(["Shop/Done", "Done"], 1):
            mailbox.deliver(order(1), "INBOX.Shop.Orders")
            options = {"on_success": {"move_to": destination}, "create_folders": True}
            orders = await reading(account=mailbox, folder="Shop/Orders", **options)
            assert await orders.poll() == [uid]
            await orders.source.apply(orders.reader.on_success, mailbox.uidvalidity("INBOX.Shop.Orders"), [str(uid)])
        assert (mailbox.uids("INBOX.Shop.Done"), mailbox.uids("INBOX.Done")) == ([1], [1])


async def test_one_folder_under_two_names_is_refused(reading, mailbox):
    mailbox.create("INBOX/Orders")
    await (first := await reading(folder="Orders")).poll()
    with pytest.raises(ConfigError, match='Give both folder = "INBOX/Orders"'):
        await (await reading(folder="INBOX/Orders", beside=first)).poll()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"on_success": {"move_to": "Done"}}, "create_folders = true"),
        ({"on_failure": {"move_to": "Failed"}}, "create_folders = true"),
        ({"on_success": {"move_to": "Shop/Done"}, "create_folders": True}, 'folder "Shop" does not exist'),
    ],
)
async def test_no_mail_is_taken_while_there_is_nowhere_to_put_it(options, said, reading, mailbox, proxy):
    mailbox.deliver(order(1))
    with pytest.raises(ConfigError, match=said):
        await (await reading(**options)).poll()
    assert not proxy.sent("FETCH|CREATE")


async def test_a_folder_is_created_only_when_mail_is_moved_and_a_refusal_says_why(reading, mailbox, proxy):
    mailbox.deliver(order(1))
    orders = await reading(on_success={"move_to": "Done"}, create_folders=True)
    await orders.check()
    await orders.poll()
    assert not proxy.sent("CREATE")
    proxy.answer("^CREATE", "TAG NO [NOPERM] Permission denied")
    with pytest.raises(ConfigError, match="Permission denied"):
        await orders.confirm([1], mailbox)
    assert mailbox.flags() == {1: set()}


async def test_a_read_only_folder_is_named_as_the_fault(reading, mailbox, proxy):
    proxy.rewrite(rb"READ-WRITE", b"READ-ONLY")
    with pytest.raises(ConfigError, match="read-only"):
        await (await reading()).confirm([1], mailbox)
