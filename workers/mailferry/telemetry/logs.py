"""Log output. Nothing logged may hold a secret or mail content."""

import logging
import os
import traceback

# These libraries log credentials, URLs or whole messages, and their failures reach our own log as outages.
_SILENCED = ("aio_pika", "aiormq", "aioimaplib", "faststream", "httpx", "httpcore", "msal", "google", "urllib3")


def configure_logs(role: str) -> None:
    logging.basicConfig(format=f"%(asctime)s %(levelname)-7s {role}: %(message)s", datefmt="%H:%M:%S", force=True)
    logging.getLogger("mailferry").setLevel(os.environ.get("MAILFERRY_LOG_LEVEL", "INFO").upper())
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def describe_unexpected(error: BaseException) -> str:
    """An exception's kind and place. Its text is left out, since it may quote mail."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {places}"
