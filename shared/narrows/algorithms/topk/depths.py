"""How much of its list a node sends in the first round.

The equations are those of chapter 6 of Semmler's thesis on data transfer optimisation (2022).
"""

import math

import numpy as np

from narrows.algorithms.topk.rows import Floats
from narrows.model.topk import Opening

SPARE_KEYS = 8
"""For a small k, a few more keys cost less than the round that they may save."""

_FITTED_RANKS = 64
_LEAST_ALPHA = 0.1
_USUAL_FACTORS = {"1pa": 4, "2pa": 1.5}


def first_depth(opening: Opening, scores: Floats) -> int:
    """`scores` are the node's own, in falling order."""
    k, n = opening.k, len(scores)
    if opening.depth:
        return opening.depth
    match opening.algorithm:
        case "naive":
            return n
        case "tput" | "xput":
            return k
        case "certified":
            return max(math.ceil(1.5 * k), k + SPARE_KEYS)
        case "1pa" | "2pa" if opening.error_budget is None:
            return math.ceil(_USUAL_FACTORS[opening.algorithm] * k)
        case _:
            one_phase, alpha = opening.algorithm.startswith("1pa"), estimate_alpha(scores)
            worst = worst_case_depth(n, k, alpha, one_phase=one_phase)
            if (budget := opening.error_budget) is None:
                return worst
            return math.ceil(min(worst, average_depth(k, alpha, budget, one_phase=one_phase)))


def estimate_alpha(scores: Floats) -> float:
    """The exponent of the power law that best fits the falling scores, on a log-log plot."""
    if (count := int(np.count_nonzero(scores > 0))) < 2:
        return 0
    # Any split bends the end of a list down, so only its first tenth is fitted.
    last = min(count, max(_FITTED_RANKS, count // 10))
    ranks = np.unique(np.geomspace(1, last, _FITTED_RANKS).astype(np.int64))
    slope, _ = np.polyfit(np.log(ranks), np.log(scores[ranks - 1]), 1)
    return max(0, -float(slope))


def hide_object_depth(n: int, k: int, alpha: float) -> float:
    """Eq. 6.3: how deep in every list a split can hide the k-th of n keys."""
    return k + 1 + float(np.sum((k / np.arange(k + 1, n + 1)) ** alpha))


def hide_difference_depth(n: int, k: int, alpha: float) -> float:
    """Eq. 6.6: how deep a split can hide what puts the k-th key before the next."""
    lead = max(1 - (k / (k + 1)) ** alpha, np.finfo(float).eps)
    fillers = (k / np.arange(k + 2, n + 1)) ** alpha / lead
    return max(k, k - 1 + float(np.sum(np.minimum(1, fillers))))


def worst_case_depth(n: int, k: int, alpha: float, *, one_phase: bool) -> int:
    """A second phase finds any hidden difference."""
    difference = hide_difference_depth(n, k, alpha) if one_phase else 0
    return math.ceil(max(hide_object_depth(n, k, alpha), difference))


def average_depth(k: int, alpha: float, error_budget: float, *, one_phase: bool) -> float:
    """A depth at which random splits keep the mean rank error within the budget.

    The scores left unsent fall as depth ** -alpha. The constants are fitted to uniform,
    exponential and Pareto splits over 10 and 25 nodes, with alpha from 0.7 to 3.
    """
    alpha = max(alpha, _LEAST_ALPHA)
    error_at_k = k / (50 * alpha) if one_phase else 0.05
    return float(k * min(1 + error_at_k / error_budget, 1e12) ** (1 / alpha))
