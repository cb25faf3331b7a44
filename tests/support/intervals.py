"""What docs/sensors.md says, in plain loops that share no code with narrows.

Rows are dicts with `time` in UTC. An answer is a dict from each group's key to its values.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import pytest

from tests.support.oracle import as_json

SECOND, MINUTE, HOUR, DAY = (timedelta(seconds=n) for n in (1, 60, 3600, 86_400))
A_MONDAY = datetime(2000, 1, 3)


def at(text):
    """The instant that ISO text names, in UTC if it has no offset."""
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def instant(wall, zone):
    """A skipped time moves on by the jump, and a repeated one is at its second passing."""
    return max(wall.replace(tzinfo=ZoneInfo(zone), fold=fold).astimezone(UTC) for fold in (0, 1))


@dataclass(frozen=True)
class Buckets:
    """`width` is a timedelta or a number of months, and `origin` is on the zone's wall clock."""

    width: timedelta | int
    zone: str = "UTC"
    origin: datetime = A_MONDAY

    def holding(self, time):
        """The start and the end of the bucket that `time` falls in."""
        rough = 30.44 * DAY * self.width if isinstance(self.width, int) else self.width
        number = (time - _edge(self, 0)) // rough
        while _edge(self, number) > time:
            number -= 1
        while _edge(self, number + 1) <= time:
            number += 1
        return _edge(self, number), _edge(self, number + 1)

    def across(self, since, until):
        """The starts and ends of the buckets that overlap a range, which is without its end."""
        while since < until:
            start, since = self.holding(since)
            yield start, since


@lru_cache(maxsize=10_000)
def _edge(buckets, number):
    width, zone, origin = buckets.width, buckets.zone, buckets.origin
    if isinstance(width, int):
        year, month = divmod(origin.year * 12 + origin.month - 1 + number * width, 12)
        return instant(origin.replace(year=year, month=month + 1), zone)
    if width <= HOUR:
        return instant(origin, zone) + number * width
    return instant(origin + number * width, zone)


@dataclass
class Piece:
    """The part from `start` to `end` of the interval from value `a` at `t0` to `b` at `t1`."""

    t0: datetime
    t1: datetime
    a: object
    b: object
    start: datetime
    end: datetime

    @property
    def seconds(self):
        return (self.end - self.start) / SECOND

    def area(self, method):
        if method == "locf" or not self.seconds:
            return self.a * self.seconds
        middle = ((self.start - self.t0) + (self.end - self.t0)) / (self.t1 - self.t0) / 2
        return (self.a + (self.b - self.a) * middle) * self.seconds

    def increase(self):
        whole = self.b - self.a if self.b >= self.a else self.b
        if self.t0 == self.t1:
            return whole
        return whole * ((self.end - self.start) / (self.t1 - self.t0))


@dataclass
class Between:
    """An aggregate over intervals. `read` takes a group's pieces."""

    column: str
    max_gap: timedelta | None
    read: Callable


def _seconds(pieces):
    return math.fsum(piece.seconds for piece in pieces)


def _area(pieces, method):
    return math.fsum(piece.area(method) for piece in pieces)


def _increase(pieces):
    return math.fsum(piece.increase() for piece in pieces)


def average(method, column, max_gap=None):
    return Between(column, max_gap, lambda pieces: _area(pieces, method) / _seconds(pieces))


def integral(method, column, unit=SECOND, max_gap=None):
    return Between(column, max_gap, lambda pieces: _area(pieces, method) / (unit / SECOND))


def delta(column, max_gap=None):
    return Between(column, max_gap, _increase)


def rate(column, max_gap=None):
    return Between(column, max_gap, lambda pieces: _increase(pieces) / _seconds(pieces))


def num_resets(column, max_gap=None):
    return Between(column, max_gap, lambda pieces: sum(p.b < p.a and p.end == p.t1 for p in pieces))


def seconds_in(column, state, max_gap=None):
    return Between(column, max_gap, lambda pieces: _seconds(p for p in pieces if p.a == state))


def seconds_covered(column, max_gap=None):
    """Grouped by the state, this is the time in each."""
    return Between(column, max_gap, _seconds)


def ordinary(function, column):
    """An aggregate of a group's values that are not NULL. With `len`, none gives 0."""

    def read(rows):
        values = [row[column] for row in rows if row.get(column) is not None]
        return function(values) if values or function is len else None

    return read


def mean(column):
    return ordinary(statistics.fmean, column)


def latest(column, pick=max):
    """`last(column, time)`, or `first` with `min`."""

    def read(rows):
        readings = [(row["time"], row[column]) for row in rows if row.get(column) is not None]
        return pick(readings)[1] if readings else None

    return read


