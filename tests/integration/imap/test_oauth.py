"""OAuth 2 against a loopback token server and Dovecot's XOAUTH2."""

import asyncio
import logging
import socket
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from mailferry.errors import ConfigError, Outage
from mailferry.sources.login import ConsentRevoked, LoginRefused
from tests.services import wait_until
from tests.services.oauth import CLIENT_SECRET, REFRESH_TOKEN, application_key, private_pem
from tests.services.scripted_imap import ScriptedImap
from tests.services.site import order

MICROSOFT, GOOGLE = "https://outlook.office365.com/.default", "https://mail.google.com/"
SCOPES = {
    "microsoft secret": MICROSOFT,
    "microsoft certificate": MICROSOFT,
    "google service account": GOOGLE,
    "google refresh token": GOOGLE,
    "generic refresh token": None,
    "generic client": "mail",
}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Should a library ever look elsewhere, the test fails before a packet leaves."""
    resolve = socket.getaddrinfo

    def checked(host, *arguments, **options):
        assert host in ("127.0.0.1", "localhost")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", checked)


@pytest.fixture
def signing_in(reading, tokens, tmp_path):
    async def open_reader(flow, *, server=None, **oauth):
        options = tokens.options(flow, tmp_path)
        options["oauth"] |= oauth
        return await reading(account=tokens.mailbox(), server=options | (server or {}))

    return open_reader


@pytest.mark.parametrize("flow", SCOPES)
async def test_each_flow_reads_mail_with_one_token_and_logs_no_secret(flow, signing_in, tokens, caplog):
    tokens.mailbox().deliver(order(1))
    orders = await signing_in(flow)
    with caplog.at_level(logging.DEBUG):
        assert await orders.poll() == [1]
        assert "get an access token" in await orders.check()
    (request,) = tokens.requests
    assert request.get("scope", request.get("claims", {}).get("scope")) == SCOPES[flow]
    for secret in (CLIENT_SECRET, REFRESH_TOKEN, *tokens.issued, "PRIVATE KEY"):
        assert secret not in caplog.text


async def test_a_service_account_acts_as_the_mailbox_owner(signing_in, tokens):
    await (await signing_in("google service account")).check()
    claims = tokens.requests[0]["claims"]
    assert (claims["iss"], claims["sub"]) == ("robot@project.example", tokens.username)


async def test_a_shared_mailbox_is_named_in_the_login_alone(signing_in, tokens):
    other = await signing_in("microsoft secret", server={"username": "not-granted@example.com"})
    with pytest.raises(LoginRefused, match=r"may open the mailbox of not-granted@example\.com"):
        await other.check()
    assert "not-granted" not in str(tokens.requests)


@pytest.mark.parametrize("form", ["pfx", "pem"])
async def test_an_encrypted_certificate_opens_only_with_its_password(form, signing_in, tokens, tmp_path):
    key, certificate = application_key()
    (path := tmp_path / f"locked.{form}").write_bytes(
        pkcs12.serialize_key_and_certificates(b"", key, certificate, None, serialization.BestAvailableEncryption(b"pw"))
        if form == "pfx"
        else private_pem(b"pw") + certificate.public_bytes(serialization.Encoding.PEM)
    )
    await (await signing_in("microsoft certificate", certificate=str(path), certificate_password="pw")).check()
    assert tokens.requests[0]["claims"]["aud"] == f"{tokens.url}/contoso/oauth2/v2.0/token"
    with pytest.raises(ConfigError, match="certificate_password"):
        await (await signing_in("microsoft certificate", certificate=str(path))).check()


async def test_connections_are_replaced_before_their_token_expires(signing_in, tokens, watching):
    tokens.life, tokens.rotates = 2, True
    with ScriptedImap(tokens.dovecot.port) as proxy:
        orders = await signing_in("generic refresh token", server={"port": proxy.port})
        await orders.poll()
        woken, task = watching(orders)

        def logins():
            return len(proxy.sent("^AUTHENTICATE XOAUTH2"))

        await asyncio.to_thread(wait_until, lambda: logins() >= 4 or task.done())  # the poll's, then three for IDLE
        assert not task.done()
        assert len(tokens.requests) >= 3
        woken.clear()
        before = logins()
        tokens.mailbox().deliver(order(1))
        await asyncio.wait_for(woken.wait(), 30)
        assert await orders.poll() == [1]
        assert logins() > before
    assert len({request["refresh_token"] for request in tokens.requests}) == len(tokens.requests)


async def test_a_token_that_is_still_good_outlasts_an_outage_of_its_endpoint(signing_in, tokens):
    orders = await signing_in("generic client")
    await orders.check()
    orders.source._account.login._token.renew_at = 0
    tokens.failure = 503, "<html>"
    await orders.check()
    assert len(tokens.requests) == 2


async def test_a_token_withdrawn_early_is_replaced(signing_in, tokens):
    orders = await signing_in("microsoft secret")
    await orders.check()
    tokens.issued.clear()
    with pytest.raises(Outage, match="no longer accepted"):
        await orders.check()
    await orders.check()
    assert len(tokens.requests) == 2


@pytest.mark.parametrize(
    ("flow", "error", "description"),
    [
        ("google refresh token", "invalid_grant", "Token has been expired or revoked."),
        ("google service account", "unauthorized_client", "Client is unauthorized to retrieve access tokens"),
        ("microsoft secret", "invalid_client", "AADSTS7000229: missing service principal.\r\nTrace ID: 1"),
        ("generic refresh token", "invalid_grant", f"Unknown token {REFRESH_TOKEN}"),
    ],
)
async def test_revoked_consent_has_a_name(flow, error, description, signing_in, tokens):
    tokens.failure = 400, {"error": error, "error_description": description}
    with pytest.raises(ConsentRevoked, match=error) as raised:
        await (await signing_in(flow)).poll()
    assert raised.value.code == "consent_revoked"
    assert REFRESH_TOKEN not in str(raised.value)
    assert "Trace ID" not in str(raised.value)


async def test_a_microsoft_token_without_roles_is_revoked_consent(signing_in, tokens):
    tokens.roles = []
    with pytest.raises(ConsentRevoked, match="AccessAsApp"):
        await (await signing_in("microsoft secret")).poll()


@pytest.mark.parametrize("flow", ["microsoft secret", "google refresh token", "generic client"])
async def test_each_fault_of_the_endpoint_gets_its_own_reaction(flow, signing_in, tokens):
    with pytest.raises(LoginRefused, match=r"invalid_client: Bad secret \.\.\."):
        await (await signing_in(flow, client_secret="mistyped")).check()
    with pytest.raises(ConfigError, match="not trusted"):
        await (await signing_in(flow, ca_file=None)).check()
    orders = await signing_in(flow)
    tokens.failure = 429, {"error": "slow_down"}
    with pytest.raises(Outage) as raised:
        await orders.check()
    assert raised.value.retry_after == 7
    for answer in ("<html>", {}):
        tokens.failure = 200, answer
        with pytest.raises(ConfigError, match="Check its address"):
            await orders.check()


async def test_slips_in_the_set_up_are_named(signing_in, tmp_path):
    (tmp_path / "empty").write_text("nothing")
    for flow, oauth, said in [
        ("microsoft secret", {"tenant": "contosso"}, "AADSTS90002"),
        ("microsoft certificate", {"certificate": str(tmp_path / "absent")}, "No such file"),
        ("google service account", {"service_account": "key.json"}, "file = "),
        ("generic client", {"ca_file": str(tmp_path / "absent")}, "ca_file"),
        ("generic client", {"ca_file": str(tmp_path / "empty")}, "ca_file"),
    ]:
        with pytest.raises(ConfigError, match=said):
            await (await signing_in(flow, **oauth)).check()


async def test_a_server_without_xoauth2_is_never_sent_the_token(reading, tokens, proxy):
    with pytest.raises(ConfigError, match="XOAUTH2"):
        await (await reading(server=tokens.options("generic client"))).check()
    assert not proxy.sent("AUTHENTICATE|LOGIN")


async def test_a_missing_library_names_the_extra(signing_in, monkeypatch):
    monkeypatch.setitem(sys.modules, "msal", None)
    with pytest.raises(ConfigError, match=r"needs msal.*mailferry\[oauth\]"):
        await (await signing_in("microsoft secret")).check()
