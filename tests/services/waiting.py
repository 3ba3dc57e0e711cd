import time
from collections.abc import Callable


def wait_until[T](condition: Callable[[], T], timeout: float = 30, interval: float = 0.05) -> T:
    """Return the condition's first true value, or fail at the deadline."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"{getattr(condition, '__qualname__', condition)} still {value!r} after {timeout} s")
        time.sleep(interval)
    return value
