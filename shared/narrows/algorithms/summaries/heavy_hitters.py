"""The items with the most weight, by the frequent items sketch of Apache DataSketches."""

import struct
from collections import deque
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from datasketches import NO_FALSE_NEGATIVES, frequent_strings_sketch

from narrows.algorithms.summaries.aggregator import Aggregator
from narrows.algorithms.summaries.columns import expect, texts, weights, within
from narrows.algorithms.summaries.layouts import check_frequent
from narrows.model.errors import BadInput

_LEAST_BITS = 6
_TOTALS = struct.Struct("<dd")
_MAX_TOTAL = 2**63


class HeavyHitters(Aggregator):
    """Takes items, compared as text, and perhaps their weights, which are whole numbers.

    It keeps up to three quarters of 2 ** `bits` items. A NULL item only adds to the total.
    """

    kind = "heavy-hitters"
    finest: ClassVar[dict[str, Any]] = {"bits": 20}

    def __init__(self, bits: int = 11) -> None:
        self._bits = within("bits", bits, _LEAST_BITS, 20)
        self._sketch = frequent_strings_sketch(bits)
        self._total = 0.0
        self._left_out = 0.0
        """The most weight that any one item has had in rows that never reached the sketch."""

    @property
    def settings(self) -> dict[str, Any]:
        return {"bits": self._bits}

    @property
    def error(self) -> float:
        """The widest that an item's bounds can be, as a share of the total weight."""
        return float(frequent_strings_sketch.get_epsilon_for_lg_size(self._bits) + 2**-self._bits)

    def add(self, rows: pa.Table) -> None:
        expect(rows, "items and perhaps their weights", 1, 2)
        items, weight = texts(rows[0]).dictionary_encode(), weights(rows, 1)
        if (weight % 1).any():
            raise BadInput("The weights of heavy hitters are whole numbers. Scale and round them.")
        self._count(float(weight.sum()))
        places = np.asarray(items.indices.fill_null(len(items.dictionary)))
        sums = np.bincount(places, weight, len(items.dictionary) + 1)[:-1]
        # The library takes one item at a time, so it gets only those that it might keep.
        order, room = np.argsort(-sums, kind="stable"), 2**self._bits
        self._left_out += float(sums[order[room:]].max(initial=0))
        kept = items.dictionary.take(order[:room]).to_pylist()
        deque(map(self._sketch.update, kept, sums[order[:room]].astype(np.int64).tolist()), 0)
        self._keep_slack()

    def merge(self, other: Self) -> None:
        self._count(other._total)
        self._shrink(other._bits)
        self._take(other._sketch)
        self._left_out += other._left_out

    def coarsen(self) -> bool:
        return self._shrink(max(_LEAST_BITS, self._bits - 1))

    def query(self, share: float = 0.01) -> pa.Table:
        """Every item with that share of the weight, if that is above `error`, and some near it.

        Each one's weight is from `low` to `high`.
        """
        found = self._sketch.get_frequent_items(NO_FALSE_NEGATIVES)
        items, _, low, high = zip(*found, strict=True) if found else ((),) * 4
        highs = np.array(high, float) + self._left_out
        rows = pa.table({"item": pa.array(items, pa.string()), "low": np.array(low, float)})
        heavy = rows.append_column("high", [highs]).filter(highs >= share * self._total)
        return heavy.sort_by([("low", "descending"), ("item", "ascending")])

    def estimate_bytes(self, rows: float) -> float:
        return 30 + 12 * min(rows, 0.75 * 2.0**self._bits)

    def content(self) -> bytes:
        return _TOTALS.pack(self._total, self._left_out) + bytes(self._sketch.serialize())

    def restore(self, content: bytes) -> None:
        check_frequent(content[_TOTALS.size :], self._bits)
        self._total, self._left_out = _TOTALS.unpack_from(content)
        self._sketch = frequent_strings_sketch.deserialize(content[_TOTALS.size :])
        # An item that is not UTF-8 fails only once it is asked for.
        self._sketch.get_frequent_items(NO_FALSE_NEGATIVES)

    def _count(self, weight: float) -> None:
        if self._total + weight >= _MAX_TOTAL:
            raise BadInput("The weights add up to 2 ** 63 or more. Scale them down.")
        self._total += weight

    def _shrink(self, bits: int) -> bool:
        if bits >= self._bits:
            return False
        finer, self._sketch, self._bits = self._sketch, frequent_strings_sketch(bits), bits
        self._take(finer)
        return True

    def _take(self, sketch: frequent_strings_sketch) -> None:
        self._sketch.merge(sketch)
        self._keep_slack()

    def _keep_slack(self) -> None:
        """A sketch that has dropped every item merges and serialises as if it had seen none."""
        if self._sketch.is_empty():
            self._left_out += self._sketch.get_upper_bound("")
            self._sketch = frequent_strings_sketch(self._bits)
