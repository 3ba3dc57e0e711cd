"""What the environment asks to have exported and served. The SDK reads the other OTEL_* variables itself."""

import os
from dataclasses import dataclass
from importlib import import_module

from mailferry.errors import ConfigError

_MODULES = {
    ("TRACES", "otlp"): "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    ("TRACES", "console"): "opentelemetry.sdk.trace.export",
    ("METRICS", "otlp"): "opentelemetry.exporter.otlp.proto.http.metric_exporter",
    ("METRICS", "prometheus"): "opentelemetry.exporter.prometheus",
    ("METRICS", "console"): "opentelemetry.sdk.metrics.export",
}
_PROMETHEUS_PORT = 9464


@dataclass(frozen=True)
class Address:
    host: str
    port: int


@dataclass(frozen=True)
class TelemetrySettings:
    trace_exporters: frozenset[str]
    metric_exporters: frozenset[str]
    metrics_address: Address | None
    health_address: Address | None

    @classmethod
    def from_environment(cls) -> TelemetrySettings:
        metrics = _exporters("METRICS")
        return cls(
            _exporters("TRACES"),
            metrics,
            _address("OTEL_EXPORTER_PROMETHEUS", _PROMETHEUS_PORT) if "prometheus" in metrics else None,
            _address("MAILFERRY_HEALTH"),
        )


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _otlp_variable(signal: str, option: str) -> tuple[str, str]:
    """The signal's own variable wins over the general one."""
    name = f"OTEL_EXPORTER_OTLP_{signal}_{option}"
    name = name if _variable(name) else f"OTEL_EXPORTER_OTLP_{option}"
    return name, _variable(name)


def _exporters(signal: str) -> frozenset[str]:
    """The specification's default is OTLP to localhost. Ours is nothing, until an endpoint or a port is named."""
    if _variable("OTEL_SDK_DISABLED").lower() == "true":
        return frozenset()
    variable = f"OTEL_{signal}_EXPORTER"
    names = {name.strip() for name in _variable(variable).lower().split(",")} - {""}
    if not names:
        if _otlp_variable(signal, "ENDPOINT")[1]:
            names.add("otlp")
        if signal == "METRICS" and _variable("OTEL_EXPORTER_PROMETHEUS_PORT"):
            names.add("prometheus")
    names.discard("none")
    if "otlp" in names:
        _check_otlp(signal)
    for name in names:
        if (signal, name) not in _MODULES:
            known = ", ".join(each for of, each in _MODULES if of == signal)
            raise ConfigError(f'{variable} names "{name}". Use {known} or none.')
        try:
            import_module(_MODULES[signal, name])
        except ImportError:
            raise ConfigError(
                f"the {name} exporter needs the `telemetry` extra. Install mailferry with it, or set {variable}=none."
            ) from None
    return frozenset(names)


def _check_otlp(signal: str) -> None:
    variable, protocol = _otlp_variable(signal, "PROTOCOL")
    if protocol.lower() not in ("", "http/protobuf"):
        raise ConfigError(
            f'{variable} is "{protocol}". Set it to http/protobuf, and name the collector\'s HTTP port, usually 4318.'
        )
    variable, endpoint = _otlp_variable(signal, "ENDPOINT")
    if endpoint and not endpoint.lower().startswith(("http://", "https://")):
        raise ConfigError(f"{variable} is not a URL. Begin it with http:// or https://.")


def _address(prefix: str, default_port: int | None = None) -> Address | None:
    if not (port := _variable(f"{prefix}_PORT") or str(default_port or "")):
        return None
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise ConfigError(f'{prefix}_PORT is "{port}". Set it to a number from 1 to 65535.')
    return Address(_variable(f"{prefix}_HOST") or "127.0.0.1", int(port))
