"""One stream at one position. Immutable, so holding one (with its files pinned) is a snapshot."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from narrows.model.coverage import Coverage, History, Position, Ranges, Verdict
from narrows.model.names import SEQ
from narrows.model.schema import StreamSchema
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.head import Head
from narrows_datastore.storage.overwrites import Overwrites, Resolved, resolve
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.tables import in_ranges

_MAX_OVERWRITES = 64
_MAX_OVERWRITTEN_RANGES = 1024
_MAX_PARTITION_CELLS = 4_000_000


class Sealed(BaseModel, frozen=True):
    """What the catalog keeps of a stream, beside its partitions."""

    stream_schema: StreamSchema
    inexact: frozenset[str]
    epochs: tuple[Position, ...]
    sealed_seq: int
    overwrites: Overwrites


@dataclass(frozen=True)
class Stream:
    schema: StreamSchema
    inexact: frozenset[str] = frozenset()
    epochs: tuple[Position, ...] = ()
    """The first commit of each run that wrote to this stream."""
    seq: int = 0
    sealed_seq: int = 0
    overwrites: Overwrites = ()
    partitions: tuple[Partition, ...] = ()
    head: Head = field(default_factory=Head)
    _resolved: list[Resolved] = field(default_factory=list, init=False, repr=False)

    @property
    def history(self) -> History:
        return History.model_construct(runs=self.epochs, seq=self.seq)

    @property
    def position(self) -> Position:
        return self.history.position

    def position_of(self, seq: int) -> Position:
        return self.history.position_of(seq)

    def has_passed(self, position: Position) -> bool:
        return self.history.has_passed(position)

    def partition_rows(self, limit: int) -> int:
        """`limit`, lowered for a wide stream so that sealing takes bounded memory."""
        return min(limit, _MAX_PARTITION_CELLS // (len(self.schema.columns) + 2))

    def resolved(self, files: Files) -> Resolved:
        """The head with its overwrites applied. May read partitions, the first time."""
        if not self._resolved:
            head = self.head.table(self.schema)
            self._resolved.append(resolve(self.schema, head, self.partitions, files))
        return self._resolved[0]

    def live_rows(
        self,
        files: Files,
        partition: Partition,
        ranges: Ranges,
        columns: Collection[str] | None = None,
    ) -> pa.Table:
        """The partition's rows within `ranges`, less those that the head overwrites."""
        table = files.read(partition, columns)
        keep = in_ranges(table, ranges)
        keep[self.resolved(files).superseded.get(partition.file, np.zeros(0, int))] = False
        return table.filter(keep)

    def judge(self, files: Files, coverage: Coverage) -> Verdict:
        """Which of a parent's replicas still hold exactly this stream's rows."""
        if not all(map(self.has_passed, coverage.positions)):
            return Verdict()
        overwrites = with_overwrite(self.overwrites, self.resolved(files))
        lost = Ranges.union(v for seq, v in overwrites if seq > coverage.overwrite_version)
        return Verdict(
            position=self.position,
            overwrite_version=max((seq for seq, _ in overwrites), default=0),
            stale=lost & coverage.ranges,
        )

    def advanced(
        self, schema: StreamSchema, inexact: frozenset[str], first: Position, last_seq: int
    ) -> "Stream":
        """The stream after a commit, but for its rows."""
        known = any(run.epoch == first.epoch for run in self.epochs)
        epochs = self.epochs if known else (*self.epochs, first)
        return replace(self, schema=schema, inexact=inexact, epochs=epochs, seq=last_seq)


def with_overwrite(overwrites: Overwrites, resolved: Resolved) -> Overwrites:
    """Record an overwrite. The oldest entries blur together, which only invalidates more."""
    overwrites = (*overwrites, *resolved.overwrites)
    if len(overwrites) <= _MAX_OVERWRITES:
        return overwrites
    oldest, rest = overwrites[: 1 - _MAX_OVERWRITES], overwrites[1 - _MAX_OVERWRITES :]
    lost = Ranges.union(victims for _, victims in oldest).coarsened(_MAX_OVERWRITTEN_RANGES)
    return ((max(seq for seq, _ in oldest), lost), *rest)


def numbered(table: pa.Table, first_seq: int, rows_per_seq: int) -> pa.Table:
    """`table` with `_seq` as its second column, where `tables.concat` puts it."""
    return table.add_column(1, SEQ, pa.array(first_seq + np.arange(len(table)) // rows_per_seq))
