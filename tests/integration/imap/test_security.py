"""TLS, STARTTLS and logins."""

import logging

import pytest

from mailferry.errors import ConfigError, Outage
from mailferry.sources.login import LoginRefused
from tests.services.dovecot import Dovecot
from tests.services.site import order


def secured(mailbox, security, **options):
    port = mailbox.tls_port if security == "tls" else mailbox.port
    return {"security": security, "port": port, "ca_file": str(mailbox.ca_file), **options}


@pytest.mark.parametrize("security", ["tls", "starttls"])
async def test_mail_is_read_over_a_verified_link(security, reading, mailbox, caplog):
    mailbox.deliver(order(1, subject="Confidential"))
    orders = await reading(account=mailbox, server=secured(mailbox, security))
    with caplog.at_level(logging.DEBUG):
        assert await orders.poll() == [1]
    assert "verify the TLS certificate" in await orders.check()
    assert mailbox.password not in caplog.text
    assert "Confidential" not in caplog.text


@pytest.mark.parametrize("security", ["tls", "starttls"])
async def test_an_unknown_authority_is_refused(security, reading, mailbox):
    with pytest.raises(ConfigError, match=r"not trusted.*ca_file"):
        await (await reading(account=mailbox, server=secured(mailbox, security, ca_file=None))).poll()


@pytest.mark.parametrize("security", ["tls", "starttls"])
async def test_a_certificate_for_another_name_is_refused(security, reading, mailbox):
    another_spelling_of_loopback = "127.1"
    server = secured(mailbox, security, host=another_spelling_of_loopback)
    with pytest.raises(ConfigError, match="mismatch"):
        await (await reading(account=mailbox, server=server)).poll()


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (lambda proxy: proxy.answer("STARTTLS", "TAG BAD unknown command"), "does not offer STARTTLS"),
        (lambda proxy: proxy.rewrite(rb"(Begin TLS.*)", rb"\1* OK injected"), "does not offer STARTTLS"),
        (lambda proxy: proxy.rewrite(rb"^\* OK", b"* PREAUTH"), "did not greet us"),
    ],
)
async def test_starttls_never_falls_back_to_plain_text(script, said, reading, proxy):
    script(proxy)
    with pytest.raises((ConfigError, Outage), match=said):
        await (await reading(server={"security": "starttls"})).poll()
    assert set(proxy.commands) <= {"STARTTLS", "LOGOUT"}


async def test_tls_to_a_plain_port_sends_no_password_and_names_the_slip(reading, mailbox, proxy):
    with pytest.raises(ConfigError, match=r'does not speak TLS.*"starttls"'):
        await (await reading(server={"security": "tls"})).poll()
    assert not proxy.sent(mailbox.password)


async def test_a_server_that_forbids_plain_logins_is_not_sent_the_password(reading, mailbox, proxy):
    proxy.hide("AUTH=PLAIN")
    proxy.advertise("LOGINDISABLED")
    with pytest.raises(ConfigError, match="starttls"):
        await (await reading()).poll()
    assert not proxy.sent(f"{mailbox.password}|AUTHENTICATE")


async def test_sasl_plain_stands_in_for_a_disabled_login(reading, proxy):
    proxy.advertise("LOGINDISABLED")
    await (await reading()).poll()
    assert proxy.sent("^(LOGIN|AUTHENTICATE)") == ["AUTHENTICATE PLAIN"]


async def test_a_wrong_password_is_tried_once_for_all_readers_and_never_repeated_back(reading, proxy):
    proxy.answer("^LOGIN", r'TAG NO [AUTHENTICATIONFAILED] "a\"b" is wrong, try again later')
    first = await reading(server={"password": 'a"b'})
    for each in (first, await reading(server={"password": 'a"b'}, beside=first)):
        with pytest.raises(LoginRefused, match=r'"\.\.\." is wrong'):
            await each.poll()
    assert len(proxy.sent("^LOGIN")) == 1


async def test_any_password_can_be_sent(reading):
    passwords = {"quotes": 'a"b\\c{5}', "accents": "pässwörd€"}
    dovecot = Dovecot()
    (listed := dovecot.folder / "passwords").write_text("".join(f"{u}:{{PLAIN}}{p}\n" for u, p in passwords.items()))
    dovecot.extra = f"passdb {{\n driver = passwd-file\n args = {listed}\n}}"
    with dovecot:
        for username, password in passwords.items():
            orders = await reading(account=dovecot.mailbox(username), server={"password": password})
            assert f"log in as {username}" in await orders.check()
