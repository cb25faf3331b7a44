"""A task's own protection, on a simulated clock."""

from collections import deque

import pytest

from narrows.algorithms.shedding.guard import Cost, allowed_s


def run(cost, rows, within_s, now_s, call_s, row_s):
    """As a gate does. Returns the rows kept, and the time taken."""
    kept = spent_s = 0
    while (size := cost.to_try(rows, within_s, now_s)) < rows:
        cost.note(size, call_s + size * row_s, now_s)
        rows, kept, spent_s = rows - size, kept + size, spent_s + call_s + size * row_s
    rows = round(rows * cost.share_within(rows, within_s))
    cost.note(rows, call_s + rows * row_s, now_s)
    return kept + rows, spent_s + call_s + rows * row_s


@pytest.mark.parametrize(("call_s", "row_s"), [(0.001, 0.003), (0.1, 1e-4), (0, 0.1)])
def test_the_cost_of_a_row_is_told_from_that_of_a_call(call_s, row_s):
    cost = Cost()
    for second in range(5):
        run(cost, 10, 100, second, call_s, row_s)
    assert cost.per_row_s == pytest.approx(row_s)


def test_a_first_batch_that_would_take_minutes_is_cut_to_the_time_allowed():
    kept, spent_s = run(Cost(), 250_000, 2, 0, 0.001, 0.001)
    assert 2000 <= kept <= spent_s * 1000 < 2400


def test_noise_in_small_batches_does_not_cut_a_large_cheap_one():
    cost = Cost()
    cost.note(1, 0.002, 0)
    for _ in range(20):
        cost.note(5, 0.004, 0)
    assert 250_000 * cost.per_row_s > 100
    assert run(cost, 250_000, 2, 1, 0.002, 1e-6)[0] == 250_000


@pytest.mark.parametrize("stall_s", [0.07, 3])
@pytest.mark.parametrize("rows", [12, 2000, 300_000])
def test_one_stall_drops_nothing(rows, stall_s):
    cost = Cost()
    run(cost, 3, 2, 0, 0.002, 1e-6)
    cost.note(3, stall_s, 0)
    assert run(cost, rows, 2, 1, 0.002, 1e-6)[0] == rows


def test_a_costly_call_is_seldom_made_twice():
    cost = Cost()
    runs = [run(cost, 150, 0.5, 1.6 * number, 1.5, 1e-4) for number in range(200)]
    assert {kept for kept, _ in runs} == {150}
    assert sum(spent_s for _, spent_s in runs) < 1.1 * 200 * 1.515


@pytest.mark.parametrize("load", [0.7, 1.5, 20])
@pytest.mark.parametrize("delay_s", [1, 5])
def test_alone_it_keeps_to_the_delay_and_stays_busy(load, delay_s):
    cost, ends, read_at, kept, delays = Cost(), deque([0.0] * 4, 4), 0.0, 0, []
    while read_at < 300:
        arrived_at, read_at = read_at, max(ends[0], read_at + 0.05)
        began, span_s = max(read_at, ends[-1]), read_at - arrived_at
        within_s = allowed_s(
            delay_s, began - arrived_at, min(span_s, delay_s / 4), began - ends[-1]
        )
        rows, spent_s = run(cost, round(load * 1000 * span_s), within_s, began, 0, 0.001)
        ends.append(began + spent_s)
        kept, delays = kept + rows, [*delays, ends[-1] - arrived_at]
    assert max(delays[20:]) < 1.1 * delay_s
    assert kept / read_at == pytest.approx(1000 * min(1, load), rel=0.02)
