"""POSTs records, signed as the Standard Webhooks specification describes."""

import asyncio
import base64
import hmac
import logging
import math
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx

from mailferry.config.writers import WebhookOptions
from mailferry.contracts.records import ParsedEmail
from mailferry.errors import BadEmail, ConfigError, Outage
from mailferry.store import receipts
from mailferry.writers.clients import Clients, verifying_context
from mailferry.writers.feed import Feed
from mailferry.writers.messages import Message, deliver, messages, not_confirmed, require_success

# They log each request's URL, which often holds a token.
logging.getLogger("httpx").setLevel(logging.WARNING)
logging.getLogger("httpcore").setLevel(logging.WARNING)

_LONGEST_ANSWER = 4_000_000
_LONGEST_PAUSE = 86_400
# These say that the receiver will have no email from us, not that this one is bad.
_NOT_NOW = {
    **dict.fromkeys((401, 403, 407), "Check the writer's secret and headers."),
    **dict.fromkeys((404, 405, 410), "Check the writer's url."),
    **dict.fromkeys((408, 423, 425, 429, *range(500, 600)), "It will be tried again."),
}


class _Http:
    def __init__(self, context: ssl.SSLContext) -> None:
        self.client = httpx.AsyncClient(verify=context, limits=httpx.Limits(max_keepalive_connections=32))
        self.paused_until: dict[httpx.URL, float] = {}

    async def close(self) -> None:
        await self.client.aclose()


class WebhookWriter:
    def __init__(self, feed: Feed, options: WebhookOptions, clients: Clients) -> None:
        self.name = options.name
        self._feed, self._options, self._clients = feed, options, clients
        self._turns = asyncio.Semaphore(options.concurrency)

    async def write(self, emails: Sequence[ParsedEmail]) -> dict[int, BadEmail]:
        with self._feed.named_in_errors():
            url, key, headers = self._settings()

            async def send(email: ParsedEmail) -> None:
                for message in messages(self._feed, self._options, email):
                    async with self._turns:
                        await self._post(url, headers | _signed(message, key), message.body)

            ledger = self._clients.ledger
            emails = await receipts.unwritten(ledger, self.name, emails)
            return await deliver(ledger, self.name, emails, send, self._options.concurrency)

    def _settings(self) -> tuple[httpx.URL, bytes, dict[str, bytes]]:
        secret = self._options.secret.reveal()
        try:
            url = httpx.URL(self._options.url.reveal())
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
            raise ConfigError("its url is not like https://host/path.")
        try:
            key = base64.b64decode(secret[6:], validate=True) if secret.startswith("whsec_") else secret.encode()
        except ValueError:
            raise ConfigError("its secret starts with whsec_, but the rest is not base64. Copy it again.") from None
        if not key:
            raise ConfigError("its secret is empty. Set it to the key that the receiver verifies with.")
        headers = {name.lower(): value.reveal().strip().encode() for name, value in self._options.headers.items()}
        return url, key, {"user-agent": b"mailferry", "content-type": b"application/json"} | headers

    async def _post(self, url: httpx.URL, headers: dict[str, bytes], body: bytes) -> None:
        ca_file, seconds, path = self._options.ca_file, self._options.timeout, self._options.success_path
        http = self._clients.shared(("http", ca_file), lambda: _Http(verifying_context(ca_file)))
        if (pause := http.paused_until.get(url, 0) - time.monotonic()) > 0:
            raise Outage(f"{url.host} asked for a pause. It will be tried again.", pause)
        # Connecting gives up first, so that a receiver that is away is never taken for one that does not confirm.
        timeout = httpx.Timeout(None, connect=min(5, seconds / 3))
        fields = [(name.encode(), value) for name, value in headers.items()]
        answer = bytearray()
        try:
            async with (
                asyncio.timeout(seconds),
                http.client.stream("POST", url, headers=fields, content=body, timeout=timeout) as response,
            ):
                async for block in response.aiter_bytes():
                    answer += block
                    if len(answer) > _LONGEST_ANSWER:
                        break
        except TimeoutError:
            if path:
                raise not_confirmed(f"the receiver did not answer within {seconds:g} s") from None
            raise Outage(f"{url.host} did not answer within {seconds:g} s. It will be tried again.") from None
        except httpx.LocalProtocolError:
            raise ConfigError("one of its headers is not valid in HTTP. Look for a space or a line break.") from None
        except (httpx.HTTPError, OSError) as error:
            raise _unreachable(url, error) from None
        if pause := _retry_after(response):
            http.paused_until[url] = time.monotonic() + pause
        _require_acceptance(response, pause)
        if path:
            require_success(bytes(answer), path)

    async def check(self) -> None:
        """Connects and verifies the certificate. A request could have effects, so none is sent."""
        with self._feed.named_in_errors():
            url = self._settings()[0]
            context = verifying_context(self._options.ca_file) if url.scheme == "https" else None
            try:
                async with asyncio.timeout(5):
                    _, stream = await asyncio.open_connection(
                        url.host, url.port or (443 if context else 80), ssl=context
                    )
            except OSError as error:
                raise _unreachable(url, error) from None
            stream.transport.abort()


def _signed(message: Message, key: bytes) -> dict[str, bytes]:
    identity, now = message.key.encode(), b"%d" % time.time()
    signature = hmac.digest(key, b".".join([identity, now, message.body]), "sha256")
    return {
        "idempotency-key": identity,
        "webhook-id": identity,
        "webhook-timestamp": now,
        "webhook-signature": b"v1," + base64.b64encode(signature),
    }


def _unreachable(url: httpx.URL, error: Exception) -> Outage:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return Outage(f"the certificate of {url.host} is not trusted. If its authority is private, set ca_file.")
    return Outage(f"cannot reach {url.host} ({type(error).__name__}). Check the writer's url, and that it is up.")


def _retry_after(response: httpx.Response) -> float:
    """RFC 9110, 10.2.3: seconds or a date."""
    if response.is_error and (given := response.headers.get("retry-after", "").strip()):
        with suppress(ValueError, OverflowError):
            seconds = float(given) if given[0].isdigit() else parsedate_to_datetime(given).timestamp() - time.time()
            return min(max(seconds, 0), _LONGEST_PAUSE) if math.isfinite(seconds) else 0
    return 0


def _require_acceptance(response: httpx.Response, pause: float) -> None:
    """The answer's text is left out of errors, since it may quote the records."""
    if response.is_success:
        return
    status = response.status_code
    fault = f"{response.url.host} answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
    if status in _NOT_NOW or pause:
        raise Outage(f"{fault}. {_NOT_NOW.get(status, 'It will be tried again.')}", pause)
    if status < 400:
        raise ConfigError(f"{fault}, and records are not sent on to another address. Set url to the final one.")
    advice = "Lower the writer's chunk_size" if status == 413 else "Look in its log"
    raise BadEmail("rejected", f"{fault}. {advice}, then replay the email.")
