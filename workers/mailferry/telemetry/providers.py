"""Sets OpenTelemetry up for one process. An exporter is imported only if it is asked for."""

import logging
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opentelemetry import metrics, trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider

from mailferry.errors import ConfigError
from mailferry.telemetry.settings import TelemetrySettings

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader
    from opentelemetry.sdk.trace.export import SpanExporter

log = logging.getLogger(__name__)

TIME_TO_FLUSH = 3


@contextmanager
def telemetry(role: str, settings: TelemetrySettings | None = None) -> Iterator[None]:
    settings = settings or TelemetrySettings.from_environment()
    try:
        defaults = {"service.name": f"mailferry-{role}", "service.instance.id": str(uuid.uuid4())}
        resource = Resource.create({**defaults, "mailferry.role": role}).merge(OTELResourceDetector().detect())
        # Even with no exporter there is a tracer, so that messages and logs carry trace ids.
        shutdowns: list[Callable[[], object]] = [_start_traces(resource, settings.trace_exporters).shutdown]
        if settings.metric_exporters:
            shutdowns.append(_start_metrics(resource, settings.metric_exporters).shutdown)
    except ValueError as error:
        raise ConfigError(f"an OTEL_* variable has a value that OpenTelemetry refuses: {error}") from None
    try:
        yield
    finally:
        if settings.trace_exporters or settings.metric_exporters:
            _flush(shutdowns)


def _start_traces(resource: Resource, exporters: frozenset[str]) -> TracerProvider:
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    for name in exporters:
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider.add_span_processor(BatchSpanProcessor(_span_exporter(name)))
    trace.set_tracer_provider(provider)
    return provider


def _span_exporter(name: str) -> SpanExporter:
    if name == "otlp":
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        return OTLPSpanExporter()
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter

    return ConsoleSpanExporter(out=sys.stderr)  # stdout belongs to the stdout writer


def _start_metrics(resource: Resource, exporters: frozenset[str]) -> MeterProvider:
    from opentelemetry.sdk.metrics import MeterProvider

    provider = MeterProvider([*map(_metric_reader, exporters)], resource, shutdown_on_exit=False)
    metrics.set_meter_provider(provider)
    return provider


def _metric_reader(name: str) -> MetricReader:
    from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader

    if name == "prometheus":
        from opentelemetry.exporter.prometheus import PrometheusMetricReader

        from mailferry.telemetry.prometheus import REGISTRY

        # The role keeps the series of `run`'s four workers apart on their one page.
        return PrometheusMetricReader(
            disable_target_info=True,
            scope_info_enabled=False,
            resource_attribute_filter=lambda key: key == "mailferry.role",
            registry=REGISTRY,
        )
    if name == "otlp":
        from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter

        return PeriodicExportingMetricReader(OTLPMetricExporter())
    return PeriodicExportingMetricReader(ConsoleMetricExporter(out=sys.stderr))


def _flush(shutdowns: list[Callable[[], object]]) -> None:
    """The SDK would wait half a minute for a collector that is away."""
    threads = [threading.Thread(target=shutdown, daemon=True) for shutdown in shutdowns]
    deadline = time.monotonic() + TIME_TO_FLUSH
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    if any(thread.is_alive() for thread in threads):
        log.warning("the collector did not take the last telemetry within %d s, so it is dropped.", TIME_TO_FLUSH)
