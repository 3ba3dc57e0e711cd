"""Real servers and the means to feed and disturb them, for tests and benchmarks."""

from tests.services.mail import make_email
from tests.services.proxy import Proxy
from tests.services.waiting import wait_until

__all__ = ["Proxy", "make_email", "wait_until"]
