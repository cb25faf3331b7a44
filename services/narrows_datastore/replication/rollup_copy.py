"""A copy of another site's rollup. No I/O.

No verdict keeps it current. It is known by a mark of its contents, and is read only when its origin
has just said that a rollup with this mark gives its part of a result.
"""

from functools import lru_cache

from narrows_datastore.messages import MARK_CHARS, digest
from narrows_datastore.storage.partition import Partition


class RollupCopy(Partition, frozen=True):
    """Its `ranges` are the commits that it summarises."""

    stream: str
    mark: str
    deleted_at: int = 0
    """The origin's last deletion when it was copied."""


def mark_of(rollup: Partition) -> str:
    """The same at every tier."""
    return rollup.mark if isinstance(rollup, RollupCopy) else _mark(rollup)


@lru_cache(maxsize=16_384)
def _mark(rollup: Partition) -> str:
    # Two partitions of an `append` stream may hold equal rows.
    assert rollup.summary is not None
    return digest(f"{rollup.contents.sha256} {rollup.summary.of}".encode())[:MARK_CHARS]
