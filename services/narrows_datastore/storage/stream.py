"""One stream at one position. Immutable, so holding one (with its files pinned) is a snapshot."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from narrows.model.coverage import Coverage, History, Position, Ranges, Verdict
from narrows.model.names import SEQ
from narrows.model.schema import StreamSchema
from narrows_datastore.storage.aged import Aged
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.head import Head
from narrows_datastore.storage.overwrites import Overwrites, Resolved, resolve
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.partition_list import Block, PartitionList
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
    aged: Aged = Aged()


@dataclass(frozen=True)
class Stream:
    schema: StreamSchema
    inexact: frozenset[str] = frozenset()
    epochs: tuple[Position, ...] = ()
    """The first commit of each run that wrote to this stream."""
    seq: int = 0
    sealed_seq: int = 0
    overwrites: Overwrites = ()
    partitions: PartitionList[Partition] = field(default_factory=PartitionList)
    """Of raw rows."""
    head: Head = field(default_factory=Head)
    summaries: tuple[Partition, ...] = ()
    """Of the rows that have been coarsened, by time."""
    aged: Aged = field(default_factory=Aged)
    _resolved: list[Resolved] = field(default_factory=list, init=False, repr=False)

    @property
    def history(self) -> History:
        return History.model_construct(runs=self.epochs, seq=self.seq)

    @property
    def position(self) -> Position:
        return self.history.position

    @property
    def sealed(self) -> Sealed:
        return Sealed(
            stream_schema=self.schema,
            inexact=self.inexact,
            epochs=tuple(run for run in self.epochs if run.seq <= self.sealed_seq),
            sealed_seq=self.sealed_seq,
            overwrites=self.overwrites,
            aged=self.aged,
        )

    @property
    def files(self) -> tuple[Partition, ...]:
        return *self.summaries, *self.partitions

    @property
    def size(self) -> int:
        return self.partitions.size + sum(one.contents.size for one in self.summaries)

    @property
    def offered(self) -> PartitionList[Partition]:
        """The files that a parent may copy: summaries, and then raw rows."""
        if not (coarse := [Block([one]) for one in self.summaries if one.ranges]):
            return self.partitions
        return PartitionList.of_blocks([*coarse, *self.partitions.blocks])

    def named(self, files: Collection[str]) -> list[Partition]:
        return [
            *(one for one in self.summaries if one.file in files),
            *self.partitions.named(files),
        ]

    def without(self, files: Collection[str]) -> "Stream":
        return self.swapped(self.named(files), ()) if files else self

    def swapped(self, old: Sequence[Partition], new: Sequence[Partition]) -> "Stream":
        gone = {partition.file for partition in old}
        raw = self.partitions.swapped(old, (one for one in new if not one.summary))
        coarse = [one for one in self.summaries if one.file not in gone]
        coarse += [one for one in new if one.summary]
        coarse.sort(key=lambda one: one.contents.spans)
        return replace(self, partitions=raw, summaries=tuple(coarse))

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

    def judge(self, files: Files, coverage: Coverage, *, direct: bool = False) -> Verdict:
        """Which replicas still hold exactly this stream's rows. `direct` is for its parent's."""
        if not all(map(self.has_passed, coverage.positions)):
            return Verdict()
        overwrites = with_overwrites(self.overwrites, self.resolved(files).overwrites)
        lost = Ranges.union(v for seq, v in overwrites if seq > coverage.overwrite_version)
        handed = self.aged.handed & coverage.ranges
        deletions = (one for one in self.aged.deletions if one.seq > coverage.overwrite_version)
        return Verdict(
            position=self.position,
            overwrite_version=max((seq for seq, _ in overwrites), default=0),
            # The parent's were current when they were handed, whatever has blurred since.
            stale=(lost - handed if direct else lost) & coverage.ranges,
            handed=handed if direct else Ranges(),
            deletions=tuple(deletions) if handed else (),
        )

    def advanced(
        self, schema: StreamSchema, inexact: frozenset[str], first: Position, last_seq: int
    ) -> "Stream":
        """The stream after a commit, but for its rows."""
        known = any(run.epoch == first.epoch for run in self.epochs)
        epochs = self.epochs if known else (*self.epochs, first)
        aged = self.aged
        aged = aged.model_copy(update={"is_deleted": False}) if aged.is_deleted else aged
        return replace(self, schema=schema, inexact=inexact, epochs=epochs, seq=last_seq, aged=aged)


def with_overwrites(overwrites: Overwrites, more: Iterable[tuple[int, Ranges]]) -> Overwrites:
    """The oldest entries blur together, which only invalidates more."""
    overwrites = (*overwrites, *more)
    if len(overwrites) <= _MAX_OVERWRITES:
        return overwrites
    oldest, rest = overwrites[: 1 - _MAX_OVERWRITES], overwrites[1 - _MAX_OVERWRITES :]
    lost = Ranges.union(victims for _, victims in oldest).coarsened(_MAX_OVERWRITTEN_RANGES)
    return ((max(seq for seq, _ in oldest), lost), *rest)


def numbered(table: pa.Table, first_seq: int, rows_per_seq: int) -> pa.Table:
    """`table` with `_seq` as its second column, where `tables.concat` puts it."""
    return table.add_column(1, SEQ, pa.array(first_seq + np.arange(len(table)) // rows_per_seq))
