"""Sets OpenTelemetry up for one process."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider


@contextmanager
def telemetry(role: str) -> Iterator[None]:
    # Even with no exporter there is a provider, so that messages and logs carry trace ids.
    provider = TracerProvider(shutdown_on_exit=False)
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()
