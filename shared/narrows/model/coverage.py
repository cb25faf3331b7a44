"""Positions in a stream, and what one site holds of another. Files play no part in either."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Set
from operator import attrgetter, itemgetter
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, GetCoreSchemaHandler

from narrows.model.errors import BadInput

_EARLIER_RUNS = 8
_seq, _last = attrgetter("seq"), itemgetter(1)


class Ranges(tuple[tuple[int, int], ...]):
    """A set of sequence numbers, as sorted, inclusive ranges that neither overlap nor touch.

    >>> Ranges([(4, 6), (1, 3), (9, 9)]) - Ranges([(2, 2)])
    ((1, 1), (3, 6), (9, 9))
    """

    __slots__ = ()

    def __new__(cls, ranges: Iterable[tuple[int, int]] = ()) -> Self:
        joined: list[tuple[int, int]] = []
        for first, last in sorted(ranges):
            if first > last:
                continue
            if joined and first <= joined[-1][1] + 1:
                joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
            else:
                joined.append((first, last))
        return super().__new__(cls, joined)

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, handler: GetCoreSchemaHandler) -> Any:
        return handler(Annotated[tuple[tuple[int, int], ...], AfterValidator(cls)])

    @classmethod
    def union(cls, sets: Iterable[Iterable[tuple[int, int]]]) -> Self:
        return cls(one for ranges in sets for one in ranges)

    def __sub__(self, other: "Ranges") -> "Ranges":
        left = []
        for first, last in self:
            index = bisect_left(other, first, key=_last)
            while index < len(other) and other[index][0] <= last:
                left.append((first, other[index][0] - 1))
                first = other[index][1] + 1
                index += 1
            left.append((first, last))
        return Ranges(left)

    def __and__(self, other: "Ranges") -> "Ranges":
        return self - (self - other)

    def meets(self, other: "Ranges") -> bool:
        """Whether they share a number. It is quicker than `&`."""
        for first, last in self:
            index = bisect_left(other, first, key=_last)
            if index < len(other) and other[index][0] <= last:
                return True
        return False

    def count_all(self) -> int:
        return sum(last - first + 1 for first, last in self)

    def coarsened(self, most: int) -> "Ranges":
        """A superset of at most `most` ranges, made by closing the narrowest gaps."""
        gaps = [(self[i][1] + 1, self[i + 1][0] - 1) for i in range(len(self) - 1)]
        gaps.sort(key=lambda gap: gap[0] - gap[1])
        return Ranges([*self, *gaps[most - 1 :]])


class Position(NamedTuple):
    """A commit. Each run of a site draws a new epoch, so no other commit ever has this position."""

    epoch: str
    seq: int

    def __str__(self) -> str:
        return f"{self.epoch}-{self.seq}"

    @classmethod
    def parse(cls, text: str) -> Self:
        epoch, _, seq = text.partition("-")
        if not (epoch and seq.isdecimal() and len(seq) < 19):
            raise BadInput(f"{text!r} is not a position. Use one that the change feed gave.")
        return cls(epoch, int(seq))


class History(BaseModel, frozen=True):
    """Which run of a site made each commit of a stream."""

    runs: tuple[Position, ...] = ()
    """The first commit of each."""
    seq: int = 0
    regained: dict[str, Ranges] = {}
    """By epoch, the commits of lost histories whose rows it has got back, as new commits."""

    @property
    def position(self) -> Position:
        return self.position_of(self.seq)

    def position_of(self, seq: int) -> Position:
        run = max(0, bisect_right(self.runs, seq, key=_seq) - 1)
        return Position(self.runs[run].epoch if self.runs else "", seq)

    def has_passed(self, position: Position) -> bool:
        """Whether `position` is in this history, and not in a lost or foreign one."""
        return position.seq <= self.seq and self.position_of(position.seq) == position

    def runs_of(self, commits: Ranges) -> tuple[Position, ...]:
        """With a few before them, by which a history that forks earlier can be placed."""
        first, last = (
            bisect_right(self.runs, seq, key=_seq) for seq in (commits[0][0], commits[-1][1])
        )
        return self.runs[max(0, first - 1 - _EARLIER_RUNS) : last]

    def commits_of(self, runs: Iterable[Position]) -> Ranges:
        """The commits that this history shares with one that had these runs, one after another."""
        theirs = dict(History(runs=tuple(sorted(runs, key=_seq)), seq=self.seq)._spans())
        return Ranges(
            (first, min(last, theirs[run][1]))
            for run, (first, last) in self._spans()
            if run in theirs
        )

    def by_epoch(self, commits: Ranges) -> dict[str, Ranges]:
        """Which run made which of these."""
        shares = ((run.epoch, commits & Ranges([span])) for run, span in self._spans())
        return {epoch: share for epoch, share in shares if share}

    def _spans(self) -> list[tuple[Position, tuple[int, int]]]:
        ends = [*(run.seq - 1 for run in self.runs[1:]), self.seq]
        return [(run, (run.seq, end)) for run, end in zip(self.runs, ends, strict=False)]


class Lack(BaseModel, frozen=True):
    """Commits that are held without some of their fields."""

    fields: tuple[str, ...]
    """Folded, and sorted."""
    ranges: Ranges


class Coverage(BaseModel, frozen=True):
    """The rows of one origin's stream that a site above it holds."""

    ranges: Ranges = Ranges()
    positions: tuple[Position, ...] = ()
    """The latest position, in each epoch, at which some of them were copied or vouched for."""
    overwrite_version: int = 0
    """They reflect every overwrite up to this sequence number."""
    lacks: tuple[Lack, ...] = ()

    @property
    def whole(self) -> Ranges:
        return self.ranges - Ranges.union(lack.ranges for lack in self.lacks)

    def holding(self, columns: Set[str]) -> Ranges:
        """The commits that are held with all of these, which are folded."""
        narrow = (lack.ranges for lack in self.lacks if not columns.isdisjoint(lack.fields))
        return self.ranges - Ranges.union(narrow)


class Deletion(NamedTuple):
    """The commit `seq` took the rows with these `times` from the commits `upto` that one."""

    seq: int
    upto: int
    times: tuple[int, int]


class Verdict(BaseModel, frozen=True):
    """What an origin's snapshot says of a coverage."""

    position: Position | None = None
    """The snapshot's position; None if the coverage comes from a history that it does not have."""
    overwrite_version: int = 0
    stale: Ranges = Ranges()
    """Covered commits that have since lost rows to an overwrite, retention or a deletion."""
    handed: Ranges = Ranges()
    """Covered commits that have aged at the origin, and that its parent is to keep."""
    deletions: tuple[Deletion, ...] = ()
    """To be made in the copies of such commits."""

    def vouched(self, coverage: Coverage) -> Coverage:
        """What still counts of it."""
        if not self.position:
            return Coverage()
        lacks = (Lack(fields=one.fields, ranges=one.ranges - self.stale) for one in coverage.lacks)
        return Coverage(ranges=coverage.ranges - self.stale, lacks=tuple(lacks))
