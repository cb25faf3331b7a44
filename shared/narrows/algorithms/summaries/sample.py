"""A uniform sample of rows: those with the lowest of random priorities.

The samplers of Apache DataSketches take one Python object at a time, and cannot be seeded.
"""

import math
import struct
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from narrows.algorithms.keys import can_name, digest_of, names_of
from narrows.algorithms.summaries.aggregator import Aggregator
from narrows.algorithms.summaries.columns import expect, restored, stored, within
from narrows.model.errors import BadInput
from narrows.model.names import MAX_COLUMNS

_LEAST_SIZE = 16
_SEEN = struct.Struct("<Q")
_PRIORITY = "__narrows_priority"
_SEEDING_ROWS = 1024


class Sample(Aggregator):
    """Takes any columns, the same each time, and keeps `size` rows."""

    kind = "sample"
    finest: ClassVar[dict[str, Any]] = {"size": 2**20}

    def __init__(self, size: int = 1024, seed: int = 0) -> None:
        self._size = within("size", size, _LEAST_SIZE, 2**20)
        self._seed = within("seed", seed, 0, 2**63 - 1)
        self._seen = 0
        self._rows = pa.table({_PRIORITY: np.zeros(0, np.uint64)})

    @property
    def settings(self) -> dict[str, Any]:
        return {"size": self._size, "seed": self._seed}

    @property
    def error(self) -> float:
        return self.bound if self._seen > self._size else 0

    @property
    def bound(self) -> float:
        """In the share of rows that meet any one condition, with 99% confidence (Hoeffding)."""
        return math.sqrt(math.log(2 / 0.01) / (2 * self._size))

    def add(self, rows: pa.Table) -> None:
        expect(rows, "any columns", 1, MAX_COLUMNS)
        # Samples with one seed must not give their rows the same priorities, so rows seed too.
        named = [place for place, kind in enumerate(rows.schema.types) if can_name(kind)]
        some = rows.select(named)[:_SEEDING_ROWS]
        digest = digest_of(names_of(some)) if named else b""
        random = np.random.default_rng([self._seed, self._seen, *digest])
        priorities = random.integers(2**64, size=len(rows), dtype=np.uint64)
        self._take(rows.append_column(_PRIORITY, [priorities]), len(rows))

    def merge(self, other: Self) -> None:
        self._take(other._rows, other._seen)
        self._shrink(min(self._size, other._size))

    def coarsen(self) -> bool:
        can = self._size > _LEAST_SIZE
        self._shrink(max(_LEAST_SIZE, self._size // 2))
        return can

    def query(self) -> pa.Table:
        """The rows, and as `_weight` how many each stands for."""
        weight = np.full(len(self._rows), self._seen / max(1, len(self._rows)))
        return self._rows.append_column("_weight", [weight]).drop_columns(_PRIORITY)

    def estimate_bytes(self, rows: float) -> float:
        return 200 + 24 * min(rows, self._size)

    def content(self) -> bytes:
        return _SEEN.pack(self._seen) + stored(self._rows)

    def restore(self, content: bytes) -> None:
        (self._seen,) = _SEEN.unpack_from(content)
        self._rows = restored(content[_SEEN.size :], pa.schema({_PRIORITY: pa.uint64()}))

    def _take(self, rows: pa.Table, seen: int) -> None:
        if not seen:
            return
        if self._seen and rows.schema != self._rows.schema:
            raise BadInput("The rows have other columns or types than those in the sample.")
        self._rows = pa.concat_tables([self._rows, rows]) if self._seen else rows
        self._seen += seen
        self._shrink(self._size)

    def _shrink(self, size: int) -> None:
        priorities, self._size = np.asarray(self._rows[_PRIORITY]), size
        if len(priorities) > size:
            self._rows = self._rows.take(np.sort(np.argpartition(priorities, size)[:size]))
