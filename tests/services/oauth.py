"""A loopback token server in the shapes of Microsoft's, Google's and RFC 6749's, and a Dovecot that trusts it."""

import base64
import json
import secrets
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote_plus

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from mailferry.embedded.ports import LOOPBACK
from tests.services.dovecot import Dovecot

CLIENT_SECRET = "s3cret~of+the:client"
REFRESH_TOKEN = "1//first-refresh-token"

_DOVECOT = """\
auth_mechanisms = plain xoauth2
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {settings}
}}
"""
_SETTINGS = """\
introspection_mode = post
introspection_url = http://{host}:{port}/introspect
username_attribute = email
active_attribute = active
active_value = true
"""


@cache
def application_key() -> tuple[rsa.RSAPrivateKey, x509.Certificate]:
    key = rsa.generate_private_key(65537, 2048)
    name, now = x509.Name.from_rfc4514_string("CN=mailferry"), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
    return key, builder.sign(key, hashes.SHA256())


def private_pem(password: bytes = b"") -> bytes:
    encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return application_key()[0].private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


class TokenServer:
    """Checks secrets and signatures, and issues tokens for `username` that last `life` seconds."""

    def __init__(self, dovecot: Dovecot) -> None:
        self.dovecot = dovecot
        self.ca_file = dovecot.ca_file
        self._secured, self._plain = (_Server(self) for _ in range(2))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(dovecot.ca_file, dovecot.folder / "key.pem")
        self._secured.socket = context.wrap_socket(self._secured.socket, server_side=True)
        self.url = f"https://{LOOPBACK}:{self._secured.server_port}"
        self.reset()

    def reset(self) -> None:
        self.username = f"{secrets.token_hex(8)}@example.com"
        self.life: int = 3600
        self.roles = ["IMAP.AccessAsApp"]
        self.refresh_token = REFRESH_TOKEN
        self.rotates = False
        self.failure: tuple[int, dict | str] | None = None
        """The status and body with which to answer every request for a token."""
        self.requests: list[dict] = []
        """Each one's form, with the claims of any assertion under `claims`."""
        self.issued: dict[str, float] = {}

    def mailbox(self):
        return self.dovecot.mailbox(self.username)

    def options(self, flow: str, folder: Path | None = None) -> dict:
        """A server's `provider` and `oauth`, with every address on loopback."""
        ours = {"ca_file": str(self.ca_file), "token_url": f"{self.url}/token"}
        client = {"client_id": "app", "client_secret": CLIENT_SECRET}
        microsoft = {"ca_file": str(self.ca_file), "authority": self.url, "tenant": "contoso", "client_id": "app"}
        match flow:
            case "microsoft secret":
                return {"provider": "microsoft365", "oauth": microsoft | client}
            case "microsoft certificate":
                certificate = application_key()[1].public_bytes(serialization.Encoding.PEM)
                (path := folder / "app.pem").write_bytes(certificate + private_pem())
                return {"provider": "microsoft365", "oauth": microsoft | {"certificate": str(path)}}
            case "google service account":
                key = {"client_email": "robot@project.example", "private_key": private_pem().decode()}
                (path := folder / "key.json").write_text(json.dumps(key), "utf-8-sig")
                return {"provider": "gmail", "oauth": ours | {"service_account": {"file": str(path)}}}
            case "google refresh token":
                return {"provider": "gmail", "oauth": ours | client | {"refresh_token": REFRESH_TOKEN}}
            case "generic refresh token":
                return {"oauth": ours | {"client_id": "app", "refresh_token": REFRESH_TOKEN}}
            case "generic client":
                return {"oauth": ours | client | {"scope": "mail"}}
        raise ValueError(flow)

    def respond(self, path: str, form: dict, authorization: str) -> tuple[int, dict | str]:
        if path == "/contoso/v2.0/.well-known/openid-configuration":
            base = f"{self.url}/contoso/oauth2/v2.0"
            return 200, {"authorization_endpoint": f"{base}/authorize", "token_endpoint": f"{base}/token"}
        if path == "/introspect":
            expiry = self.issued.get(form["token"], 0)
            return 200, {"active": "true" if expiry > time.time() else "false", "email": self.username}
        if not path.endswith("/token"):
            return 400, {"error": "invalid_tenant", "error_description": "AADSTS90002: Tenant not found."}
        if authorization:
            form["client_secret"] = unquote_plus(base64.b64decode(authorization[6:]).decode().partition(":")[2])
        if assertion := form.get("client_assertion") or form.get("assertion"):
            public = jwt.Key.load(application_key()[0].public_key(), jwt.get_unverified_header(assertion)["alg"])
            form["claims"] = jwt.decode(assertion, public, ["RS256", "PS256"], {"verify_aud": False}, leeway=5)
        self.requests.append(form)
        return self.failure or self._grant(form)

    def _grant(self, form: dict) -> tuple[int, dict]:
        proven = "claims" in form or "refresh_token" in form
        if form.get("client_secret", CLIENT_SECRET if proven else None) != CLIENT_SECRET:
            return 401, {"error": "invalid_client", "error_description": f"Bad secret {form.get('client_secret')}"}
        if form.get("refresh_token", self.refresh_token) != self.refresh_token:
            return 400, {"error": "invalid_grant", "error_description": "Token has been expired or revoked."}
        claims = {"jti": secrets.token_hex(8)} | ({"roles": self.roles} if self.roles else {})
        token = jwt.encode(claims, jwt.Key.from_secret(secrets.token_bytes(32), "HS256"))
        if self.roles:
            self.issued[token] = time.time() + self.life
        answer = {"access_token": token, "token_type": "Bearer", "expires_in": self.life}
        if self.rotates:
            self.refresh_token = answer["refresh_token"] = secrets.token_hex(8)
        return 200, answer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        status, answer = self.server.tokens.respond(self.path, form, self.headers.get("Authorization", ""))
        body = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    def __init__(self, tokens: TokenServer) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.tokens = tokens


@contextmanager
def token_server() -> Iterator[TokenServer]:
    """Its Dovecot takes passwords too, for the test's own client."""
    dovecot = Dovecot()
    tokens = TokenServer(dovecot)
    settings = dovecot.folder / "oauth2.conf"
    settings.write_text(_SETTINGS.format(host=LOOPBACK, port=tokens._plain.server_port))
    settings.chmod(0o644)
    dovecot.extra = _DOVECOT.format(settings=settings)
    for server in (tokens._secured, tokens._plain):
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        with dovecot:
            yield tokens
    finally:
        for server in (tokens._secured, tokens._plain):
            server.shutdown()
            server.server_close()
