"""What aio-pika raises when a broker cannot be used."""

from aio_pika.exceptions import CONNECTION_EXCEPTIONS

# A connection cut in the middle of a frame raises asyncio's IncompleteReadError, an EOFError.
BROKER_ERRORS: tuple[type[Exception], ...] = (*CONNECTION_EXCEPTIONS, EOFError)
