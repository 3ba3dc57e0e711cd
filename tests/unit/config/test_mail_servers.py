import pytest
from pydantic import ValidationError

from mailferry.config.mail_servers import ImapServer, Pop3Server

MICROSOFT = {"tenant": "contoso.example", "client_id": "app", "client_secret": {"env": "UNSET"}}


def test_a_provider_fills_in_what_is_not_given():
    gmail = {"provider": "gmail", "username": "a", "password": "b"}
    imap = ImapServer(protocol="imap", **gmail)
    assert (imap.address, imap.daily_bytes) == (("imap.gmail.com", 993), 2_000_000_000)
    assert Pop3Server(protocol="pop3", **gmail).address == ("pop.gmail.com", 995)
    assert ImapServer(protocol="imap", host="::1", **gmail).host == "::1"
    microsoft = ImapServer(protocol="imap", provider="microsoft365", username="a", oauth=MICROSOFT)
    assert microsoft.address == ("outlook.office365.com", 993)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "either password or oauth"),
        ({"password": "b", "oauth": MICROSOFT}, "either password or oauth"),
        ({"password": "b", "provider": "microsoft365"}, "accepts no passwords"),
        ({"password": "b", "host": "mail.example.com:993"}, "port has a key of its own"),
        ({"password": "b", "host": "mail..example.com"}, "expected a name"),
        ({"provider": "microsoft365", "oauth": {"client_id": "a", "client_secret": "b"}}, "needs tenant"),
        ({"provider": "gmail", "oauth": {"client_id": "a"}}, "client_secret and refresh_token"),
        ({"oauth": MICROSOFT | {"certificate": "a.pem"}}, "either client_secret or certificate"),
        ({"oauth": MICROSOFT | {"refresh_token": "a"}}, "refresh_token means nothing"),
        ({"oauth": {"client_id": "a", "token_url": "https://id.example"}}, "client_secret or refresh_token"),
        ({"oauth": {"client_id": "a", "client_secret": "b", "token_url": "http://id.example"}}, "https://"),
    ],
)
def test_a_login_that_cannot_work_is_refused_with_the_reason(options, said):
    with pytest.raises(ValidationError, match=said):
        ImapServer(**{"protocol": "imap", "host": "mail.example.com", "username": "a"} | options)
