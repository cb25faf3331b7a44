"""The parts of a stream that its parent lacks: the units that are charged, and then copied."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import pyarrow.compute as pc

from narrows.model.coverage import Ranges
from narrows.model.names import SEQ, TIME
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import in_ranges, integers

# Roughly what a file's footer takes, and what its offer and its transfer add to the link.
_FOOTER_BYTES_PER_COLUMN = 170
_OFFER_BYTES = 500


@dataclass(frozen=True)
class Piece:
    """What is left of one partition without the parent's coverage."""

    partition: Partition
    ranges: Ranges
    rows: int
    min_time: int | None

    @property
    def whole(self) -> bool:
        return self.ranges == self.partition.ranges

    @property
    def cost(self) -> float:
        """The bytes that copying it would put on the link."""
        contents = self.partition.contents
        footer = min(contents.size, _FOOTER_BYTES_PER_COLUMN * len(contents.columns))
        return _OFFER_BYTES + footer + (contents.size - footer) * self.rows / contents.rows


def uncovered(stream: Stream, files: Files, covered: Ranges) -> list[Piece]:
    pieces = []
    for partition in stream.partitions:
        ranges, contents = partition.ranges - covered, partition.contents
        if ranges == partition.ranges:
            pieces.append(Piece(partition, ranges, contents.rows, contents.spans[0][0]))
        elif ranges:
            pieces.append(Piece(partition, ranges, *_measure(files, partition, ranges)))
    return pieces


def complete_until(stream: Stream, files: Files, lacking: Sequence[Piece]) -> int:
    """A time before which a parent that lacks only these pieces, and the head, has every row."""
    times = [piece.min_time for piece in lacking if piece.min_time is not None]
    if len(head := stream.resolved(files).table):
        times.append(pc.min(head[TIME]).value)
    after_all = max((p.contents.spans[-1][1] + 1 for p in stream.partitions), default=0)
    return min(min(times, default=after_all), time.time_ns() // 1000)


@lru_cache(maxsize=4096)
def _measure(files: Files, partition: Partition, ranges: Ranges) -> tuple[int, int | None]:
    table = files.read(partition, (SEQ, TIME))
    times = integers(table, TIME)[in_ranges(table, ranges)]
    return len(times), int(times.min()) if len(times) else None