def grouped(rows, measures, *, tags=(), by=(), state=None, buckets=None, since=None, until=None):
    """Group by the columns `by`, then by the bucket. `state` is the one of `by` that is a state.

    A measure is a `Between`, or a function of a group's rows.
    """
    since, until = since or at("1000-01-01"), until or at("9000-01-01")

    def key(row, time):
        return (*(row.get(name) for name in by), *(buckets.holding(time)[:1] if buckets else ()))

    names = [name for name in ("_site", *tags, *by) if name != state]
    readings = defaultdict(list)
    for row in _in_the_state_that_holds(rows, state, names) if state else rows:
        if since <= row["time"] < until:
            readings[key(row, row["time"])].append(row)

    pieces = {}
    for column, max_gap in {(m.column, m.max_gap) for m in measures if isinstance(m, Between)}:
        reach = max_gap or HOUR
        near = [row for row in rows if since - reach <= row["time"] <= until + reach]
        pieces[column, max_gap] = found = defaultdict(list)
        for one, following in neighbours(near, column, names):
            t0, t1 = one["time"], following["time"]
            if max_gap is None or t1 - t0 <= max_gap:
                for start, end in _cut(t0, t1, buckets, since, until):
                    piece = Piece(t0, t1, one[column], following[column], start, end)
                    found[key(one, start)].append(piece)

    def value(measure, group):
        if not isinstance(measure, Between):
            return measure(readings.get(group, []))
        own = pieces[measure.column, measure.max_gap].get(group, [])
        return measure.read(own) if _seconds(own) else None

    groups = set(readings).union(*pieces.values()) if by or buckets else {()}
    return {group: [value(measure, group) for measure in measures] for group in groups}


def _in_the_state_that_holds(rows, state, names):
    holds = {}
    for row in sorted(rows, key=lambda row: (row["time"], row.get(state) is None, row.get(state))):
        series = tuple(row.get(name) for name in names)
        if row.get(state) is not None:
            holds[series] = row[state]
        yield row | {state: holds.get(series)}


def neighbours(rows, column, names):
    """Each reading of `column` with the next one that is equal in the columns `names`."""
    series = defaultdict(list)
    for row in rows:
        if row.get(column) is not None:
            series[tuple(row.get(name) for name in names)].append(row)
    for own in series.values():
        yield from itertools.pairwise(sorted(own, key=lambda row: (row["time"], row[column])))


def _cut(t0, t1, buckets, since, until):
    if t0 == t1:
        return [(t0, t1)] if since <= t0 < until else []
    start, end = max(t0, since), min(t1, until)
    if not buckets:
        return [(start, end)] if start < end else []
    return [(max(start, left), min(end, right)) for left, right in buckets.across(start, end)]


def unfilled(known, start):
    return known.get(start)


def locf(max_gap=timedelta.max):
    def fill(known, start):
        before = max((time for time in known if time <= start), default=None)
        return known[before] if before and start - before <= max_gap else None

    return fill


def interpolate(max_gap=timedelta.max):
    def fill(known, start):
        if start in known:
            return float(known[start])
        before = max((time for time in known if time < start), default=None)
        after = min((time for time in known if time > start), default=None)
        if not (before and after) or after - before > max_gap:
            return None
        share = (start - before) / (after - before)
        return known[before] + (known[after] - known[before]) * share

    return fill


def gap_filled(answer, fills, buckets, since, until):
    """Give each group of `answer` every bucket. `fills` has a function for each value."""
    filled = {}
    for group in {key[:-1] for key in answer}:
        own = {key[-1]: values for key, values in answer.items() if key[:-1] == group}
        known = [
            {start: values[n] for start, values in own.items() if values[n] is not None}
            for n in range(len(fills))
        ]
        for start, _ in buckets.across(since, until):
            filled[*group, start] = [f(k, start) for f, k in zip(fills, known, strict=True)]
    return filled


def assert_answer(rows, expected):
    """`rows` are from a JSON answer: each is a group's key and then its values, in any order."""
    assert expected, "an empty answer shows nothing"
    width = len(next(iter(expected)))
    expected = {tuple(as_json(key)): as_json(values) for key, values in expected.items()}
    got = {tuple(row[:width]): row[width:] for row in rows}
    assert len(got) == len(rows), "a group has two rows"
    assert got.keys() == expected.keys()
    for key, values in expected.items():
        near = [pytest.approx(v, rel=1e-9, abs=1e-7) if type(v) is float else v for v in values]
        assert got[key] == near, f"{key} has {got[key]}, not {values}"
