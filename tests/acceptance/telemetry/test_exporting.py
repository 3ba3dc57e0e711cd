"""The OTEL_* variables. OpenTelemetry can be set up only once, so each case is a process."""

import os
import socket
import subprocess
import sys

import pytest

ONE_BATCH = """
import sys
from opentelemetry.trace import SpanKind
from mailferry.telemetry import metrics
from mailferry.telemetry.logs import configure_logs
from mailferry.telemetry.providers import telemetry
from mailferry.telemetry.tracing import span

configure_logs("parser")
with telemetry("parser"), span("parse", SpanKind.CONSUMER):
    metrics.RECORDS.add(1)
"""


def python(script, **variables):
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("OTEL_", "MAILFERRY_"))}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True, check=True, timeout=60)


@pytest.mark.parametrize(
    ("variables", "paths"),
    [
        ({"OTEL_SDK_DISABLED": "TRUE"}, set()),
        ({"OTEL_TRACES_SAMPLER": "always_off"}, {"/v1/metrics"}),
        ({"OTEL_METRICS_EXPORTER": "none", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "{}/own"}, {"/own"}),
    ],
)
def test_the_variables_decide_what_goes_where(collector, variables, paths):
    variables = {name: value.format(collector.url) for name, value in variables.items()}
    python(ONE_BATCH, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, OTEL_SERVICE_NAME="intake", **variables)
    assert {path for path, _ in collector.received} == paths
    assert [service for service, _ in collector.spans("/own")] == ["intake"] * ("/own" in paths)


def test_unconfigured_workers_import_no_exporter_and_no_server():
    modules = python(f"import mailferry.app\n{ONE_BATCH}\nprint(*sys.modules)").stdout.split()
    unwanted = ("opentelemetry.exporter", "opentelemetry.sdk.metrics", "prometheus", "mailferry.telemetry.endpoints")
    assert "mailferry.app" in modules
    assert not [name for name in modules if name.startswith(unwanted)]


def test_a_silent_collector_does_not_hold_up_the_exit():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = python(
            f"import mailferry.telemetry.providers as p; p.TIME_TO_FLUSH = 0.2\n{ONE_BATCH}",
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TIMEOUT="600000",
        )
    assert "did not take the last telemetry" in result.stderr


def test_logs_are_inert_and_withhold_what_libraries_and_exceptions_say():
    script = """
import asyncio, logging, threading, warnings
from mailferry.telemetry.logs import configure_logs

async def fail():
    raise ValueError("private")

async def forget():
    asyncio.create_task(fail())
    await asyncio.sleep(0.01)

configure_logs("writer")
logging.getLogger("mailferry").info("folder %s", "a\\x1b[2J\\nforged\\u202e")
asyncio.run(forget())
warnings.warn("private")
threading.Thread(target=int, args=["private"]).start()
"""
    lines = python(script, MAILFERRY_LOG_LEVEL="Debug").stderr.splitlines()
    assert lines[0].endswith(r"INFO    writer: folder a\x1b[2J\nforged\u202e")
    assert [("ValueError" in line, "private" in line) for line in lines[1:]] == [
        (True, False),
        (False, False),
        (True, False),
    ]
