"""The parts of a stream that its parent lacks: the units that are charged, and then copied."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.wire import encode_table
from narrows.model.coverage import Coverage, Ranges
from narrows.model.names import INTERNAL_PREFIX, RESERVED, SEQ, TIME, fold
from narrows_datastore.messages import digest
from narrows_datastore.replication.columns import parcel, with_keys
from narrows_datastore.replication.replica import Replica
from narrows_datastore.replication.rollup_copy import mark_of
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.partition import Partition, Spans, time_spans
from narrows_datastore.storage.partition_list import PartitionList
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import integers

Fields = frozenset[str]
"""Folded names of columns."""

ROLLUP = Fields([f"{INTERNAL_PREFIX} rollup"])

# Roughly what an offer and its transfer add to the link.
OFFER_BYTES = 250
# What rows take on the link, as a share of what they take as Parquet.
_LEAST_SHARE, _USUAL_SHARE = 0.05, 0.5
_MAX_LABEL_CHARS = 32


@dataclass(frozen=True)
class Piece:
    """Commits of one partition, of which the parent holds nothing, or holds the same fields."""

    partition: Partition
    ranges: Ranges
    rows: int
    spans: Spans
    """Ranges of microseconds that hold its rows, as a replica of them would have."""
    tags: tuple[str, ...] = ()
    lacked: Fields | None = None
    """The fields that the parent lacks, if it holds the others."""

    @property
    def whole(self) -> bool:
        return self.ranges == self.partition.ranges and not _is_trimmed(self.partition)

    @property
    def bare(self) -> bool:
        return self.lacked is None

    @property
    def fields(self) -> Fields:
        """All that its commits may have. This site lacks those in `absent`."""
        return (
            _fields(self.partition.contents.columns, self.tags)
            | self.absent
            | (self.lacked or Fields())
        )

    @property
    def missing(self) -> Fields:
        """At the parent."""
        return self.fields if self.lacked is None else self.lacked

    @property
    def absent(self) -> Fields:
        return frozenset(self.partition.lacks if isinstance(self.partition, Replica) else ())

    @property
    def mark(self) -> str | None:
        return None

    def read(self, files: Files, fields: Fields) -> pa.Table:
        names = (name for name, _ in self.partition.contents.columns)
        return files.read_commits(self.partition, self.ranges, with_keys(names, self.tags, fields))

    def is_owed(self, columns: Fields) -> bool:
        """Whether it falls to this site to answer a fragment that reads these."""
        return columns.isdisjoint(self.absent) and (self.bare or bool(columns & self.missing))

    def after(self, sent: Fields) -> "Piece":
        return replace(self, lacked=self.missing - sent)

    def name(self, site: str, fields: Fields) -> str:
        """What these fields of it are called in the trace, and in the lessons drawn from that."""
        label = "+".join(sorted(fields))
        label = label if len(label) <= _MAX_LABEL_CHARS else digest(label.encode())[:8]
        return f"{site}/{self.ranges[0][0]}/{label}"

    def stored_size(self, fields: Fields) -> float:
        """About what a copy of these adds to the parent's disk."""
        contents = self.partition.contents
        sizes = dict(zip((name for name, _ in contents.columns), contents.sizes, strict=False))
        copied = with_keys(sizes, self.tags, fields)
        size = sum(sizes[name] for name in copied if self.bare or fold(name) in fields)
        footer = (contents.size - sum(contents.sizes)) * len(copied) / max(1, len(sizes))
        return size * self.rows / max(1, contents.rows) + footer

    def loose_size(self, fields: Fields, pinned: Fields | None) -> float:
        """About what these take at the parent, with all of the same file that no pin keeps."""
        held = self.fields - self.missing
        if pinned is None:
            return replace(self, lacked=None).stored_size(held | fields)
        return self.stored_size(held - pinned | fields)

    def least_cost(self, fields: Fields) -> float:
        """A floor under `cost` that takes no work."""
        return OFFER_BYTES + _LEAST_SHARE * self.stored_size(fields)

    def likely_cost(self, fields: Fields) -> float:
        return OFFER_BYTES + _USUAL_SHARE * self.stored_size(fields)

    def cost(self, files: Files, fields: Fields) -> int:
        """The bytes that copying these would put on the link. The first call encodes them."""
        return OFFER_BYTES + _encoded_size(files, self, fields)


