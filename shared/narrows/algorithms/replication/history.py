"""The reads of the open window, and what is remembered of each partition from before it."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel

from narrows.model.names import fold

Key = tuple[str, str]
"""A stream's folded name, and a partition's."""

# Stands for the infinite multiple of a copy that costs nothing, which JSON could not hold.
_MAX_MULTIPLE = 1e18


class Read(NamedTuple):
    """One partition's part in one result, whether it was shipped or a replica spared it."""

    time: float
    """In seconds."""
    stream: str
    partition: str
    partition_bytes: float
    """What a copy would have cost at this moment."""
    result_bytes: float


class Tally(NamedTuple):
    """One partition's reads, as if it had never been copied."""

    shipped: float = 0
    peak: float = 0
    """The highest multiple of its copy that `shipped` has been. Lower thresholds have copied it."""
    reads: int = 0
    largest: float = 0
    recent: float = 0
    """A mean of the results that favours the latest."""
    first_time: float = 0
    last_time: float = 0
    in_window: float = 0
    in_last_window: float = 0
    cost: float = 0


class Features(NamedTuple):
    """What the classifier knows just after a read. Sizes are multiples of the copy's cost."""

    shipped: float
    result: float
    mean: float
    largest: float
    recent: float
    reads: float
    gap_s: float
    age_s: float
    into_window_s: float
    last_window: float
    stream_last_window: float


@dataclass(slots=True)
class Entry:
    """A read in its context."""

    key: Key
    read: Read
    before: Tally
    after: Tally


class SavedHistory(BaseModel):
    tallies: list[tuple[Key, Tally]] = []
    """As the window opened."""
    stream_means: dict[str, float] = {}
    reads: list[Read] = []


class History:
    """With `carry`, a partition's total lasts across windows, as a live replica does."""

    def __init__(self, saved: SavedHistory, *, carry: bool, max_partitions: int) -> None:
        self._carry = carry
        self._max_partitions = max_partitions
        self._earlier = dict(saved.tallies)
        self._stream_means = saved.stream_means
        self.entries: list[Entry] = []
        self.tallies: dict[Key, Tally] = {}
        """Of the partitions read in this window, the most recently read last."""
        for read in saved.reads:
            self.add(read)

    def add(self, read: Read) -> None:
        """`read` has a result of more than nothing."""
        time, stream, partition, cost, result = read
        key = fold(stream), partition
        before = self.tallies.pop(key, None) or self._earlier.get(key) or Tally()
        shipped = before.shipped + result
        after = self.tallies[key] = Tally(
            shipped,
            max(before.peak, _multiple(shipped, cost)),
            before.reads + 1,
            max(before.largest, result),
            (before.recent + result) / 2 if before.reads else result,
            before.first_time if before.reads else time,
            time,
            before.in_window + result,
            before.in_last_window,
            cost,
        )
        self.entries.append(Entry(key, read, before, after))

    def features(self, entry: Entry) -> Features:
        before, after, cost = entry.before, entry.after, entry.after.cost
        return Features(
            _multiple(after.shipped, cost),
            _multiple(entry.read.result_bytes, cost),
            _multiple(after.shipped / after.reads, cost),
            _multiple(after.largest, cost),
            _multiple(after.recent, cost),
            after.reads,
            after.last_time - before.last_time if before.reads else -1,
            after.last_time - after.first_time,
            after.last_time - self.entries[0].read.time,
            _multiple(after.in_last_window, cost),
            self._stream_means.get(entry.key[0], 0),
        )

    def remembers(self, key: Key) -> bool:
        return key in self.tallies or key in self._earlier

    def end_window(self) -> None:
        """Past the limit, the partitions read longest ago are forgotten."""
        kept = [
            (key, tally._replace(in_last_window=0) if tally.in_last_window else tally)
            for key, tally in self._earlier.items()
            if self._carry and key not in self.tallies
        ]
        multiples = defaultdict(list)
        for key, tally in self.tallies.items():
            carried = tally if self._carry else Tally()
            kept.append((key, carried._replace(in_window=0, in_last_window=tally.in_window)))
            multiples[key[0]].append(_multiple(tally.in_window, tally.cost))
        self._earlier = dict(kept[-self._max_partitions :])
        self._stream_means = {stream: fmean(each) for stream, each in multiples.items()}
        self.entries, self.tallies = [], {}

    def saved(self) -> SavedHistory:
        return SavedHistory.model_construct(
            tallies=list(self._earlier.items()),
            stream_means=self._stream_means,
            reads=[entry.read for entry in self.entries],
        )


def _multiple(size: float, cost: float) -> float:
    if size < cost * _MAX_MULTIPLE:
        return size / cost
    return _MAX_MULTIPLE if size else 0
