"""Each real server is reached through a TLS terminator whose certificate no public authority has signed."""

import asyncio
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import pytest

from mailferry.errors import Outage
from mailferry.operations.ledger import connected_broker
from mailferry.store.database import Database
from mailferry.writers import Destinations
from tests.integration.writers.samples import email, open_writer, table

CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
)


@asynccontextmanager
async def behind_tls(url, scheme, folder):
    subprocess.run(CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    parts, serving = urlsplit(url), []

    async def carry(source, sink):
        with suppress(OSError):
            while block := await source.read(65536):
                sink.write(block)
        sink.transport.abort()

    async def serve(from_client, to_client):
        serving.append(asyncio.current_task())
        with suppress(OSError):
            if scheme == "postgresql":
                await from_client.readexactly(8)  # the client's request for TLS
                to_client.write(b"S")
                await to_client.start_tls(context)
            from_server, to_server = await asyncio.open_connection(parts.hostname, parts.port)
            await asyncio.gather(carry(from_client, to_server), carry(from_server, to_client))

    async with await asyncio.start_server(
        serve, "127.0.0.1", ssl=None if scheme == "postgresql" else context
    ) as server:
        address = f"{parts.netloc.rpartition(':')[0]}:{server.sockets[0].getsockname()[1]}"
        yield parts._replace(scheme=scheme, netloc=address).geturl()
        await asyncio.gather(*serving)


@pytest.fixture
def destination(request):
    """A writer's options, and the scheme that its URL has under TLS."""
    if request.param == "postgres":
        url = request.getfixturevalue("postgres_url") + "?sslmode=require"
        return {"type": "postgres", "table": "orders", "url": url}, "postgresql"
    if request.param == "amqp":
        return {"type": "amqp", "queue": "orders", "url": request.getfixturevalue("amqp_url")}, "amqps"
    return {"type": "webhook", "secret": "key", "url": request.getfixturevalue("receiver").url}, "https"


@pytest.mark.parametrize("destination", ["postgres", "amqp", "webhook"], indirect=True)
async def test_a_certificate_is_trusted_only_through_ca_file_and_for_its_own_host(destination, ledger, tmp_path):
    (options, scheme), sent = destination, [email(1, table("a", "1"))]
    destinations = Destinations(ledger, "")
    async with behind_tls(options["url"], scheme, tmp_path) as url:
        trusting = options | {"url": url, "ca_file": tmp_path / "ca.pem"}
        for doubting in (options | {"url": url}, trusting | {"url": url.replace("127.0.0.1", "localhost")}):
            with pytest.raises(Outage, match="ca_file"):
                await open_writer(destinations, doubting).check()
            with pytest.raises(Outage, match="ca_file"):
                await open_writer(destinations, doubting).write(sent)
        await open_writer(destinations, trusting).check()
        assert await open_writer(destinations, trusting).write(sent) == {}
        await destinations.close()


async def test_the_ledger_is_trusted_only_through_its_authority_and_for_its_own_host(postgres_url, tmp_path):
    async with behind_tls(postgres_url, "postgresql", tmp_path) as url:
        trusting = f"{url}?sslrootcert={tmp_path / 'ca.pem'}"
        for doubting in (f"{url}?sslmode=require", trusting.replace("127.0.0.1", "localhost")):
            with pytest.raises(Outage, match="certificate is not trusted"):
                await Database(doubting).value("SELECT 1")
        ledger = Database(trusting)
        assert await ledger.value("SELECT 1") == 1
        await ledger.close()


async def test_the_broker_is_trusted_only_through_its_authority_and_for_its_own_host(amqp_url, tmp_path):
    async with behind_tls(amqp_url, "amqps", tmp_path) as url:
        trusting = f"{url}?cafile={tmp_path / 'ca.pem'}"
        for doubting in (url, trusting.replace("127.0.0.1", "localhost")):
            with pytest.raises(Outage, match="certificate"):
                async with connected_broker(doubting, declare=False):
                    pass
        async with connected_broker(trusting, declare=False) as broker:
            assert broker.connected
