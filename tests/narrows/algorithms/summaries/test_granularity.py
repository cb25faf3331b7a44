"""The widths that a partition takes, and the demand for them."""

import numpy as np
import pytest

from narrows.algorithms.summaries.granularity import WantedWidths, best_first, finer_widths

DAY_S = 86_400


def finer(*series):
    """Each is the seconds of its rows, within one hour."""
    ends = (np.array([end(one) for one in series]) * 10**6 for end in (min, max))
    return finer_widths(3600, np.array([len(one) for one in series]), *ends)


@pytest.mark.parametrize(("step_s", "finest_s"), [(1, 8), (5, 40), (60, 600), (300, None)])
def test_a_width_is_worth_having_where_eight_rows_combine(step_s, finest_s):
    assert min(finer(range(0, 3600, step_s)), default=None) == finest_s


def test_rare_and_brief_series_count_for_no_more_than_they_take():
    assert finer(range(3600), [5, 3000], range(600, 900))[60] == 60 + 2 + 5


@pytest.mark.parametrize("seed", range(5))
def test_no_width_has_more_groups_than_was_said(seed):
    random = np.random.default_rng(seed)
    series = [random.integers(random.integers(3000), 3600, size) for size in (2000, 200, 20, 2)]
    found = finer(*series)
    assert len(found) > 20
    for width_s, groups in found.items():
        assert not 3600 % width_s
        assert sum(len(set(one // width_s)) for one in series) <= groups <= 2222 / 8


@pytest.mark.parametrize(
    ("wanted", "held_s", "order"),
    [
        (set(), 60, [3600]),
        ({7200}, 60, [3600]),
        ({5400}, 3600, [1800, 3600]),
        ({10, 60, 300}, 3600, [60, 300, 3600]),
        ({150, 100}, 3600, [150, 100, 3600]),
        ({150, 100}, 100, [100, 150, 3600]),
    ],
)
def test_the_best_width_serves_the_most_and_a_tie_rebuilds_nothing(wanted, held_s, order):
    assert best_first([60, 100, 150, 300, 1800], 3600, wanted, held_s) == order


def needed(*days):
    wanted = WantedWidths()
    for one in days:
        wanted.needed("s", 60, one * DAY_S)
    return wanted


@pytest.mark.parametrize(
    ("days", "begins"),
    [((0, 0), False), ((0, 0, 0), True), ((0, 1, 2), True), (range(0, 70, 7), False)],
)
def test_three_queries_close_together_make_a_demand(days, begins):
    wanted, now = needed(*days), days[-1] * DAY_S
    assert (wanted.of("s", now), wanted.of("other", now)) == ({60} if begins else set(), set())


def test_queries_too_rare_to_begin_a_demand_keep_one():
    rare = range(3, 31, 3)
    assert not needed(*rare).of("s", 32 * DAY_S)
    assert needed(0, 0, 0, *rare).of("s", 32 * DAY_S)


def test_a_demand_ends_eight_days_after_any_number_of_queries_and_must_begin_anew():
    wanted = needed(*[0] * 1000)
    assert wanted.of("s", 7.9 * DAY_S)
    assert not wanted.of("s", 8.1 * DAY_S)
    wanted.needed("s", 60, 8.1 * DAY_S)
    assert not wanted.of("s", 8.1 * DAY_S)


def test_a_pause_lasts_a_day_and_not_through_a_clock_that_was_set_back():
    wanted = needed(5, 5, 5)
    wanted.pause("s", 5 * DAY_S)
    assert [bool(wanted.of("s", days * DAY_S)) for days in (1, 5.9, 6)] == [True, False, True]
