"""Which rows give way when a budget of disk runs short.

A stream's files are on a ladder of **levels**, from raw rows to days. Each level has a share of
the budget, and the one that is furthest over its share sends its oldest rows down.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from narrows.model.quantities import DAY_S

RAW = 0
LADDER_S = (RAW, 60, 3600, DAY_S)

FULL, ROOMY = 0.9, 0.8
"""Shares of a budget: past the first, rows give way until it is down to the second."""

_RAW_WEIGHT = 4
_LEAST_STEP_SHARE = 0.1
_MAX_DAYS_SHARE = 0.75
_HALF_LIFE_S = 7 * DAY_S


class File(NamedTuple):
    width_s: int
    size: int
    spans: Sequence[tuple[int, int]]


class Thinning(NamedTuple):
    stream: str
    width_s: int
    before: int
    """The microsecond before which that level's rows give way."""


class Demand:
    """How often queries have lately wanted each level, and found only a coarser one."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, int], tuple[float, float]] = {}

    def missed(self, stream: str, width_s: int, now: float) -> None:
        """The level of this width was too coarse for a query."""
        key = stream, max(finer for finer in LADDER_S if finer < width_s)
        self._counts[key] = self._count(key, now) + 1, now

    def weight(self, stream: str, width_s: int, now: float) -> float:
        base = _RAW_WEIGHT if width_s == RAW else 1
        return base * (1 + math.log2(1 + self._count((stream, width_s), now)))

    def _count(self, key: tuple[str, int], now: float) -> float:
        count, at = self._counts.get(key, (0, now))
        return float(count * 0.5 ** (max(0, now - at) / _HALF_LIFE_S))


class Holder(NamedTuple):
    """A stream that may give way."""

    files: Sequence[File]
    coarsens: bool


def thinning(
    holders: Mapping[str, Holder], excess: float, demand: Demand, now: float
) -> Thinning | None:
    """The next step towards freeing `excess` bytes. Rows of the last minute never give way."""
    latest, choices = int(now - 60) * 10**6, []
    for stream, (files, coarsens) in holders.items():
        total = sum(file.size for file in files)
        oldest = min(files, key=lambda file: file.spans[0], default=None)
        for width_s in {file.width_s for file in files}:
            level = [file for file in files if file.width_s == width_s]
            size, last_resort = sum(file.size for file in level), coarsens and width_s == DAY_S
            if last_resort and size <= _MAX_DAYS_SHARE * total:
                continue
            if not coarsens and oldest and width_s != oldest.width_s:
                continue
            # A small step would free less than its own file takes.
            shed = min(size, max(min(excess, size / 2), _LEAST_STEP_SHARE * total))
            before = min(latest, time_before(level, shed))
            if any(file.spans[0][0] < before for file in level):
                load = (size if coarsens else total) / demand.weight(stream, width_s, now)
                choices.append((last_resort, -load, Thinning(stream, width_s, before)))
    return min(choices)[-1] if choices else None


def time_before(files: Sequence[File], size: float) -> int:
    """The first microsecond before which the files have `size` bytes, spread evenly in time.

    >>> time_before([File(0, 100, [(0, 99)]), File(0, 100, [(100, 199)])], 150)
    150
    """
    low, high = min(f.spans[0][0] for f in files), max(f.spans[-1][1] for f in files) + 1
    while high - low > 1:
        middle = (low + high) // 2
        enough = sum(file.size * _share(file.spans, middle) for file in files) >= size
        low, high = (low, middle) if enough else (middle, high)
    return high


def widths_above(width_s: int) -> tuple[int, ...]:
    return tuple(wider for wider in LADDER_S if wider > width_s and not wider % max(1, width_s))


def _share(spans: Iterable[tuple[int, int]], before: int) -> float:
    parts = [(min(max(before, a), b + 1) - a, b + 1 - a) for a, b in spans]
    return sum(part for part, _ in parts) / sum(whole for _, whole in parts)
