"""A worker's crashes, on a clock that is set by hand."""

import pytest

from narrows_analytics.elastic.backoff import Backoff


def lives(backoff, start_s, up_s):
    """The pauses after four crashes, and the time after the last of them."""
    now, pauses = 0, []
    for _ in range(4):
        backoff.starting(now)
        backoff.started(now := now + start_s)
        pauses.append(backoff.crashed(now := now + up_s))
        now += pauses[-1]
    return pauses, now


@pytest.mark.parametrize("start_s", [1, 50, 110])
def test_one_that_keeps_crashing_is_known_however_slowly_it_starts(start_s):
    pauses, now = lives(backoff := Backoff(), start_s, up_s=1)
    assert pauses == [0.1, 0.2, 0.4, 0.8]
    backoff.starting(now)
    now += start_s
    assert backoff.keeps_crashing(now, is_up=False)
    backoff.started(now)
    assert backoff.keeps_crashing(now + 1, is_up=True)
    assert not backoff.keeps_crashing(now + 16, is_up=True)


def test_rare_crashes_do_not_add_up():
    pauses, now = lives(backoff := Backoff(), start_s=50, up_s=100)
    assert pauses == [0.1] * 4
    assert not backoff.keeps_crashing(now, is_up=False)
