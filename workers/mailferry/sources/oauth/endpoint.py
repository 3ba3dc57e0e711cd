"""The HTTP session that every flow uses, so that a token endpoint's answers are judged in one place."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

import requests

from mailferry.config.oauth import OAuth
from mailferry.errors import ConfigError, MailferryError, Outage
from mailferry.sources.oauth import ConsentRevoked, LoginRefused

# RFC 6749, section 5.2, and OpenID Connect's additions. Google says unauthorized_client when delegation is withdrawn.
_CONSENT = {"invalid_grant", "unauthorized_client", "access_denied", "consent_required", "interaction_required"}
_APPLICATION_REMOVED = "AADSTS7000229"  # Microsoft calls this invalid_client
_PASSING = {"temporarily_unavailable", "server_error", "internal_failure"}


class Endpoint(requests.Session):
    """Raises our own errors, which pass through msal and google-auth untouched."""

    def __init__(self, label: str, oauth: OAuth, timeout: float, secrets: Iterable[str]) -> None:
        super().__init__()
        self._label = label
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        # Given with each request, since REQUESTS_CA_BUNDLE would override the session's own `verify`.
        verify = str(oauth.ca_file) if oauth.ca_file else True
        self._always: dict[str, Any] = {"timeout": timeout, "allow_redirects": False, "verify": verify}

    def request(self, method: Any, url: Any, *arguments: Any, **options: Any) -> requests.Response:
        parts = urlsplit(url)
        subject = f"{self._label}: the token endpoint at {parts.hostname}"
        if parts.scheme != "https":
            raise ConfigError(f"{subject} is not encrypted. Use an https:// address.")
        try:
            response = super().request(method, url, *arguments, **options | self._always)
        except requests.RequestException as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ConfigError(
                    f"{subject} has a certificate that is not trusted. Check its address, or set oauth.ca_file."
                ) from None
            if "X509" in str(error):
                raise ConfigError(f"{self._label}: oauth.ca_file holds no PEM certificates.") from None
            raise Outage(f"{subject} cannot be reached ({type(error).__name__}).") from None
        except OSError:
            raise ConfigError(f"{self._label}: oauth.ca_file cannot be read. Check its path.") from None
        try:
            answer = response.json()
        except ValueError:
            answer = None
        if response.status_code != 200 or not isinstance(answer, dict) or "error" in answer:
            raise self._fault(subject, response, answer if isinstance(answer, dict) else {})
        return response

    def _fault(self, subject: str, response: requests.Response, answer: dict[str, Any]) -> MailferryError:
        status, code = response.status_code, str(answer.get("error", ""))
        said = f"{code}: {answer.get('error_description', '')}".strip(": ")
        for secret in self._secrets:
            said = said.replace(secret, "...")
        # Microsoft ends with ids and a time, which would make every repeat of the error look new.
        said = "".join(said.splitlines()[:1]).partition(" Trace ID:")[0][:300] or f"HTTP {status}"
        if status >= 500 or status in (408, 429) or code in _PASSING:
            wait = response.headers.get("Retry-After", "")
            return Outage(f"{subject} is unavailable ({said}).", min(int(wait), 3600) if wait.isdecimal() else 0)
        if code in _CONSENT or _APPLICATION_REMOVED in said:
            return ConsentRevoked(
                f"{subject} says that consent was revoked, has expired or was never given ({said}). "
                "Grant it again; a refresh_token must then be replaced."
            )
        if code:
            return LoginRefused(f"{subject} refused the application ({said}). Check the oauth settings.")
        return ConfigError(f"{subject} does not answer as one ({said}). Check its address.")
