"""What one writer's rows are after any number of its writes, worked out without narrows."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from narrows_loadgen.faults.history import BUCKET_MS, Query, Write

Lines = dict[object, tuple[object, ...]]
"""Values by key, as `Query` lays them out."""


class Truth:
    def __init__(self, writes: Sequence[Write]) -> None:
        self._sent_s = [write.sent_s for write in writes]
        self._acknowledged_s = [write.acknowledged_s for write in writes]
        # Each version of a row: ms, a, b, and the writes that made it and that replaced it.
        versions: list[list[int | None]] = []
        current: dict[int, list[int | None]] = {}
        for number, write in enumerate(writes, 1):
            for ms, a, b in write.rows:
                if old := current.get(ms):
                    old[4] = number
                    a, b = old[1] if a is None else a, old[2] if b is None else b
                current[ms] = [ms, a, b, number, len(writes) + 1]
                versions.append(current[ms])
        table = np.array(versions, np.int64).reshape(-1, 5)
        self._versions = table[np.argsort(table[:, 0], kind="stable")]

    def acknowledged_by(self, at_s: float) -> int:
        return bisect_left(self._acknowledged_s, at_s)

    def sent_by(self, at_s: float) -> int:
        return bisect_left(self._sent_s, at_s)

    def lines(self, query: Query, writes: int, before_ms: float = np.inf) -> Lines:
        """The right answer after so many writes."""
        rows = self._within(query)
        rows = rows[(rows[:, 3] <= writes) & (writes < rows[:, 4]) & (rows[:, 0] < before_ms), :3]
        if query.shape != "totals":
            return dict(_keyed(query, rows[-1:] if query.shape == "latest" else rows))
        buckets, starts = np.unique(rows[:, 0] // BUCKET_MS * BUCKET_MS, return_index=True)
        rows[:, 0] = 1
        sums = np.add.reduceat(rows, starts).tolist()
        return dict(zip(buckets.tolist(), map(tuple, sums), strict=True))

    def ever(self, query: Query, writes: int) -> set[tuple[object, tuple[object, ...]]]:
        """The line of each version that so many writes have made. Not for totals."""
        rows = self._within(query)
        return set(_keyed(query, rows[rows[:, 3] <= writes, :3]))

    def _within(self, query: Query) -> NDArray[np.int64]:
        if query.window_ms is None:
            return self._versions
        first, end = np.searchsorted(self._versions[:, 0], query.window_ms)
        return self._versions[first:end]


def _keyed(query: Query, rows: NDArray[np.int64]) -> list[tuple[object, tuple[object, ...]]]:
    if query.shape == "latest":
        return [(0, tuple(row)) for row in rows.tolist()]
    return [(ms, (a,) if query.shape == "field" else (a, b)) for ms, a, b in rows.tolist()]