class RollupPiece(Piece):
    """Its `partition` is a rollup, which is copied whole, as if every column were a tag."""

    @classmethod
    def of(cls, rollup: Partition) -> "RollupPiece":
        assert rollup.summary is not None
        contents, names = rollup.contents, tuple(name for name, _ in rollup.contents.columns)
        return cls(rollup, rollup.summary.of, contents.rows, contents.spans, names)

    @property
    def fields(self) -> Fields:
        return ROLLUP

    @property
    def mark(self) -> str:
        return mark_of(self.partition)

    def read(self, files: Files, fields: Fields) -> pa.Table:
        return files.read(self.partition)

    def name(self, site: str, fields: Fields) -> str:
        return super().name(site, Fields(["(rollup)"]))


def uncovered(partitions: Iterable[Partition], files: Files, covered: Ranges) -> list[Piece]:
    return [
        _piece(files, partition, ranges)
        for partition in partitions
        if (ranges := partition.ranges - covered)
    ]


def uncovered_spans(
    partitions: PartitionList[Partition], files: Files, covered: Ranges
) -> list[tuple[int, int]]:
    """Ranges of microseconds that hold the rows of `uncovered`, from the very first of those."""
    spans: list[tuple[int, int]] = []
    for block in partitions.blocks:
        if not block.ranges.meets(covered) and not block.derived(_any_trimmed):
            spans += block.spans
        elif block.ranges - covered:
            spans += (span for one in uncovered(block.files, files, covered) for span in one.spans)
    return spans


def owed(
    partitions: Iterable[Partition],
    files: Files,
    tags: Sequence[str],
    held: Coverage,
    settled: Ranges,
    apart: Ranges,
) -> list[Piece]:
    """What a parent that has `held` lacks, but for `settled`. The commits `apart` stay so."""
    pieces = []
    for partition in partitions:
        if not (ranges := partition.ranges - settled):
            continue
        own = partition.tags if isinstance(partition, Replica) else tuple(tags)
        if partition.summary:  # It is copied whole, as if every column were a tag.
            own = tuple(name for name, _ in partition.contents.columns)
        lacked = ranges - held.ranges
        parts: list[tuple[Ranges, Fields | None]] = [(lacked - apart, None), (lacked & apart, None)]
        parts += [(ranges & lack.ranges, frozenset(lack.fields)) for lack in held.lacks]
        pieces += [
            replace(_piece(files, partition, part), tags=own, lacked=fields)
            for part, fields in parts
            if part
        ]
    return pieces


def rows_in(files: Files, replica: Replica) -> int:
    return _piece(files, replica, replica.ranges).rows


def first_unsealed(stream: Stream, files: Files) -> int | None:
    head = stream.resolved(files).table
    return int(pc.min(head[TIME]).value) if len(head) else None


def complete_until(stream: Stream, files: Files, lacking: Sequence[tuple[int, int]]) -> int:
    """A time before which a parent that lacks only these spans, and the head, has every row."""
    times = [first for first, _ in lacking]
    if (unsealed := first_unsealed(stream, files)) is not None:
        times.append(unsealed)
    ends = [one.contents.spans[-1] for one in stream.summaries] + [stream.partitions.extent]
    after_all = max((last + 1 for _, last in filter(None, ends)), default=0)
    return min(min(times, default=after_all), time.time_ns() // 1000)


def _piece(files: Files, partition: Partition, ranges: Ranges) -> Piece:
    if ranges == partition.ranges and not _is_trimmed(partition):
        return Piece(partition, ranges, partition.contents.rows, partition.contents.spans)
    return Piece(partition, ranges, *_measure(files, partition, ranges))


def _is_trimmed(partition: Partition) -> bool:
    return isinstance(partition, Replica) and partition.trimmed


def _any_trimmed(partitions: Sequence[Partition]) -> bool:
    return any(map(_is_trimmed, partitions))


@lru_cache(maxsize=1024)
def _fields(columns: tuple[tuple[str, str], ...], tags: tuple[str, ...]) -> Fields:
    return frozenset(fold(name) for name, _ in columns if name not in RESERVED and name not in tags)


@lru_cache(maxsize=4096)
def _measure(files: Files, partition: Partition, ranges: Ranges) -> tuple[int, Spans]:
    times = integers(files.read_commits(partition, ranges, (SEQ, TIME)), TIME)
    return len(times), time_spans(times)


@lru_cache(maxsize=16_384)
def _encoded_size(files: Files, piece: Piece, fields: Fields) -> int:
    rows = piece.read(files, fields)
    return len(encode_table(parcel(rows, piece.tags, fields, bare=piece.bare).rows))
