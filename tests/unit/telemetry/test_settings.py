import os
import socket
import sys
import time
from types import SimpleNamespace

import pytest

from mailferry.broker.rabbit import Broker
from mailferry.errors import ConfigError
from mailferry.stages import health
from mailferry.telemetry.endpoints import public_listeners
from mailferry.telemetry.logs import configure_logs
from mailferry.telemetry.settings import Address, TelemetrySettings


@pytest.fixture
def settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OTEL_", "MAILFERRY_"))]:
        monkeypatch.delenv(name)

    def read(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return TelemetrySettings.from_environment()

    return read


def test_nothing_is_exported_or_served_unless_asked(settings):
    assert settings(OTEL_EXPORTER_OTLP_ENDPOINT="") == TelemetrySettings(frozenset(), frozenset(), None, None)


def test_one_signals_endpoint_turns_on_that_signal_alone(settings):
    found = settings(OTEL_EXPORTER_OTLP_METRICS_ENDPOINT="https://collector.example/m")
    assert (found.trace_exporters, found.metric_exporters) == (set(), {"otlp"})


def test_ports_are_on_loopback_and_health_outlives_a_disabled_sdk(settings):
    found = settings(OTEL_METRICS_EXPORTER="prometheus", MAILFERRY_HEALTH_PORT="8080")
    assert (found.metrics_address, found.health_address) == (Address("127.0.0.1", 9464), Address("127.0.0.1", 8080))
    found = settings(OTEL_SDK_DISABLED="true")
    assert (found.metrics_address, found.health_address) == (None, Address("127.0.0.1", 8080))


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [
        ("OTEL_TRACES_EXPORTER", "jaeger", "otlp, console or none"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "http/protobuf"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318", "http://"),
        ("MAILFERRY_HEALTH_PORT", "70000", "1 to 65535"),
        ("MAILFERRY_LOG_LEVEL", "loud", "info, debug"),
        ("MAILFERRY_LOG_FORMAT", "xml", "text, json"),
    ],
)
def test_a_bad_value_names_its_variable_and_the_fix(settings, variable, value, advice):
    with pytest.raises(ConfigError, match=f"{variable}.*{advice}"):
        settings(**{"OTEL_TRACES_EXPORTER": "otlp", variable: value})
        configure_logs("run")


def test_a_missing_extra_is_named(settings, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.prometheus", None)
    with pytest.raises(ConfigError, match="`telemetry` extra"):
        settings(OTEL_EXPORTER_PROMETHEUS_PORT="9464")


def test_a_port_in_use_is_explained(settings):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match=r"in use.*HEALTH_PORT"):
        public_listeners(settings(MAILFERRY_HEALTH_PORT=str(taken.getsockname()[1])))


@pytest.mark.parametrize("password", ["hush/hush", "12/hush", "hush#hush", "12?hush", "[hush]"])
def test_an_unescaped_broker_password_is_refused_unquoted(password):
    with pytest.raises(ConfigError, match="Percent-encode") as refusal:
        Broker(f"amqp://user:{password}@127.0.0.1/")
    assert "hush" not in str(refusal.value)


async def test_only_a_stuck_loop_or_a_consumer_that_stays_lost_fails_liveness(monkeypatch):
    async def all_lost(expected):
        return expected

    async def heartbeat():
        pass

    clock = SimpleNamespace(now=time.monotonic())
    monkeypatch.setattr(health, "time", SimpleNamespace(monotonic=lambda: clock.now))
    broker = SimpleNamespace(connected=False, not_consuming=all_lost)
    worker = health.Health(SimpleNamespace(role="writer", broker=broker, heartbeat=heartbeat))
    await worker.heartbeat()

    clock.now += 61
    assert worker.not_live() == ["its event loop has not run for 60 s"]
    await worker.examine()
    assert worker.not_live() == []
    assert worker.not_ready() == ["not connected to the broker", "no heartbeat is reaching the ledger's database"]

    broker.connected = True
    await worker.examine()
    assert worker.not_live() == []
    clock.now += 61
    await worker.examine()
    assert worker.not_live() == ["not consuming mailferry.writer for 60 s, though connected"]
