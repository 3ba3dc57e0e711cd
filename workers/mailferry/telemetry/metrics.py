"""Every metric. They cost nothing until an exporter is configured."""

from opentelemetry import metrics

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
