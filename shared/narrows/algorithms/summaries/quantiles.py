"""Quantiles, by the KLL sketch of Apache DataSketches."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import pyarrow as pa
from datasketches import kll_doubles_sketch

from narrows.algorithms.summaries.aggregator import Aggregator
from narrows.algorithms.summaries.columns import finite_numbers, within
from narrows.algorithms.summaries.layouts import check_kll
from narrows.model.errors import BadInput

_LEAST_K = 25


class Quantiles(Aggregator):
    """Takes numbers, and skips those that are not finite. It keeps about 3k of them.

    The library draws its own random bits, so equal input need not give equal answers.
    """

    kind = "quantiles"
    finest: ClassVar[dict[str, Any]] = {"k": 51_200}

    def __init__(self, k: int = 800) -> None:
        self._sketch = kll_doubles_sketch(within("k", k, _LEAST_K, 2**16 - 1))

    @property
    def settings(self) -> dict[str, Any]:
        return {"k": self._sketch.k}

    @property
    def error(self) -> float:
        """In rank, as a share of the values, with 99% confidence."""
        return float(kll_doubles_sketch.get_normalized_rank_error(self._sketch.k, False))

    def add(self, rows: pa.Table) -> None:
        self._sketch.update(finite_numbers(rows))

    def merge(self, other: Self) -> None:
        self._shrink(other._sketch.k)
        self._sketch.merge(other._sketch)

    def coarsen(self) -> bool:
        return self._shrink(max(_LEAST_K, self._sketch.k // 2))

    def query(self, quantiles: Sequence[float] = (0.5, 0.9, 0.99)) -> pa.Table:
        """Each `value` is one that was added, or NULL if none was."""
        return pa.table(
            {
                "quantile": pa.array(quantiles, pa.float64()),
                "value": pa.array(self.values(quantiles), pa.float64()),
            }
        )

    def values(self, quantiles: Sequence[float]) -> list[float | None]:
        if not all(0 <= one <= 1 for one in quantiles):
            raise BadInput("A quantile is a number from 0 to 1.")
        if (sketch := self._sketch).is_empty():
            return [None] * len(quantiles)
        ends = {0: sketch.get_min_value(), 1: sketch.get_max_value()}
        return [ends[int(q)] if q in ends else sketch.get_quantile(q, True) for q in quantiles]

    def estimate_bytes(self, rows: float) -> float:
        return 20 + 8 * min(rows, 3 * int(self._sketch.k))

    def content(self) -> bytes:
        return bytes(self._sketch.serialize())

    def restore(self, content: bytes) -> None:
        check_kll(content, self._sketch.k)
        self._sketch = kll_doubles_sketch.deserialize(content)

    def _shrink(self, k: int) -> bool:
        if k >= (finer := self._sketch).k:
            return False
        self._sketch = kll_doubles_sketch(k)
        self._sketch.merge(finer)
        return True
