"""Spans, and carrying their context through message headers and the ledger."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue

from mailferry.errors import BadEmail

_PROPAGATOR = TraceContextTextMapPropagator()
_TRACER = trace.get_tracer("mailferry")


def trace_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    _PROPAGATOR.inject(headers)
    return headers


def context_of(headers: Mapping[str, object]) -> Context:
    return _PROPAGATOR.extract({key: value for key, value in headers.items() if isinstance(value, str)})


@contextmanager
def span(
    name: str,
    kind: trace.SpanKind,
    parents: Sequence[Context] = (),
    attributes: Mapping[str, AttributeValue] | None = None,
    start_time: int | None = None,
) -> Iterator[trace.Span]:
    """Continues the trace of a sole parent. Several parents are linked from a new trace."""
    links = [trace.Link(trace.get_current_span(parent).get_span_context()) for parent in parents if len(parents) > 1]
    parent = parents[0] if len(parents) == 1 else Context()
    # An exception's text can quote mail, so only its kind is recorded.
    with _TRACER.start_as_current_span(
        name, parent, kind, attributes, links, start_time, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield current
        except Exception as error:
            mark_failed(error)
            raise


def mark_failed(error: Exception) -> None:
    current = trace.get_current_span()
    current.set_attribute("error.type", error.code if isinstance(error, BadEmail) else type(error).__name__)
    current.set_status(trace.StatusCode.ERROR)
