import pytest

from tests.services.collector import Collector


@pytest.fixture
def collector():
    with Collector() as server:
        yield server
