"""Every metric. They cost nothing until an exporter is configured."""

import time
from collections.abc import Iterable

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Observation

_METER = metrics.get_meter("mailferry")
_SECONDS = [0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600]

EMAILS = _METER.create_counter(
    "mailferry.emails", "{email}", "Emails by reader and outcome: matched, skipped, acknowledged or failed."
)
RECORDS = _METER.create_counter("mailferry.records", "{record}", "Records of acknowledged emails, by reader.")
DOWNLOADED = _METER.create_counter("mailferry.downloaded", "By", "Bytes of mail taken in, by reader.")
STAGE_DURATION = _METER.create_histogram(
    "mailferry.stage.duration", "s", "Time one batch spent in a stage.", explicit_bucket_boundaries_advisory=_SECONDS
)
CONFIRMATION_DELAY = _METER.create_histogram(
    "mailferry.confirmation.delay",
    "s",
    "From arrival in the mailbox to confirmation, for the oldest email of each batch.",
    explicit_bucket_boundaries_advisory=_SECONDS,
)

_STALE_AFTER = 30


class Gauge:
    """Reports the readings it was last given while they are fresh. Then it reports none, rather than mislead."""

    def __init__(self, name: str, unit: str, description: str) -> None:
        self._readings: list[Observation] = []
        self._read_at = 0.0
        _METER.create_observable_gauge(name, [self._observe], unit, description)

    def set(self, readings: Iterable[tuple[float, dict[str, str]]]) -> None:
        self._readings = [Observation(value, labels) for value, labels in readings]
        self._read_at = time.monotonic()

    def _observe(self, _: CallbackOptions) -> list[Observation]:
        return self._readings if time.monotonic() < self._read_at + _STALE_AFTER else []


OPEN_EMAILS = Gauge("mailferry.open_emails", "{email}", "Emails matched but not yet settled, by reader.")
DEAD_LETTERS = Gauge("mailferry.dead_letters", "{email}", "Dead letters that await a replay or a discard, by reader.")
OLDEST_OPEN_AGE = Gauge("mailferry.oldest_open.age", "s", "Time since the oldest open email matched, or 0.")
POLL_AGE = Gauge("mailferry.poll.age", "s", "Time since the last poll that reached the end of the mailbox began.")
POLL_INTERVAL = Gauge("mailferry.poll.interval", "s", "The reader's poll_interval.")
QUIET = Gauge("mailferry.reader.quiet", "", "1 if no email has matched within the reader's expect_every.")
READER_STATE = Gauge("mailferry.reader.state", "", "1, labelled with the state that `mailferry status` shows.")
WORKERS = Gauge("mailferry.workers", "{worker}", "Live workers, by role.")
QUEUE_DEPTH = Gauge("mailferry.queue.depth", "{message}", "Batches that wait for a worker, by queue.")
