"""Cuts an export into slices of time that are neither too large nor needlessly small.

The catalogs' spans only guide the sizes: the slices cover all time up to the export's start,
whatever the spans say. After that start they cover the spans alone, or an export over a link that
is slower than its plant would chase new rows for ever.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from pydantic import BaseModel

from narrows.model.batch import MAX_TIME_US, MIN_TIME_US
from narrows.model.coverage import Ranges
from narrows.model.exports import MAX_PARTS, Slice, Slicing, Span

# What a slice should take: of memory, and of time, which is what a lost link wastes.
_AIM_BYTES = 8 * 2**20
_AIM_S = 20
_FIRST_ROWS, _LEAST_ROWS = 8192, 1024
_GROWTH = 4


class Place(BaseModel):
    """How far an export has got. For a descending one, its times are negated."""

    uncut: int = -MAX_TIME_US
    """The first time that is in no slice yet."""
    waiting: list[tuple[int, int, int, int]] = []
    """The first and last time, part and parts of slices that are not done. The last is next."""
    rows: float = _FIRST_ROWS
    """The size of the next cut."""


class Slicer:
    """Call `next`, and then `done` or `split`. They change `place`, from which another resumes."""

    def __init__(self, spans: Sequence[Span], now: int, slicing: Slicing, place: Place) -> None:
        self._place = place
        self._slicing = slicing
        self._spans = [Span(*self._turned(one.first, one.last), one.rows) for one in spans]
        past = self._turned(MIN_TIME_US, now)
        self._times = Ranges([past, *((one.first, one.last) for one in self._spans)])

    def next(self) -> Slice | None:
        if not (self._place.waiting or self._cut()):
            return None
        first, last, part, parts = self._place.waiting[-1]
        first, last = self._turned(first, last)
        return Slice(first=first, last=last, part=part, parts=parts)

    def done(self, size: int, elapsed_s: float) -> None:
        place = self._place
        first, last, _, parts = place.waiting.pop()
        spare = min(_AIM_BYTES / max(1, size), _AIM_S / max(0.001, elapsed_s))
        fitting = self._rows(first, last) / parts * spare
        if spare < 1:
            place.rows = max(_LEAST_ROWS, min(place.rows, fitting))
        else:
            place.rows = max(place.rows, min(place.rows * _GROWTH, fitting))

    @property
    def can_split(self) -> bool:
        first, last, _, parts = self._place.waiting[-1]
        return first < last or (self._slicing.divisible and parts < MAX_PARTS)

    def split(self) -> None:
        place = self._place
        first, last, part, parts = place.waiting.pop()
        rows = self._rows(first, last)
        place.rows = max(_LEAST_ROWS, min(place.rows, rows / parts / 2))
        if first == last:
            place.waiting += [(first, last, one, 2 * parts) for one in (part + parts, part)]
            return
        middle = self._reach(first, last - 1, rows / 2) if rows else (first + last) // 2
        place.waiting += [(middle + 1, last, 0, 1), (first, middle, 0, 1)]

    @property
    def share_done(self) -> float:
        left = self._rows(self._place.uncut, -MIN_TIME_US + MAX_TIME_US)
        left += sum(self._rows(first, last) / n for first, last, _, n in self._place.waiting)
        return max(0.0, 1 - left / max(1, sum(one.rows for one in self._spans)))

    def _cut(self) -> bool:
        place = self._place
        for first, end in self._times:
            if (first := max(first, place.uncut)) <= end:
                last = self._reach(first, end, place.rows)
                place.waiting.append((first, last, 0, 1))
                place.uncut = last + 1
                return True
        return False

    def _reach(self, first: int, end: int, rows: float) -> int:
        """The latest time up to which there are at most `rows`, or else `first`."""
        times = range(first, end + 1)
        return times[max(0, bisect_right(times, rows, key=lambda t: self._rows(first, t)) - 1)]

    def _rows(self, first: int, last: int) -> float:
        return sum(one.rows * share_within(one, first, last) for one in self._spans)

    def _turned(self, first: int, last: int) -> tuple[int, int]:
        return (-last, -first) if self._slicing.descending else (first, last)


def share_within(span: Span, first: int, last: int) -> float:
    return max(0, min(last, span.last) - max(first, span.first) + 1) / _length(span)


def coarsened(spans: Iterable[Span], most: int) -> list[Span]:
    """At most `most` spans with the same rows. Those that blur least are joined first."""
    left = sorted(spans)
    while len(left) > most:
        pairs = sorted(range(len(left) - 1), key=lambda n: _blur(left[n], left[n + 1]))
        joined: dict[int, Span | None] = {}
        for n in pairs[: (len(left) - most + 1) // 2]:
            if n not in joined and n + 1 not in joined:
                joined[n], joined[n + 1] = _joined(left[n], left[n + 1]), None
        left = [kept for n, one in enumerate(left) if (kept := joined.get(n, one))]
    return left


def _joined(one: Span, other: Span) -> Span:
    return Span(min(one.first, other.first), max(one.last, other.last), one.rows + other.rows)


def _blur(one: Span, other: Span) -> float:
    length = _length(_joined(one, other))
    return sum(span.rows * math.log(length / _length(span)) for span in (one, other))


def _length(span: Span) -> int:
    return max(1, span.last - span.first + 1)
