"""The worked examples of the thesis, as corrected."""

import numpy as np
import pyarrow as pa
import pytest

from narrows.algorithms.topk import depths
from narrows.algorithms.topk.node import RankedList
from narrows.algorithms.topk.rank_error import rank_error
from narrows.algorithms.topk.tally import Tally
from narrows.model.topk import Opening
from narrows_loadgen.simulate.topk.network import simulate
from tests.support.counting import as_list, rows_of

ALPHAS = (1, 1.5, 2, 2.5, 3)


def nodes(*scores):
    return {str(n): as_list(one.items(), pa.string(), pa.int64()) for n, one in enumerate(scores)}


def test_the_depth_of_a_hidden_object():
    found = [depths.hide_object_depth(10_000, 100, alpha) for alpha in ALPHAS]
    assert found == pytest.approx([561.023, 280.502, 199.502, 167.102, 150.498], abs=1e-3)


def test_the_depth_of_a_hidden_difference():
    found = [depths.hide_difference_depth(10_000, 100, alpha) for alpha in ALPHAS]
    assert found == pytest.approx([9998, 3620.996, 1371.549, 728.783, 483.283], abs=1e-3)


def test_a_depth_is_never_below_k():
    assert depths.hide_difference_depth(101, 100, 3) == 100


def test_the_tables_of_depths_are_maxima_over_k():
    def most(depth, n, alpha):
        return max(depth(n, k, alpha) / k for k in range(1, 30))

    hidden_objects = [most(depths.hide_object_depth, 10_000, alpha) for alpha in ALPHAS]
    assert hidden_objects == pytest.approx([10.8, 3.6, 2.6, 2.3, 2.2], abs=0.05)
    ks = range(500, 5000, 100)
    assert max(depths.hide_difference_depth(10**5, k, 1) / k for k in range(200, 400, 5)) == (
        pytest.approx(384.6, rel=0.01)
    )
    last_cell = max(depths.hide_difference_depth(10**5, k, 3) / k for k in ks)
    assert last_cell == pytest.approx(15.7, abs=0.2)


def test_rank_errors():
    assert rank_error("ABC", "ABC") == 0
    assert rank_error("ABC", "BAC") == pytest.approx(9 / 11)
    assert rank_error("ABC", "ABD") == pytest.approx(12 / 11)
    assert rank_error(range(100), [*range(99), -1]) == pytest.approx(0.385551, abs=1e-6)


def test_the_bounds_of_figure_6_2():
    lists = nodes({"A": 70, "B": 35, "C": 15, "D": 10}, {"B": 45, "C": 25, "A": 20, "D": 10})
    opening = Opening(k=2, algorithm="2pa", depth=2)
    tally = Tally(2, [], {n: RankedList(rows, opening, 0).first() for n, rows in lists.items()})
    keys = tally.totals["k0"].to_pylist()
    assert dict(zip(keys, tally.lower, strict=True)) == {"A": 70, "B": 80, "C": 25}
    assert dict(zip(keys, tally.upper, strict=True)) == pytest.approx({"A": 95, "B": 80, "C": 60})
    assert (tally.bottom, tally.unseen) == (70, pytest.approx(60))
    ranking = simulate(lists, opening).ranking
    assert (rows_of(ranking.rows), ranking.highs) == ([("A", 90), ("B", 80)], None)


def test_2pa_leaves_a_score_low_and_says_so():
    lists = nodes({"A": 100, "B": 5, "C": 1}, {"B": 10, "C": 2, "A": 1})
    outcome = simulate(lists, Opening(k=2, algorithm="2pa", depth=2))
    assert rows_of(outcome.ranking.rows) == [("A", 100), ("B", 15)]
    assert outcome.ranking.highs[0] == pytest.approx(102)
    exact = simulate(lists, Opening(k=2, algorithm="tput"))
    assert rows_of(exact.ranking.rows) == [("A", 101), ("B", 15)]


@pytest.mark.parametrize("alpha", [0, 0.7, 1, 2.5])
def test_alpha_is_found_from_a_list(alpha):
    scores = 1e6 * np.arange(1.0, 5001) ** -alpha
    assert depths.estimate_alpha(scores) == pytest.approx(alpha, abs=1e-6)
    noisy = np.sort(scores * np.random.default_rng(1).random(5000))[::-1]
    assert depths.estimate_alpha(noisy) == pytest.approx(alpha, abs=0.15)


def test_depths_follow_the_list_and_the_budget():
    def depth(algorithm, alpha, budget=None):
        opening = Opening(k=100, algorithm=algorithm, error_budget=budget)
        return depths.first_depth(opening, np.arange(1.0, 10_001) ** -alpha)

    assert [depth(name, 2) for name in ("1pa", "2pa", "1pa/wc", "2pa/wc")] == [400, 150, 1372, 200]
    assert depth("1pa", 2, 0.1) < depth("1pa", 1, 0.1) < depth("1pa", 1, 0.05)
    assert depth("2pa", 2, 1e-300) == depth("2pa/wc", 2)
    assert depth("1pa", 0, 0.1) >= 10_000
