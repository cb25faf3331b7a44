"""A stream's partitions, in blocks, so that work on a few of them need not look at the rest.

A change makes new blocks only where it falls. The others are shared with the list before it, and
so is whatever has been worked out about them.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import cached_property
from operator import attrgetter
from typing import Any, Generic, Self, TypeVar, TypeVarTuple, cast

from narrows.model.batch import MAX_TIME_US, MIN_TIME_US
from narrows.model.coverage import Ranges
from narrows_datastore.storage.partition import Partition, Spans

P = TypeVar("P", bound=Partition, covariant=True)
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

BLOCK_FILES = 256
_BLOCK_SPANS = 8
_ALL_TIME = ((MIN_TIME_US, MAX_TIME_US),)
_by_commit = attrgetter("ranges")


class Block(Generic[P]):
    """Some neighbours, and never none."""

    def __init__(self, files: Iterable[P]) -> None:
        self.files = tuple(files)
        self.names = frozenset(one.file for one in self.files)
        self.ranges = Ranges.union(one.ranges for one in self.files)
        self.spans = Ranges.union(one.contents.spans for one in self.files).coarsened(_BLOCK_SPANS)
        self.size = sum(one.contents.size for one in self.files)
        self.is_timed = all(one.contents.spans for one in self.files)
        self._derived: dict[Hashable, Any] = {}

    def derived(self, work: Callable[[tuple[P, ...], *Arguments], T], *arguments: *Arguments) -> T:
        """`work` is done once. It must be pure, and no closure."""
        if (key := (work, arguments)) not in self._derived:
            self._derived[key] = work(self.files, *arguments)
        return cast(T, self._derived[key])


class PartitionList(tuple[P, ...]):
    """In the order of their commits."""

    blocks: tuple[Block[P], ...]

    def __new__(cls, files: Iterable[P] = ()) -> Self:
        return cls.of_blocks(_blocks(files))

    @classmethod
    def of_blocks(cls, blocks: Iterable[Block[P]]) -> Self:
        blocks, files = tuple(blocks), list[P]()
        for block in blocks:
            files += block.files
        made = super().__new__(cls, files)
        made.blocks = blocks
        return made

    @cached_property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges.union(block.ranges for block in self.blocks)

    @cached_property
    def extent(self) -> tuple[int, int] | None:
        """The first and last microsecond of their rows."""
        if not (spans := [block.spans for block in self.blocks if block.spans]):
            return None
        return min(one[0][0] for one in spans), max(one[-1][1] for one in spans)

    def starts_before(self, time: int | None) -> bool:
        return time is not None and self.extent is not None and self.extent[0] < time

    def select(self, admits: Callable[[Ranges, Spans], object]) -> Iterator[P]:
        """By commits and times. What admits some of those must admit any more."""
        for block in self.blocks:
            if admits(block.ranges, block.spans if block.is_timed else _ALL_TIME):
                yield from (one for one in block.files if admits(one.ranges, one.contents.spans))

    def during(self, first: int, last: int) -> Iterator[P]:
        """Those that may have a row from the one microsecond to the other."""
        return self.select(lambda _, spans: overlaps(spans, first, last))

    def with_commits(self, commits: Ranges) -> Iterator[P]:
        return self.select(lambda ranges, _: ranges.meets(commits))

    def named(self, names: Collection[str]) -> list[P]:
        wanted = frozenset(names)
        blocks = (block for block in self.blocks if not wanted.isdisjoint(block.names))
        return [one for block in blocks for one in block.files if one.file in wanted]

    def only(self, keeps: Callable[[P], bool]) -> Self:
        """`keeps` must be pure, and no closure."""
        kept = [(block, block.derived(_kept, keeps)) for block in self.blocks]
        if all(part is None for _, part in kept):
            return self
        return self.of_blocks(
            one for block, part in kept for one in ([block] if part is None else part)
        )

    def swapped(self, old: Iterable[Partition], new: Iterable[P]) -> Self:
        gone, added = frozenset(one.file for one in old), defaultdict[int, list[P]](list)
        for one in new:
            added[max(0, bisect_right(self.blocks, one.ranges, key=_first_commits) - 1)].append(one)
        if not (gone or added):
            return self
        blocks = [] if self.blocks else _blocks(added[0])
        for number, block in enumerate(self.blocks):
            if number not in added and gone.isdisjoint(block.names):
                blocks.append(block)
                continue
            files = [*(one for one in block.files if one.file not in gone), *added[number]]
            if blocks and len(blocks[-1].files) + len(files) <= BLOCK_FILES:
                files += blocks.pop().files
            blocks += _blocks(files)
        return self.of_blocks(blocks)

    def beside(self, other: "PartitionList[P]") -> list[P]:
        """Those of its entries that are not the very ones in `other`."""
        shared = set(self.blocks).intersection(other.blocks)
        theirs = {id(one) for block in other.blocks if block not in shared for one in block.files}
        own = (one for block in self.blocks if block not in shared for one in block.files)
        return [one for one in own if id(one) not in theirs]


def overlaps(spans: Spans, first: int, last: int) -> bool:
    """From their start to their end, gaps and all."""
    return bool(spans) and spans[0][0] <= last and first <= spans[-1][1]


def _blocks(files: Iterable[P]) -> list[Block[P]]:
    files = sorted(files, key=_by_commit)
    return [Block(files[at : at + BLOCK_FILES]) for at in range(0, len(files), BLOCK_FILES)]


def _first_commits(block: Block[Partition]) -> Ranges:
    return block.files[0].ranges


def _kept(files: tuple[P, ...], keeps: Callable[[P], bool]) -> list[Block[P]] | None:
    """None if all are."""
    kept = list(filter(keeps, files))
    return None if len(kept) == len(files) else _blocks(kept)
