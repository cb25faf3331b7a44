"""Exact counts in bins of one width, which widen as the values spread."""

from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from narrows.algorithms.summaries.aggregator import Aggregator
from narrows.algorithms.summaries.columns import (
    Floats,
    Integers,
    common_width,
    finite_numbers,
    within,
)
from narrows.model.errors import BadInput

_MAX_WIDTH = 1e300


class Histogram(Aggregator):
    """Takes numbers, and skips those that are not finite. Bins start at multiples of `width`.

    Empty bins take no room. With more than `max_bins` others, the width doubles.
    """

    kind = "histogram"
    finest: ClassVar[dict[str, Any]] = {"width": 2**-20}
    error_is_a_share = False

    def __init__(self, width: float = 1.0, max_bins: int = 1024) -> None:
        self._width = float(within("width", width, 1e-300, _MAX_WIDTH))
        self._max_bins = within("max_bins", max_bins, 2, 2**20)
        self._bins: Floats = np.zeros(0)
        """Their numbers, which may be past what an integer holds."""
        self._counts: Integers = np.zeros(0, np.int64)

    @property
    def settings(self) -> dict[str, Any]:
        return {"width": self._width, "max_bins": self._max_bins}

    @property
    def error(self) -> float:
        """A value is known only to within its bin's width."""
        return self._width

    def add(self, rows: pa.Table) -> None:
        with np.errstate(over="ignore"):
            bins = np.floor(finite_numbers(rows) / self._width)
        if not np.isfinite(bins).all():
            raise BadInput(f"A value is too large for bins of {self._width:g}. Widen them.")
        self._take(*np.unique(bins, return_counts=True))

    def merge(self, other: Self) -> None:
        self._widen(width := common_width(self._width, other._width))
        self._take(other._bins // round(width / other._width), other._counts)

    def coarsen(self) -> bool:
        if can := len(self._bins) > 2 and 2 * self._width <= _MAX_WIDTH:
            self._widen(2 * self._width)
        return can

    def steps(self) -> list[dict[str, Any]]:
        """`coarsen` stops at two bins, since wider ones would save nothing."""
        widths = (self._width * 2**step for step in range(64))
        return [self.settings | {"width": width} for width in widths if width <= _MAX_WIDTH]

    def query(self) -> pa.Table:
        """The `count` of values from `low` to just below `high`, for each bin that has any."""
        low, high = self._bins * self._width, (self._bins + 1) * self._width
        return pa.table({"low": low, "high": high, "count": self._counts})

    def estimate_bytes(self, rows: float) -> float:
        return 10 + 4 * min(rows, self._max_bins)

    def content(self) -> bytes:
        return self._bins.tobytes() + self._counts.tobytes()

    def restore(self, content: bytes) -> None:
        bins, self._counts = np.frombuffer(content, np.int64).reshape(2, -1)
        self._bins = bins.view(np.float64)

    def _widen(self, width: float) -> None:
        self._regroup(self._bins // round(width / self._width), self._counts)
        self._width = width

    def _take(self, bins: Floats, counts: Integers) -> None:
        self._regroup(np.append(self._bins, bins), np.append(self._counts, counts))
        while len(self._bins) > self._max_bins and self.coarsen():
            pass

    def _regroup(self, bins: Floats, counts: Integers) -> None:
        self._bins, places = np.unique(bins, return_inverse=True)
        self._counts = np.zeros(len(self._bins), np.int64)
        np.add.at(self._counts, places, counts)
