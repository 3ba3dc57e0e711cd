"""What a case is, and how its two sides are timed."""

import gc
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import dataclass

from mailferry.store.database import Database
from mailferry.store.migrate import migrate
from tests.benchmarks.rig import Rig
from tests.benchmarks.workloads import as_csv, email_with, order_rows
from tests.services.site import Site


class Stopwatch:
    """Times a `with` block."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock

    def __enter__(self) -> None:
        gc.collect()
        self._began = self._clock()

    def __exit__(self, *_) -> None:
        self.seconds = self._clock() - self._began


Side = Callable[[Stopwatch], Awaitable[list]]
"""Prepares, does the job under the stopwatch, and returns what it produced."""


@dataclass(frozen=True)
class Size:
    label: str
    counts: list[int]
    """The rows of each file."""


def files_of(*, small: int, large: int) -> dict[str, Size]:
    """`small` files of 20 rows, and `large` rows in four files."""
    return {
        "small": Size(f"{small:,} × 20 rows", [20] * small),
        "large": Size(f"{large:,} rows", [large * share // 100 for share in (16, 80, 1, 3)]),
    }


def so_many(things: str, *, small: int, large: int) -> dict[str, Size]:
    return {name: Size(f"{n:,} {things}", [20] * n) for name, n in (("small", small), ("large", large))}


class Servers(ExitStack):
    """Started when a case first needs them."""

    _rig = None

    @contextmanager
    def site(self) -> Iterator[Site]:
        self._rig = self._rig or self.enter_context(Rig())
        with self._rig.site() as site:
            yield site


class Bench(AsyncExitStack):
    """One case at one size. What it opens is closed when that has been timed."""

    def __init__(self, servers: Servers, size: Size, seed: int) -> None:
        super().__init__()
        self._servers = servers
        self.counts = size.counts
        self.chance = random.Random(seed)

    def site(self) -> Site:
        return self.enter_context(self._servers.site())

    async def ledger(self, site: Site) -> Database:
        database = Database(site.postgres_url)
        self.push_async_callback(database.close)
        await migrate(database)
        await database.warm(3)
        return database

    def orders(self) -> list[list[list[str]]]:
        """The rows of each file. A second call gives the same order ids with other values."""
        return [order_rows(self.chance, number, count) for number, count in enumerate(self.counts)]

    def mail(self) -> list[bytes]:
        return [email_with(number, {"orders.csv": as_csv(rows)}) for number, rows in enumerate(self.orders())]


@dataclass(frozen=True)
class Case:
    name: str
    library: str
    sizes: dict[str, Size]
    sides: Callable[[Bench], Awaitable[tuple[Side, Side]]]
    """Gives the bare side, then mailferry's."""
    clock: Callable[[], float] = time.perf_counter

    async def best_seconds(self, bench: Bench, rounds: int) -> tuple[float, float]:
        bare, ours = await self.sides(bench)
        times = []
        with _inputs_frozen():
            for _ in range(rounds):
                watches = Stopwatch(self.clock), Stopwatch(self.clock)
                expected, produced = _digest(await bare(watches[0])), _digest(await ours(watches[1]))
                assert expected[0], f"{self.name}: the bare side produced nothing"
                assert expected == produced, f"{self.name}: the sides differ: {expected} and {produced}"
                times.append([watch.seconds for watch in watches])
        return min(each[0] for each in times), min(each[1] for each in times)


def _digest(items: list) -> tuple[int, int]:
    """In any order. Keeping the items themselves would slow the other side's garbage collection."""
    return len(items), sum(hash(tuple(item) if isinstance(item, list) else item) for item in items)


@contextmanager
def _inputs_frozen() -> Iterator[None]:
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
