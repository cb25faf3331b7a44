"""Distinct counts, by the HyperLogLog sketch of Apache DataSketches."""

from collections import deque
from typing import Any, ClassVar, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
from datasketches import HLL_4, hll_sketch, hll_union

from narrows.algorithms.keys import hashes_of, names_of
from narrows.algorithms.summaries.aggregator import Aggregator
from narrows.algorithms.summaries.columns import Integers, expect, texts, within
from narrows.algorithms.summaries.layouts import check_hll

Words = npt.NDArray[np.uint64]

_LEAST_BITS = 7
# The standard error is 1.04 over the root of the registers, and 2.58 of those are 99%.
_ERROR_FACTOR = 1.04 * 2.58
_LIBRARY_SEED = np.uint64(9001)


class Distinct(Aggregator):
    """Takes one column of any type, compared as text, and skips NULLs.

    It has 2 ** `bits` registers, of half a byte each.
    """

    kind = "distinct"
    finest: ClassVar[dict[str, Any]] = {"bits": 21}

    def __init__(self, bits: int = 14) -> None:
        self._bits = within("bits", bits, _LEAST_BITS, 21)
        self._sketch = hll_sketch(bits, HLL_4)

    @property
    def settings(self) -> dict[str, Any]:
        return {"bits": self._bits}

    @property
    def error(self) -> float:
        """As a share of the count, with 99% confidence."""
        return float(_ERROR_FACTOR / 2 ** (self._bits / 2))

    def add(self, rows: pa.Table) -> None:
        expect(rows, "one column", 1)
        values = pc.unique(texts(rows[0]).drop_null())
        items = hashes_of(names_of(pa.table([values], ["value"])))
        # The library takes one item at a time, so it gets only those that can change a register.
        if len(items) > 2**self._bits:
            items = items[_leaders(items, self._bits)]
        deque(map(self._sketch.update, items.tolist()), maxlen=0)

    def merge(self, other: Self) -> None:
        self._unite(min(self._bits, other._bits), other._sketch)

    def coarsen(self) -> bool:
        if can := self._bits > _LEAST_BITS:
            self._unite(self._bits - 1)
        return can

    def query(self) -> pa.Table:
        return pa.table({"count": [self.count()]})

    def count(self) -> int:
        return round(float(self._settled().get_estimate()))

    def estimate_bytes(self, rows: float) -> float:
        return 20 + min(4 * rows, 2.0**self._bits / 2)

    def content(self) -> bytes:
        return bytes(self._settled().serialize_compact())

    def restore(self, content: bytes) -> None:
        check_hll(content, self._bits)
        self._sketch = hll_sketch.deserialize(content)

    def _settled(self) -> hll_sketch:
        """A sketch that was never merged estimates from the order of its items, which `add` skews.

        United with itself, it goes by its registers alone.
        """
        self._unite(self._bits, self._sketch)
        return self._sketch

    def _unite(self, bits: int, *others: hll_sketch) -> None:
        union = hll_union(bits)
        for sketch in (self._sketch, *others):
            union.update(sketch)
            # Until it is asked, a union that has folded a finer sketch takes itself to be empty,
            # and the next sketch would replace what it holds.
            union.get_estimate()
        self._bits, self._sketch = bits, union.get_result(HLL_4)


def _leaders(items: Integers, bits: int) -> Integers:
    """For each register, the place of the item that raises it highest."""
    first, second = _murmur3(items.view(np.uint64))
    registers = (first & np.uint64(2**bits - 1)).astype(np.int64)
    least = np.full(2**bits, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least, registers, second)  # It has the most leading zeros.
    return np.flatnonzero(second == least[registers])


def _murmur3(words: Words) -> tuple[Words, Words]:
    """The library's own hash of 8 bytes: Appleby's MurmurHash3, x64, 128 bits."""
    words = words * np.uint64(0x87C37B91114253D5)
    words = (words << np.uint64(31) | words >> np.uint64(33)) * np.uint64(0x4CF5AD432745937F)
    second = _LIBRARY_SEED ^ np.uint64(8)
    first = (words ^ second) + second
    first, last = _avalanche(first), _avalanche(first + second)
    return first + last, first + last + last


def _avalanche(words: Words) -> Words:
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        words = (words ^ words >> np.uint64(33)) * np.uint64(factor)
    return words ^ words >> np.uint64(33)
