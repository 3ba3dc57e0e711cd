"""Log output. Nothing logged may hold a secret or mail content."""

import json
import logging
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from datetime import UTC, datetime

from opentelemetry import trace

from mailferry.errors import ConfigError
from mailferry.telemetry.terminal import printable

log = logging.getLogger(__name__)

# These libraries' failures reach our own log as outages.
_SILENCED = ("aio_pika", "aiormq", "aioimaplib", "faststream", "httpx", "httpcore", "msal", "google", "urllib3")
_REPEAT_AFTER = 60


def configure_logs(role: str) -> None:
    level = _choice("MAILFERRY_LOG_LEVEL", ("info", "debug", "warning", "error", "critical"))
    style = _choice("MAILFERRY_LOG_FORMAT", ("text", "json"))
    handler = logging.StreamHandler()
    handler.setFormatter(_Json(role) if style == "json" else _Text(role))
    handler.addFilter(_LibraryRepeats())
    logging.basicConfig(handlers=[handler], level=max(logging.WARNING, getattr(logging, level.upper())), force=True)
    logging.getLogger("mailferry").setLevel(level.upper())
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    # Left alone, Python prints each of these in full.
    logging.captureWarnings(True)
    threading.excepthook = lambda failure: log.error("a thread failed", exc_info=failure.exc_value)
    sys.unraisablehook = lambda failure: log.debug("cleaning up failed", exc_info=failure.exc_value)


def describe_unexpected(error: BaseException) -> str:
    """An exception's kind and place. Its text is left out, since it may quote mail."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {places}"


def _choice(variable: str, choices: Sequence[str]) -> str:
    """The first choice is the default."""
    given = os.environ.get(variable, "").strip().lower() or choices[0]
    if given not in choices:
        raise ConfigError(f'{variable} is "{given}". Set it to one of {", ".join(choices)}.')
    return given


def _library(record: logging.LogRecord) -> str | None:
    package = record.name.partition(".")[0]
    return None if package == "mailferry" else package


def _message(record: logging.LogRecord) -> str:
    """A library may quote a URL, a header or mail, so what it says is withheld."""
    match _library(record):
        case None:
            text = record.getMessage()
        case "opentelemetry" if isinstance(record.args, tuple) and record.args:
            # Its wording is fixed, and tells an operator why nothing arrives. What it fills in is not.
            kept = (
                each if isinstance(each, int | float) or each in ("spans", "metrics") else "…" for each in record.args
            )
            text = f"{record.name}: {str(record.msg) % tuple(kept)}"
        case _:
            text = f"{record.name} reported a problem at {record.filename}:{record.lineno}"
    error = record.exc_info and record.exc_info[1]
    return f"{text}: {describe_unexpected(error)}" if error else text


def _trace_ids() -> dict[str, str]:
    current = trace.get_current_span().get_span_context()
    return {"trace_id": f"{current.trace_id:032x}", "span_id": f"{current.span_id:016x}"} if current.is_valid else {}


class _LibraryRepeats(logging.Filter):
    """An exporter that cannot reach its collector says so at every attempt."""

    def __init__(self) -> None:
        self._said_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if _library(record):
            place = record.pathname, record.lineno
            if record.created < self._said_at.get(place, 0) + _REPEAT_AFTER:
                return False
            self._said_at[place] = record.created
        return True


class _Text(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__(datefmt="%H:%M:%S" if sys.stderr.isatty() else "%Y-%m-%dT%H:%M:%S%z")
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        line = (
            f"{self.formatTime(record, self.datefmt)} {record.levelname:7} {self._role}: {printable(_message(record))}"
        )
        return f"{line} trace_id={ids['trace_id']}" if (ids := _trace_ids()) else line


class _Json(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "role": self._role,
            "pid": record.process,
            "logger": record.name,
            "message": printable(_message(record)),  # it may yet reach a terminal, through `jq -r`
        }
        return json.dumps(entry | _trace_ids())
