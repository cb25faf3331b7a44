"""Percentiles of any number of durations, in bounded memory."""

import math
from collections import Counter
from itertools import accumulate

_GROWTH = 1.01
_SHORTEST_S = 1e-6
_PERCENTILES = (50, 95, 99)


class Latencies:
    """A histogram whose buckets grow by 1%, so a percentile is at most that much too high."""

    def __init__(self) -> None:
        self._buckets: Counter[int] = Counter()
        self._longest_s = 0.0

    def add(self, seconds: float) -> None:
        self._buckets[math.ceil(math.log(max(seconds, _SHORTEST_S), _GROWTH))] += 1
        self._longest_s = max(self._longest_s, seconds)

    def percentiles_ms(self) -> dict[str, float] | None:
        """None while there is no duration."""
        if not self._buckets:
            return None
        buckets = sorted(self._buckets)
        totals = list(accumulate(self._buckets[bucket] for bucket in buckets))
        found = {}
        for percent in _PERCENTILES:
            rank = percent * totals[-1] / 100
            bucket = next(b for b, total in zip(buckets, totals, strict=True) if total >= rank)
            found[f"p{percent}"] = min(_GROWTH**bucket, self._longest_s)
        return {name: round(s * 1000, 1) for name, s in (found | {"max": self._longest_s}).items()}
