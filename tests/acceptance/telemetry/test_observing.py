"""What an operator sees of real workers: traces, metrics, logs and health."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from prometheus_client.parser import text_string_to_metric_families

from mailferry.embedded.ports import free_port
from tests.services import Proxy, make_email, wait_until
from tests.services.site import imap_server

REPOSITORY = Path(__file__).parents[3]
MARK = "zq9private"


def get(port, path):
    try:
        response = httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False, verify=False, timeout=20)
    except httpx.ConnectError:
        return None, ""
    return response.status_code, response.text


def samples(page):
    return [sample for family in text_string_to_metric_families(page) for sample in family.samples]


def value(page, name, **labels):
    found = [each.value for each in samples(page) if each.name == name and labels.items() <= each.labels.items()]
    return max(found, default=None)


def marked_email(*rows):
    return make_email(
        sender=f"{MARK} <{MARK}@shop.example>",
        subject=f"Orders {MARK}",
        body=MARK,
        attachments={f"{MARK}.csv": "\n".join(["id,item", *rows, ""]).encode()},
    )


def test_a_run_with_a_retry_and_failures_is_fully_visible_and_gives_nothing_away(site, collector):
    port = free_port()
    site.sql("CREATE TABLE orders (id integer, item text CHECK (item NOT LIKE 'refused%'))")
    site.mailbox.deliver_many(
        [
            marked_email(f"1,{MARK}", f"2,{MARK}"),
            marked_email(f'3,"{MARK} is never closed'),
            marked_email(f"4,refused {MARK}"),  # Postgres quotes the row in its error
        ]
    )
    with Proxy.before(site.postgres_url) as target:
        target.refuse()
        url = f"{target.route(site.postgres_url)}?options=-c%20mailferry.token%3D{MARK}"
        site.configure(writers=[{"type": "postgres", "table": "orders", "url": url, "exclude": "EML.*"}])
        run = site.start(
            "run",
            environment={
                "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
                "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization: Bearer {MARK}",  # malformed, so the SDK quotes it
                "OTEL_BSP_SCHEDULE_DELAY": "600000",  # so only the flush at exit sends spans
                "OTEL_EXPORTER_PROMETHEUS_PORT": str(port),
                "MAILFERRY_HEALTH_PORT": str(port),
                "MAILFERRY_LOG_LEVEL": "debug",
                "MAILFERRY_LOG_FORMAT": "json",
            },
        )
        wait_until(lambda: site.sql("SELECT id FROM mailferry.emails WHERE outages > 0"), 60)
        target.restore()
        site.wait_for_ids([1, 2])
        wait_until(lambda: value(get(port, "/metrics")[1], "mailferry_dead_letters", reader="orders") == 2)
        wait_until(lambda: value(get(port, "/metrics")[1], "mailferry_emails_total", outcome="failed") == 2)
        wait_until(lambda: get(port, "/readyz") == (200, "ok\n"))
        assert get(port, "/livez") == (200, "ok\n")
        _, page = get(port, "/metrics")
        site.stop(run)
    assert run.returncode == 0

    trace_id = assert_one_trace_follows_the_batch(collector)
    assert_the_page_adds_up(page)
    assert_the_shipped_queries_have_their_metrics(page)
    exported = collector.metrics()
    assert {
        point.as_int for each in exported if each.name == "mailferry.records" for point in each.sum.data_points
    } == {2}
    assert "mailferry.oldest_open.age" in {each.name for each in exported}

    entries = [json.loads(line) for line in site.log().splitlines()]
    assert "debug" in {entry["level"] for entry in entries}
    (imported,) = (entry for entry in entries if "imported 1 email" in entry["message"])
    assert (imported["role"], imported["trace_id"]) == ("acknowledger", trace_id)

    everything = (site.log() + page).encode() + b"".join(body for _, body in collector.received)
    for secret in (MARK, site.mailbox.password, urlsplit(site.postgres_url).password, urlsplit(site.amqp_url).password):
        assert secret.encode() not in everything


def assert_one_trace_follows_the_batch(collector):
    spans = {span.span_id: (service, span) for service, span in collector.spans()}
    (trace_id,) = {span.trace_id for _, span in spans.values()}
    (last,) = (span for _, span in spans.values() if span.name == "acknowledge")
    ancestry, span_id = [], last.span_id
    while span_id:
        service, span = spans[span_id]
        ancestry.insert(0, (service.removeprefix("mailferry-"), span.name))
        span_id = span.parent_span_id
    assert ancestry == [
        ("poller", "poll"),
        ("poller", "retry"),
        ("parser", "parse"),
        ("writer", "write"),
        ("acknowledger", "acknowledge"),
    ]
    first_write = min(
        (span for _, span in spans.values() if span.name == "write"), key=lambda s: s.start_time_unix_nano
    )
    assert first_write.status.code == first_write.status.STATUS_CODE_ERROR
    attributes = {each.key: each.value.string_value for each in first_write.attributes}
    assert (attributes["error.type"], attributes["messaging.destination.name"]) == ("Outage", "mailferry.writer")
    return trace_id.hex()


def assert_the_page_adds_up(page):
    assert value(page, "mailferry_emails_total", outcome="matched") == 3
    assert value(page, "mailferry_emails_total", outcome="acknowledged") == 1
    assert value(page, "mailferry_records_total") == 2
    assert value(page, "mailferry_poll_interval_seconds") == 60
    stages = {each.labels["stage"] for each in samples(page) if each.name == "mailferry_stage_duration_seconds_count"}
    assert stages == {"poller", "parser", "writer", "acknowledger"}
    series = [(each.name, *sorted(each.labels.items())) for each in samples(page)]
    declared = re.findall(r"^# TYPE (\w+)", page, re.MULTILINE)
    assert len(series) == len(set(series))
    assert len(declared) == len(set(declared))


def assert_the_shipped_queries_have_their_metrics(page):
    names = {each.name for each in samples(page)}
    labels = {label for each in samples(page) for label in each.labels}
    for file in ("infra/observability/dashboard.json", "infra/observability/alerts.yaml"):
        text = (REPOSITORY / file).read_text()
        assert set() < set(re.findall(r"\bmailferry_\w+", text)) <= names, file
        assert set() < set(", ".join(re.findall(r" by \((.*?)\)", text)).split(", ")) <= labels, file
    manual = (REPOSITORY / "docs/telemetry.md").read_text()
    assert not [name for name in re.findall(r"^# TYPE (\w+)", page, re.MULTILINE) if f"`{name}`" not in manual]


def test_readiness_follows_the_consumer_and_the_services_while_liveness_holds(site, shared_servers):
    port = free_port()
    site.configure(server=imap_server(site.mailbox, password={"env": "NOT_GIVEN_TO_WRITERS"}))
    broker = urlsplit(site.amqp_url)
    permissions = f"/permissions{broker.path}/{broker.username}"
    everything = {"configure": ".*", "write": ".*", "read": ".*"}
    api = httpx.Client(base_url=shared_servers.rabbitmq()[1], trust_env=False, timeout=30)

    def unready(*faults):
        wait_until(lambda: (answer := get(port, "/readyz"))[0] == 503 and any(each in answer[1] for each in faults))
        assert get(port, "/livez") == (200, "ok\n")

    with api, Proxy.before(site.amqp_url) as proxy:
        proxy.refuse()
        environment = {"MAILFERRY_HEALTH_PORT": str(port), "MAILFERRY_AMQP_URL": proxy.route(site.amqp_url)}
        worker = site.start("worker", "writer", environment=environment)
        unready("waiting to reach")
        proxy.restore()
        wait_until(lambda: get(port, "/readyz")[0] == 200)
        assert get(port, "/metrics")[0] == 404
        assert f"0100007F:{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()  # loopback alone

        # The consumer is cancelled and cannot come back. The connection stays up, unless aio-pika's first try to
        # consume again meets the half-deleted queue, on which RabbitMQ hangs up.
        api.put(permissions, json=everything | {"read": ""}).raise_for_status()
        api.delete(f"/queues{broker.path}/mailferry.writer").raise_for_status()
        unready("not consuming mailferry.writer", "not connected to the broker")
        api.put(permissions, json=everything).raise_for_status()
        wait_until(lambda: get(port, "/readyz")[0] == 200)

        proxy.refuse()
        unready("not connected to the broker")
        proxy.restore()
        wait_until(lambda: get(port, "/readyz")[0] == 200)
        site.stop(worker)
    assert broker.password not in site.log()


def test_refused_passwords_are_not_repeated(site):
    site.configure(server=imap_server(site.mailbox, password=MARK))
    poller = site.start("worker", "poller", environment={"MAILFERRY_LOG_LEVEL": "debug"})
    wrong = site.amqp_url.replace(urlsplit(site.amqp_url).password, MARK)
    writer = site.start("worker", "writer", environment={"MAILFERRY_LOG_LEVEL": "debug", "MAILFERRY_AMQP_URL": wrong})
    wait_until(lambda: 'reader "orders"' in site.log(poller) and "broker" in site.log(writer))
    site.stop()
    assert MARK not in site.log()
