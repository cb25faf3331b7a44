import math
from collections import defaultdict
from fractions import Fraction
from itertools import accumulate
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.algorithms.replication.history import Read
from narrows_loadgen.simulate.plant_reads import plant_windows
from narrows_loadgen.simulate.public_reads import cloud_physics_windows, facebook_windows
from narrows_loadgen.simulate.replication import simulate
from narrows_loadgen.simulate.strategies_bench import measure


@st.composite
def traces(draw, *, resizing=False):
    keys = [(stream, partition) for stream in "ab" for partition in "pq"]
    sizes = {key: draw(st.integers(0, 60)) for key in keys}
    read = st.tuples(st.sampled_from(keys), st.integers(0, 9 * resizing), st.integers(0, 40))
    windows = draw(st.lists(st.lists(read, min_size=1, max_size=15), min_size=1, max_size=4))
    return [
        [Read(0, *key, sizes[key] + growth, result) for key, growth, result in window]
        for window in windows
    ]


def histories(windows):
    found = defaultdict(list)
    for number, window in enumerate(windows):
        for read in window:
            found[number, read.stream, read.partition].append(read[3:])
    return list(found.values())


def cost_of_copying_at(reads, moment):
    """Past the last read is never."""
    return sum(result for _, result in reads[:moment]) + sum(c for c, _ in reads[moment:][:1])


def cost_under(threshold, reads):
    totals = accumulate(result for _, result in reads)
    passes = [r and total > threshold * c for total, (c, r) in zip(totals, reads, strict=True)]
    return cost_of_copying_at(reads, [*map(bool, passes), True].index(True))


@given(traces(resizing=True))
def test_the_totals_equal_those_of_trying_everything(windows):
    every = histories(windows)
    candidates = {Fraction(0)} | {
        Fraction(sum(result for _, result in reads[: at + 1]), cost)
        for reads in every
        for at, (cost, _) in enumerate(reads)
        if cost
    }
    totals = simulate(windows, threshold=0.75).bytes
    assert totals["optimal"] == sum(
        min(cost_of_copying_at(reads, at) for at in range(len(reads) + 1)) for reads in every
    )
    assert totals["optimal"] == min(totals.values())
    assert totals["optimal-threshold"] == min(
        sum(cost_under(threshold, reads) for reads in every) for threshold in candidates
    )
    assert totals["ski-rental"] == sum(cost_under(1, reads) for reads in every)
    assert totals["threshold"] == sum(cost_under(0.75, reads) for reads in every)
    assert totals["ship-only"] == sum(read.result_bytes for window in windows for read in window)
    assert totals["replicate-all"] == sum(reads[0][0] for reads in every)


@given(traces(), st.sampled_from([0.1, 0.25, 0.5, 2, 4]), st.sampled_from([0.125, 0.5, 1, 3]))
def test_each_bounded_strategy_keeps_its_bound(windows, threshold, factor):
    bounds = {"ski-rental": 2, "threshold": 1 + max(threshold, 1 / threshold), "learned": 5}
    totals = simulate(windows, cost_factor=factor, threshold=threshold, strategies=bounds).bytes
    for strategy, bound in bounds.items():
        assert totals[strategy] <= bound * totals["optimal"]


def window_of(partitions, results, cost=100):
    return [Read(0, "s", str(n), cost, result) for n in range(partitions) for result in results]


def test_learned_keeps_its_bound_when_the_reads_turn_against_it():
    windows = [window_of(1, [1] * 500), window_of(1, [26])]
    assert simulate(windows, warm_up=1).ratio("learned") == pytest.approx(100 / 26)


@pytest.mark.parametrize("results", [[5] * 2, [5] * 12, [5] * 20, [5] * 30, [30, 1, 80]])
def test_randomized_keeps_its_bound_in_expectation(results):
    windows = [window_of(1000, results)]
    ratios = [
        simulate(windows, seed=seed, strategies=["randomized"]).ratio("randomized")
        for seed in (1, 2)
    ]
    assert ratios[0] != ratios[1]
    # The shorter the history, the rarer and dearer a copy, and the noisier the mean.
    assert 1.2 < fmean(ratios) < math.e / (math.e - 1) + 1.5 / sum(results)


def test_what_one_window_teaches_is_used_in_the_next():
    window = [*window_of(1, [30] * 5), Read(0, "s", "cold", 100, 20)]
    totals = simulate([window, window]).bytes
    first = 190 + 20
    assert totals["ski-rental"] == totals["classifier"] == totals["hybrid"] == 2 * first
    for strategy in "learned", "last-threshold", "reactive-threshold", "last-partition":
        assert totals[strategy] == first + 100 + 20
    assert simulate([window, window], warm_up=1).bytes["learned"] == 120


def test_a_partition_that_the_classifier_marks_is_copied_at_its_next_read():
    window = window_of(30, [10] * 30)
    window += [read._replace(stream="cold") for read in window_of(30, [25] * 2)]
    outcome = simulate([window, window], warm_up=1)
    assert not outcome.fallbacks
    assert outcome.bytes["classifier"] == 30 * (10 + 100) + 30 * 50


def test_learned_is_near_the_optimum_on_generated_plants():
    plants = [plant_windows(seed=0)]
    reads = [read for window in plants[0] for read in window]
    assert len({r[1:3] for r in reads if r.result_bytes}) < len({r[1:3] for r in reads}) / 2
    ratios = measure(plants, ["ski-rental", "learned"])["ratios"]
    assert ratios["learned"] <= 1.3 < ratios["ski-rental"]


def test_learned_is_near_the_optimum_on_cloud_physics(public_data):
    ratios = measure([cloud_physics_windows(public_data)], ["ski-rental", "learned"])["ratios"]
    assert ratios["learned"] <= 1.3 < ratios["ski-rental"]


def test_checking_before_shipping_is_near_the_optimum_on_facebook(public_data):
    windows = facebook_windows(public_data)
    assert [len(window) for window in windows] == [3179, 3178] * 4
    assert simulate(windows, strategies=["ski-rental"]).ratio("ski-rental") < 1.1
