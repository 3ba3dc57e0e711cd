"""Asks for an access token in each of the ways supported. It blocks, so it is run in a thread."""

import importlib
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote_plus

from mailferry.config.mail_servers import MailServer
from mailferry.config.oauth import OAuth
from mailferry.config.values import Secret
from mailferry.errors import ConfigError
from mailferry.sources.oauth.endpoint import Endpoint

_MICROSOFT_SCOPE = "https://outlook.office365.com/.default"
_GOOGLE_SCOPE = "https://mail.google.com/"
_GOOGLE_TOKEN_URL = "https://oauth2.googleapis.com/token"
_UNSTATED_LIFE = 600
_LIBRARIES = {"microsoft_application": "msal", "google_service_account": "google.auth", "google_user": "google.auth"}


class Granted(NamedTuple):
    token: str
    life: float
    grants_nothing: bool = False


class Grants:
    """Secrets are read for each request, so one that is replaced in its file needs no restart."""

    def __init__(self, label: str, server: MailServer, oauth: OAuth) -> None:
        self._label = label
        self._server = server
        self._oauth = oauth
        self._flow = oauth.flow(server.provider)
        self._successors: dict[str, str] = {}
        if self._flow in _LIBRARIES:
            importlib.import_module(_LIBRARIES[self._flow])

    def obtain(self) -> Granted:
        oauth = self._oauth
        secrets = [_reveal(oauth.client_secret), _reveal(oauth.refresh_token), *self._successors.values()]
        with Endpoint(self._label, oauth, self._server.connect_timeout, secrets) as endpoint:
            if self._flow == "microsoft_application":
                return self._from_microsoft(endpoint)
            return self._from_anyone(endpoint) if self._flow == "generic" else self._from_google(endpoint)

    def _from_microsoft(self, endpoint: Endpoint) -> Granted:
        import jwt
        import msal

        oauth = self._oauth
        proof = self._certificate(oauth.certificate) if oauth.certificate else _reveal(oauth.client_secret)
        try:
            # Without discovery or regions, msal speaks to the authority and to nobody else.
            application = msal.ConfidentialClientApplication(
                oauth.client_id,
                proof,
                authority=f"{oauth.authority.rstrip('/')}/{oauth.tenant}",
                http_client=endpoint,
                instance_discovery=False,
                azure_region=False,
            )
        except KeyError:
            raise ConfigError(f"{self._label}: oauth.authority does not answer as one. Check its address.") from None
        granted = self._granted(application.acquire_token_for_client((oauth.scope or _MICROSOFT_SCOPE).split()))
        # Once consent is withdrawn Microsoft still issues tokens, but with no roles. This only explains a refusal.
        try:
            claims = jwt.decode(granted.token, options={"verify_signature": False})
        except jwt.InvalidTokenError:
            return granted
        return granted._replace(grants_nothing=not claims.get("roles"))

    def _certificate(self, path: Path) -> dict[str, str]:
        from cryptography import x509
        from cryptography.hazmat.primitives import serialization as pem
        from cryptography.hazmat.primitives.serialization import pkcs12

        password = _reveal(self._oauth.certificate_password).encode() or None
        key: Any
        try:
            content = path.read_bytes()
            if b"-----BEGIN" in content:
                key = pem.load_pem_private_key(content, password)
                chain = x509.load_pem_x509_certificates(content)
                certificate = next((each for each in chain if each.public_key() == key.public_key()), None)
            else:
                key, certificate, _ = pkcs12.load_key_and_certificates(content, password)
        except OSError as error:
            raise ConfigError(f"{self._label}: cannot read oauth.certificate {path}: {error.strerror}.") from None
        except TypeError, ValueError:
            key = certificate = None
        if not (key and certificate):
            raise ConfigError(
                f"{self._label}: oauth.certificate {path} does not open as a private key with its certificate. "
                "Check the file and certificate_password."
            )
        return {
            "private_key": key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode(),
            "public_certificate": certificate.public_bytes(pem.Encoding.PEM).decode(),
        }

    def _from_google(self, endpoint: Endpoint) -> Granted:
        from google.auth.exceptions import RefreshError
        from google.auth.transport.requests import Request

        credentials = self._google_credentials()
        try:
            credentials.refresh(Request(endpoint))
        except RefreshError:
            return self._granted({})
        life = credentials.expiry and (credentials.expiry.replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()
        return self._granted({"access_token": credentials.token, "expires_in": life})

    def _google_credentials(self) -> Any:
        from google.oauth2 import credentials, service_account

        oauth = self._oauth
        scopes, token_url = (oauth.scope or _GOOGLE_SCOPE).split(), oauth.token_url or _GOOGLE_TOKEN_URL
        if not oauth.service_account:
            return credentials.Credentials(  # type: ignore[no-untyped-call]
                None,
                _reveal(oauth.refresh_token),
                token_uri=token_url,
                client_id=oauth.client_id,
                client_secret=_reveal(oauth.client_secret),
                scopes=scopes,
            )
        try:
            key = json.loads(oauth.service_account.reveal().encode()) | {"token_uri": token_url}
            return service_account.Credentials.from_service_account_info(  # type: ignore[no-untyped-call]
                key, scopes=scopes, subject=self._server.username
            )
        except TypeError, ValueError:
            raise ConfigError(
                f"{self._label}: oauth.service_account is not a service account's JSON key. "
                'Name the downloaded key as { file = "key.json" }.'
            ) from None

    def _from_anyone(self, endpoint: Endpoint) -> Granted:
        """RFC 6749, sections 4.4 and 6. Basic is the one way of proving a client that every endpoint must accept."""
        oauth = self._oauth
        configured, secret = _reveal(oauth.refresh_token), _reveal(oauth.client_secret)
        form = {
            "grant_type": "refresh_token" if configured else "client_credentials",
            "refresh_token": self._successors.get(configured, configured) or None,
            "client_id": None if secret else oauth.client_id,
            "scope": oauth.scope,
        }
        basic = (quote_plus(oauth.client_id or ""), quote_plus(secret)) if secret else None
        answer = endpoint.post(oauth.token_url or "", form, auth=basic, headers={"Accept": "application/json"}).json()
        if configured and (successor := answer.get("refresh_token")):
            self._successors = {configured: str(successor)}
        return self._granted(answer)

    def _granted(self, answer: dict[str, Any]) -> Granted:
        try:
            if token := answer.get("access_token"):
                return Granted(str(token), max(float(answer.get("expires_in") or _UNSTATED_LIFE), 1))
        except TypeError, ValueError:
            pass
        raise ConfigError(f"{self._label}: the token endpoint gave no usable access token. Check its address.")


def _reveal(secret: Secret | None) -> str:
    return secret.reveal().strip() if secret else ""
