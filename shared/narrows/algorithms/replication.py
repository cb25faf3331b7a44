"""When to copy a partition instead of shipping another result from it.

This is ski rental, as in chapter 4 of Semmler's thesis on data transfer optimisation (2022), except
that the threshold is checked before shipping. Checking afterwards has no bound, since one result
can be far larger than the partition.
"""

from collections.abc import Iterable

from narrows.model.names import fold
from narrows.model.resources import ReplicationPolicy, Strategy

_THRESHOLDS: dict[Strategy, float | None] = {
    "ship-only": None,
    "replicate-all": 0.0,
    "ski-rental": 1.0,
}


def threshold(strategy: Strategy) -> float | None:
    """The multiple of its copying cost that a partition may ship. None is no limit."""
    return _THRESHOLDS[strategy]


def should_replicate(*, shipped: float, result: float, cost: float, threshold: float) -> bool:
    """Whether to copy a partition now, in place of `result`. All are in bytes.

    The total is then at most `1 + max(threshold, 1 / threshold)` times that of one who knew every
    query in advance.

    >>> should_replicate(shipped=0.9, result=0.3, cost=1, threshold=1)
    True
    """
    return result > 0 and shipped + result > threshold * cost


def strategy_for(
    policies: Iterable[ReplicationPolicy], site: str, stream: str, default: Strategy
) -> Strategy:
    """The most specific policy wins, and a stream is more specific than a site."""
    matching = [
        policy
        for policy in policies
        if fold(policy.stream or stream) == fold(stream) and fold(policy.site or site) == fold(site)
    ]
    best = max(matching, key=lambda p: (bool(p.stream), bool(p.site)), default=None)
    return best.strategy if best else default
