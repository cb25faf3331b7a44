"""Slices against rows that the catalogs describe well, badly or not at all."""

import numpy as np
import pytest

from narrows.algorithms.slicing import Place, Slicer, coarsened
from narrows.model.batch import MAX_TIME_US, MIN_TIME_US
from narrows.model.exports import MAX_PARTS, Slice, Slicing, Span

NOW = 1_800_000_000_000_000
DAY = 86_400_000_000
ROW_BYTES, MOST_ROWS = 400, 80_000


def exported(times, spans, slicing):
    """The rows' numbers as they come, and how many requests that took. Each one is a resume."""
    place, got, requests, shares = Place(), [], 0, []
    numbers = np.arange(len(times))
    while True:
        place = Place.model_validate_json(place.model_dump_json())
        slicer = Slicer(spans, NOW, slicing, place)
        if (one := slicer.next()) is None:
            assert shares == sorted(shares) and shares[-1] == 1
            return np.concatenate(got), requests
        requests += 1
        first, end = np.searchsorted(times, [one.first, one.last + 1])
        rows = numbers[first:end][numbers[first:end] % one.parts == one.part]
        if len(rows) > MOST_ROWS:
            slicer.split()
        else:
            got.append(rows[::-1] if slicing.descending else rows)
            slicer.done(len(rows) * ROW_BYTES, 0.1)
        shares.append(round(slicer.share_done, 6))


def awkward(seed):
    random = np.random.default_rng(seed)
    parts = [NOW - DAY * days - random.integers(0, DAY, 100_000) for days in (0, 1, 3000)]
    parts += [np.full(300_000, NOW - 2 * DAY + 17), [MIN_TIME_US], [0], [MAX_TIME_US]]
    spans = [Span(int(min(part)), int(max(part)), len(part)) for part in parts]
    return np.sort(np.concatenate(parts)), spans


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("most_spans", "most_requests"), [(7, 80), (3, 300), (1, 400)])
def test_every_row_comes_once_and_in_order(descending, most_spans, most_requests):
    times, spans = awkward(most_spans)
    got, requests = exported(times, coarsened(spans, most_spans), Slicing(descending=descending))
    assert (np.sort(got) == np.arange(len(times))).all()
    assert (times[got] == (times[::-1] if descending else times)).all()
    assert requests <= most_requests


def test_the_past_is_covered_whatever_the_spans_say_and_the_future_is_not_chased():
    times = np.array([MIN_TIME_US, 5, NOW, NOW + 1, NOW + DAY, NOW + 2 * DAY])
    got, requests = exported(times, [Span(NOW + DAY, NOW + DAY, 1)], Slicing())
    assert (got.tolist(), requests) == ([0, 1, 2, 4], 2)


def test_slices_shrink_to_suit_a_slow_link_and_grow_on_a_fast_one():
    def rows_of_later_slices(rows_per_s):
        slicer = Slicer([Span(0, 10**8 - 1, 10**8)], NOW, Slicing(), Place())
        for _ in range(8):
            one = slicer.next()
            rows = one.last - max(0, one.first) + 1
            slicer.done(rows * 100, rows / rows_per_s)
        return rows

    assert rows_of_later_slices(100) == pytest.approx(100 * 20, abs=2)
    assert rows_of_later_slices(10**6) == pytest.approx(8 * 2**20 / 100, abs=2)


@pytest.mark.parametrize(("divisible", "parts"), [(True, MAX_PARTS), (False, 1)])
def test_splitting_ends(divisible, parts):
    slicer = Slicer([], NOW, Slicing(divisible=divisible), Place())
    while (one := slicer.next()) and slicer.can_split:
        slicer.split()
    assert one == Slice(first=MIN_TIME_US, last=MIN_TIME_US, parts=parts)


def test_coarsening_keeps_a_wrong_clock_apart():
    days = [Span(NOW - (n + 1) * DAY, NOW - n * DAY - 1, 1000) for n in range(1000)]
    first, *others = coarsened([*days, Span(0, 0, 1)], 16)
    assert first == Span(0, 0, 1) and len(others) == 15
    assert sum(one.rows for one in others) == 1_000_000
    assert all(one.rows == (one.last - one.first + 1) // DAY * 1000 for one in others)
