"""How much one process's counters have grown, and when."""

from collections.abc import Mapping
from dataclasses import dataclass

Series = tuple[str, frozenset[tuple[str, str]]]
"""A metric's name and its labels."""

MAX_INTERVALS = 64
MAX_AGE_S = 3600


@dataclass
class _Interval:
    start: float
    end: float
    increases: dict[Series, float]


class History:
    """Past MAX_INTERVALS readings, neighbours merge, so that older growth is kept more coarsely."""

    def __init__(self) -> None:
        self._read_at: float | None = None
        self._latest: Mapping[Series, float] = {}
        self._new: set[Series] = set()
        self._intervals: list[_Interval] = []

    def add(self, now: float, counters: Mapping[Series, float], *, restarted: bool) -> None:
        """`now` must be later than the last. A counter that fell is taken to have restarted."""
        known = set(self._latest).union(*(interval.increases for interval in self._intervals))
        self._new = counters.keys() - known
        if self._read_at is not None:
            increases = {}
            for series, value in counters.items():
                before = 0 if restarted else self._latest.get(series, 0)
                if increase := (value - before if value >= before else value):
                    increases[series] = increase
            self._intervals = [each for each in self._intervals if now - each.end < MAX_AGE_S]
            self._intervals.append(_Interval(self._read_at, now, increases))
            if len(self._intervals) > MAX_INTERVALS:
                self._coarsen(now)
        self._read_at, self._latest = now, counters

    def rates(self, metric: str, window_s: float) -> dict[Series, float]:
        """Over the `window_s` before the last reading, or as much of it as is known."""
        if not self._intervals:
            return {}
        end = self._intervals[-1].end
        start = max(end - window_s, self._intervals[0].start)
        rates = {series: 0.0 for series in self._latest if series[0] == metric}
        for interval in self._intervals:
            if interval.end <= start:
                continue
            share = (interval.end - max(interval.start, start)) / (interval.end - interval.start)
            for series, increase in interval.increases.items():
                if series[0] == metric:
                    rates[series] = rates.get(series, 0) + increase * share / (end - start)
        return {series: rate for series, rate in rates.items() if series not in self._new}

    def _coarsen(self, now: float) -> None:
        def length_for_its_age(index: int) -> float:
            first, second = self._intervals[index : index + 2]
            return (second.end - first.start) / (now - first.start)

        index = min(range(len(self._intervals) - 1), key=length_for_its_age)
        first, second = self._intervals[index : index + 2]
        increases = dict(first.increases)
        for series, increase in second.increases.items():
            increases[series] = increases.get(series, 0) + increase
        self._intervals[index : index + 2] = [_Interval(first.start, second.end, increases)]
