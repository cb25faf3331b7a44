"""The parts of a stream that its parent lacks: the units that are charged, and then copied."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import pyarrow.compute as pc

from narrows.formats.wire import encode_table
from narrows.model.coverage import Ranges
from narrows.model.names import SEQ, TIME
from narrows_datastore.replication.replica import Replica
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import in_ranges, integers

# Roughly what an offer and its transfer add to the link.
_OFFER_BYTES = 250
# Rows hardly ever cross the link in less than this share of what they take as Parquet.
_LEAST_SHARE_OF_PARQUET = 0.05


@dataclass(frozen=True)
class Piece:
    """What is left of one partition without the parent's coverage."""

    partition: Partition
    ranges: Ranges
    rows: int
    min_time: int | None

    @property
    def whole(self) -> bool:
        return self.ranges == self.partition.ranges and not _is_trimmed(self.partition)

    @property
    def least_cost(self) -> float:
        """A floor under `cost` that takes no work."""
        contents = self.partition.contents
        return _OFFER_BYTES + _LEAST_SHARE_OF_PARQUET * contents.size * self.rows / contents.rows

    def cost(self, files: Files) -> int:
        """The bytes that copying it would put on the link. The first call encodes it to see."""
        return _OFFER_BYTES + _encoded_size(files, self.partition, self.ranges)


def uncovered(partitions: Sequence[Partition], files: Files, covered: Ranges) -> list[Piece]:
    pieces = []
    for partition in partitions:
        ranges, contents = partition.ranges - covered, partition.contents
        if ranges == partition.ranges and not _is_trimmed(partition):
            pieces.append(Piece(partition, ranges, contents.rows, contents.spans[0][0]))
        elif ranges:
            pieces.append(Piece(partition, ranges, *_measure(files, partition, ranges)))
    return pieces


def rows_in(files: Files, replica: Replica) -> int:
    return _measure(files, replica, replica.ranges)[0] if replica.trimmed else replica.contents.rows


def earliest(pieces: Sequence[Piece]) -> list[int]:
    return [piece.min_time for piece in pieces if piece.min_time is not None]


def complete_until(stream: Stream, files: Files, lacking: Sequence[Piece]) -> int:
    """A time before which a parent that lacks only these pieces, and the head, has every row."""
    times = earliest(lacking)
    if len(head := stream.resolved(files).table):
        times.append(pc.min(head[TIME]).value)
    after_all = max((p.contents.spans[-1][1] + 1 for p in stream.partitions), default=0)
    return min(min(times, default=after_all), time.time_ns() // 1000)


def _is_trimmed(partition: Partition) -> bool:
    return isinstance(partition, Replica) and partition.trimmed


@lru_cache(maxsize=4096)
def _measure(files: Files, partition: Partition, ranges: Ranges) -> tuple[int, int | None]:
    table = files.read(partition, (SEQ, TIME))
    times = integers(table, TIME)[in_ranges(table, ranges)]
    return len(times), int(times.min()) if len(times) else None


@lru_cache(maxsize=16_384)
def _encoded_size(files: Files, partition: Partition, ranges: Ranges) -> int:
    table = files.read(partition)
    return len(encode_table(table.filter(in_ranges(table, ranges))))
