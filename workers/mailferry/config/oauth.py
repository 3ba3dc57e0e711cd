"""How an account gets its OAuth 2 access tokens."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from mailferry.config.values import ConfigPath, Options, Secret

Flow = Literal["microsoft_application", "google_service_account", "google_user", "generic"]
Provider = Literal["microsoft365", "gmail"]

# For each flow: what it is called in errors, the options it needs, and those it may have as well.
_FLOWS: dict[Flow, tuple[str, set[str], set[str]]] = {
    "microsoft_application": (
        "a Microsoft application",
        {"tenant", "client_id"},
        {"client_secret", "certificate", "certificate_password", "authority"},
    ),
    "google_service_account": ("a Google service account", {"service_account"}, {"token_url"}),
    "google_user": ("a Google refresh token", {"client_id", "client_secret", "refresh_token"}, {"token_url"}),
    "generic": ("a generic token endpoint", {"token_url", "client_id"}, {"client_secret", "refresh_token"}),
}


def _encrypted(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" or not parts.hostname or "@" in parts.netloc:
        raise ValueError("expected an https:// address with no password in it")
    return url


HttpsUrl = Annotated[str, AfterValidator(_encrypted)]


class OAuth(Options):
    tenant: str | None = Field(None, pattern=r"^[\w.-]+$")
    """Microsoft: the directory's ID or domain."""
    client_id: str | None = Field(None, min_length=1)
    """The application's ID."""
    client_secret: Secret | None = None
    """The application's secret."""
    certificate: ConfigPath | None = None
    """Microsoft, instead of `client_secret`: a `.pfx` file, or a PEM file with the key and its certificate."""
    certificate_password: Secret | None = None
    """Opens `certificate`, if it is encrypted."""
    service_account: Secret | None = None
    """Google: the JSON key of a service account with domain-wide delegation."""
    refresh_token: Secret | None = None
    """From a person's consent."""
    authority: HttpsUrl = "https://login.microsoftonline.com"
    """Microsoft: where to sign in. National clouds have their own."""
    token_url: HttpsUrl | None = None
    """The token endpoint. Google's is known."""
    scope: str | None = None
    """Separated by spaces. Microsoft's and Google's are known."""
    ca_file: ConfigPath | None = None
    """Certificates to trust for the token endpoint, instead of the public authorities."""

    @model_validator(mode="after")
    def _one_proof(self) -> Self:
        if self.tenant and bool(self.client_secret) == bool(self.certificate):
            raise ValueError("a Microsoft application needs either client_secret or certificate. Give one of them")
        return self

    def flow(self, provider: Provider | None) -> Flow:
        if self.service_account:
            return "google_service_account"
        if provider == "gmail":
            return "google_user"
        if self.tenant or (provider == "microsoft365" and not self.token_url):
            return "microsoft_application"
        return "generic"

    def check(self, provider: Provider | None) -> None:
        flow = self.flow(provider)
        what, needed, optional = _FLOWS[flow]
        given = {name for name in self.model_fields_set if getattr(self, name) is not None}
        if missing := needed - given:
            raise ValueError(f"oauth needs {' and '.join(sorted(missing))} for {what}")
        if stray := given - needed - optional - {"scope", "ca_file"}:
            raise ValueError(f"oauth.{min(stray)} means nothing for {what}. Remove it")
        if flow == "generic" and not (self.client_secret or self.refresh_token):
            raise ValueError(f"oauth needs client_secret or refresh_token for {what}")
