"""The weighted rank error of Semmler's thesis, section 6.6.2."""

from collections.abc import Hashable, Sequence


def rank_error(truth: Sequence[Hashable], estimate: Sequence[Hashable]) -> float:
    """How far the true keys are from their places, on average, with weights of 1 / rank.

    A key that is left out counts as 2k places away.
    """
    k, places = len(truth), {key: place for place, key in enumerate(estimate[: len(truth)])}
    distances = [abs(places[key] - n) if key in places else 2 * k for n, key in enumerate(truth)]
    weights = [1 / rank for rank in range(1, k + 1)]
    return sum(d * w for d, w in zip(distances, weights, strict=True)) / sum(weights) if k else 0
