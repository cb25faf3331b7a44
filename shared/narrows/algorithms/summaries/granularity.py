"""How much finer than is required a stream's rollups are.

Queries say which widths are in demand. Each partition then takes as many of those as its own rows
make worthwhile. A partition never changes, so only demand needs hysteresis.

>>> hour = Shape(rows=3600, spans=[(0, 3599 * 10**6)], required_s=3600, groups=1)
>>> widths_for(hour, {300, 120, 5})
(60, 300, 3600)
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from narrows.model.quantities import DAY_S

LEAST_ROWS_A_GROUP = 8
"""A row of a summary takes about as much disk as this many raw rows."""

_HALF_LIFE_S = 2 * DAY_S
# Three queries make a demand, also at one a day. It ends at most eight days after the last.
_ENDS, _BEGINS, _MOST = 0.5, 2.1, 8
_PAUSE_S = DAY_S


class Shape(NamedTuple):
    """Of one partition."""

    rows: int
    spans: Sequence[tuple[int, int]]
    required_s: int
    groups: int
    """The rows of its rollup at the required width."""

    def groups_at(self, width_s: int) -> float:
        """An estimate, as if each series had rows throughout."""
        return self.groups * self._buckets(width_s) / self._buckets(self.required_s)

    def _buckets(self, width_s: int) -> int:
        width = width_s * 10**6
        return sum(last // width - first // width + 1 for first, last in self.spans)


def widths_for(
    shape: Shape, wanted: Iterable[int], affords: Callable[[float], bool] = lambda _: True
) -> tuple[int, ...]:
    """From the best to the required one, each a divisor of the next. `affords` is given groups."""
    widths = [shape.required_s]
    for each in sorted(wanted, reverse=True):
        groups = shape.groups_at(finer := math.gcd(widths[0], each))
        if finer < widths[0] and groups * LEAST_ROWS_A_GROUP <= shape.rows and affords(groups):
            widths.insert(0, finer)
    return tuple(widths)


class _Count(NamedTuple):
    queries: float
    at: float
    has_begun: bool

    def later(self, now: float) -> "_Count":
        queries = self.queries * 0.5 ** (max(0, now - self.at) / _HALF_LIFE_S)
        return _Count(queries, now, self.has_begun and queries >= _ENDS)


class WantedWidths:
    """By stream, the widths that queries have lately needed. One thread may read as one writes."""

    def __init__(self) -> None:
        self._counts: dict[str, Mapping[int, _Count]] = {}
        self._paused_at: dict[str, float] = {}

    def of(self, stream: str, now: float) -> set[int]:
        counts = {} if self._is_paused(stream, now) else self._counts.get(stream, {})
        return {width_s for width_s, count in counts.items() if count.later(now).has_begun}

    def needed(self, stream: str, width_s: int, now: float) -> None:
        """By a query, whether or not it found that width."""
        count = self._counts.get(stream, {}).get(width_s, _Count(0, now, False)).later(now)
        queries = min(count.queries + 1, _MOST)
        self._set(stream, width_s, _Count(queries, now, count.has_begun or queries >= _BEGINS))

    def resume(self, stream: str, width_s: int, now: float) -> None:
        """An earlier run has left this width in force."""
        self._set(stream, width_s, _Count(_BEGINS, now, True))

    def pause(self, stream: str, now: float) -> None:
        """Room has run short. The room that wider rollups free must not bring finer ones back."""
        self._paused_at[stream] = now

    def _is_paused(self, stream: str, now: float) -> bool:
        return 0 <= now - self._paused_at.get(stream, -math.inf) < _PAUSE_S

    def _set(self, stream: str, width_s: int, count: _Count) -> None:
        self._counts[stream] = {**self._counts.get(stream, {}), width_s: count}
