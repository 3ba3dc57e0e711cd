"""Emails are parsed side by side, yet finish in order and are never all unpacked at once."""

from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from mailferry.stages.parser import lockstep

LARGE = 10**8


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from([0, 0, 0, 10, LARGE]), min_size=3, max_size=5), max_size=20))
def test_each_finishes_once_in_order_and_only_the_next_waits_with_much_unpacked(emails):
    finished, holding, turns = [], set(), []

    def steps(place):
        try:
            for unpacked in emails[place]:
                assert turns[-1] == place
                assert holding <= {place, len(finished)}
                if unpacked == LARGE:
                    holding.add(place)
                yield unpacked
            finished.append(place)
        finally:
            holding.discard(place)

    with mock.patch.object(lockstep, "_GROUP", 6):
        given_out = list(lockstep.in_lockstep(len(emails), steps, turns.append))
    assert given_out == finished == list(range(len(emails)))
