"""How much finer than is required a stream's rollups are.

Queries say which widths are in demand. Each partition then serves as many of those as its own rows
make worthwhile. A partition never changes, so only demand needs hysteresis.

>>> rows, first, last = np.array([3600]), np.array([0]), np.array([3599 * 10**6])
>>> finer = finer_widths(3600, rows, first, last)
>>> min(finer), finer[60]
(8, 60)
>>> best_first(finer, 3600, {300, 120, 5}, held_s=3600)
[60, 300, 120, 3600]
"""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrows.model.quantities import DAY_S

LEAST_ROWS_A_GROUP = 8
"""A row of a summary takes about as much disk as this many raw rows."""

_HALF_LIFE_S = 2 * DAY_S
# Three queries make a demand, also at one a day. It ends at most eight days after the last.
_ENDS, _BEGINS, _MOST = 0.5, 2.1, 8
_PAUSE_S = DAY_S


def finer_widths(
    required_s: int, rows: NDArray[np.int64], first: NDArray[np.int64], last: NDArray[np.int64]
) -> dict[int, int]:
    """The widths at which enough rows would still combine, and the most groups at each.

    The arrays are of the groups at the required width.
    """
    found, most = {}, rows.sum() / LEAST_ROWS_A_GROUP
    for width_s in (one for one in range(1, required_s // 2 + 1) if not required_s % one):
        width = width_s * 10**6
        if (groups := np.minimum(rows, last // width - first // width + 1).sum()) <= most:
            found[width_s] = int(groups)
    return found


def best_first(
    finer: Iterable[int], required_s: int, wanted: Collection[int], held_s: int
) -> list[int]:
    """The widths that are no finer than they need be, by how many of those wanted they serve."""
    ranks = {}
    for width_s in (*finer, required_s):
        served = [one for one in wanted if not math.gcd(one, required_s) % width_s]
        if math.gcd(required_s, *served) == width_s:
            ranks[width_s] = len(served), width_s == held_s, width_s
    return sorted(ranks, key=ranks.__getitem__, reverse=True)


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
