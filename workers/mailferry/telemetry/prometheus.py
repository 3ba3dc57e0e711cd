"""The Prometheus page of one worker, and of several as one."""

import threading
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

REGISTRY = CollectorRegistry()
_SCRAPING = threading.Lock()


def own_page() -> str:
    with _SCRAPING:  # two scrapes at once would be handed each other's collections
        return generate_latest(REGISTRY).decode()


def merged(pages: Iterable[str]) -> str:
    return generate_latest(_Families(pages)).decode()


class _Families:
    """A metric may be declared only once on a page."""

    def __init__(self, pages: Iterable[str]) -> None:
        self._by_name: dict[str, Metric] = {}
        for page in pages:
            for family in text_string_to_metric_families(page):
                if (first := self._by_name.setdefault(family.name, family)) is not family:
                    first.samples += family.samples

    def collect(self) -> Iterable[Metric]:
        return self._by_name.values()
