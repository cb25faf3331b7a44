"""What each threshold would have cost on reads that are past.

A read costs nothing under a threshold that its partition had passed before it, the copy under one
that it passes itself, and its result under any higher one. The total is thus a step function of
the threshold, and needs no replay.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from narrows.algorithms.replication.history import Entry

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# Totals, or thresholds, that differ by less than this share differ by rounding alone.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Hindsight:
    """One element for each read."""

    peak_before: Floats
    peak_after: Floats
    cost: Floats
    result: Floats

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        rows = [(e.before.peak, e.after.peak, e.after.cost, e.read.result_bytes) for e in entries]
        return cls(*np.array(rows, np.float64).reshape(-1, 4).T)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*np.hstack([part._columns for part in parts]))

    def part(self, reads: Indices) -> Self:
        return type(self)(*(column[reads] for column in self._columns))

    @property
    def _columns(self) -> tuple[Floats, ...]:
        return self.peak_before, self.peak_after, self.cost, self.result

    def totals(self, thresholds: Floats, groups: Indices) -> Floats:
        """A row for each group, numbered from 0, and a column for each threshold."""
        columns = []
        for threshold in thresholds:
            paid = np.where(threshold < self.peak_after, self.cost, self.result)
            columns.append(np.bincount(groups, paid * (self.peak_before <= threshold)))
        return np.stack(columns, axis=1, dtype=np.float64)

    def best_threshold(self) -> float:
        """The cheapest of all thresholds. Of equals, the nearest to 1."""
        edges = np.concatenate([[0], self.peak_before, self.peak_after])
        steps = np.concatenate([[0], self.cost, self.result - self.cost])
        order = np.argsort(edges, kind="stable")
        starts, totals = edges[order], np.cumsum(steps[order])
        # Stay clear of both ends, where the rule's product may round otherwise than a quotient.
        low = np.where(starts == 1, 1, starts * (1 + _ROUNDING))
        high = np.append(starts[1:], np.inf) * (1 - _ROUNDING)
        wide = low < high
        thresholds = np.clip(1, low[wide], high[wide])
        return float(cheapest(thresholds, totals[np.newaxis, wide])[0])


def cheapest(thresholds: Floats, totals: Floats) -> Floats:
    """For each row of `totals`, the threshold of its least. Of equals, the nearest to 1."""
    least = totals.min(axis=1, keepdims=True)
    distance = np.abs(np.log(np.maximum(thresholds, np.finfo(np.float64).tiny))).round(9)
    tied = totals <= least + np.abs(least) * _ROUNDING
    chosen: Floats = thresholds[np.where(tied, distance, np.inf).argmin(axis=1)]
    return chosen
