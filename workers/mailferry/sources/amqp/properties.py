"""Keeps one message's odd properties from blocking its queue.

RabbitMQ passes on whatever a producer wrote. pamqp raises on a binary id or a time in nanoseconds, which drops the
connection before the message can be taken, at every try. It has no hook but its table of decoders.
"""

from collections.abc import Callable
from typing import Any

from pamqp import decode

Decoder = Callable[[bytes], tuple[int, Any]]
"""From a frame's remaining bytes to how many the value takes, and the value."""


def _lenient(strict: Decoder, instead: Decoder) -> Decoder:
    def decoder(data: bytes) -> tuple[int, Any]:
        try:
            return strict(data)
        except ValueError, OverflowError, OSError:
            return instead(data)

    return decoder


def tolerate_odd_properties() -> None:
    """Binary text becomes hexadecimal. A time or a table of headers that cannot be read counts as absent."""
    decode.METHODS.update(
        shortstr=_lenient(decode.short_str, lambda data: (1 + data[0], data[1 : 1 + data[0]].hex()[:255])),
        timestamp=_lenient(decode.timestamp, lambda _: (8, None)),
        table=_lenient(decode.field_table, lambda data: (4 + int.from_bytes(data[:4]), {})),
    )
