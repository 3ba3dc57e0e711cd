"""Takes many emails through one step before the next, which keeps that step's code in the processor's caches."""

from collections.abc import Callable, Iterator

_GROUP = 100
_STEPS_AHEAD = 3  # to split an email, to read its EML fields, and to find its first file
_MOST_UNPACKED = 100_000


def in_lockstep(count: int, begin: Callable[[int], Iterator[int]], turn_to: Callable[[int], None]) -> Iterator[int]:
    """Runs the steps of each place to their end, and gives the places in order as they finish.

    Each step yields the bytes unpacked so far. Only an email whose turn has come may hold many.
    """
    for first in range(0, count, _GROUP):
        group = {place: begin(place) for place in range(first, min(first + _GROUP, count))}
        for _ in range(_STEPS_AHEAD):
            for place, steps in group.items():
                turn_to(place)
                if next(steps, 0) > _MOST_UNPACKED:
                    if place != first:
                        group[place] = begin(place)
                    break
        del steps  # frees what an abandoned email had unpacked
        for place in list(group):
            turn_to(place)
            for _ in group.pop(place):
                pass
            yield place
