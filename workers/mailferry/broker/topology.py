"""The names of mailferry's queues and exchange."""

from mailferry.contracts.events import Stage

EVENTS_EXCHANGE = "mailferry.events"
CONSUMING_STAGES: tuple[Stage, ...] = ("parser", "writer", "acknowledger")


def work_queue(stage: str) -> str:
    return f"mailferry.{stage}"


def dead_letter_queue(stage: str) -> str:
    return f"mailferry.{stage}.dead"
