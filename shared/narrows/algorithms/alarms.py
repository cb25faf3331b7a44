"""When each series fires and resolves. Whole batches are judged at once, and `now` is given.

Series are small integers, and times are microseconds. In a batch, the rows of one series are
adjacent and in their order of arrival. How rows are cut into batches makes no difference.

>>> alarms, when = Alarms(), np.array([FALSE, TRUE, UNKNOWN, TRUE, FALSE])
>>> alarms.judge(np.zeros(5, int), np.arange(5), when, when == FALSE, now=9).rows
array([1, 4])
"""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Integers = npt.NDArray[np.int64]
Mask = npt.NDArray[np.bool_]

UNKNOWN, FALSE, TRUE = 0, 1, 2
LONG_AGO, NEVER = -(2**61), 2**61
MAX_AHEAD_US = 60_000_000
"""A row that is further ahead of the clock counts as of its arrival, and makes no other late."""


class Turns(NamedTuple):
    """Changes of state, in order within each series."""

    rows: Integers
    """The row that caused each, or -1 for the clock."""
    series: Integers
    times: Integers
    firing: Mask


NO_TURNS = Turns(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros(0, bool))


class PerSeries:
    """Arrays by series, which grow as series appear."""

    def __init__(self, **initial: int | bool) -> None:
        self._initial = initial
        self.arrays: dict[str, npt.NDArray[Any]] = {k: np.full(0, v) for k, v in initial.items()}

    def __getitem__(self, name: str) -> npt.NDArray[Any]:
        return self.arrays[name]

    def grow(self, count: int) -> None:
        for name, values in self.arrays.items():
            if len(values) < count:
                more = np.full(count - len(values), self._initial[name])
                self.arrays[name] = np.append(values, more)


class Alarms:
    """A condition, with a hold time and a second condition that clears it."""

    def __init__(self, hold_us: int = 0, grace_us: int = 0) -> None:
        self._hold_us = hold_us
        self._grace_us = grace_us
        self.state = PerSeries(
            newest=LONG_AGO, since=NEVER, due=NEVER, firing=False, late_match=False
        )
        self.late_rows = 0
        self.holds_begun = NO_TURNS.rows
        """The rows of the last batch that began a hold which is still running."""

    @property
    def busy(self) -> Mask:
        """The series that would change their course if they were forgotten."""
        return np.asarray(self.state["firing"] | (self.state["due"] != NEVER))

    def judge(
        self, series: Integers, times: Integers, when: Integers, clears: Mask, now: int
    ) -> Turns:
        """A row that is older than one before it changes no state.

        If it matches while its series is at rest, and there is no hold, it fires and resolves.
        """
        state, self.holds_begun = self.state, NO_TURNS.rows
        if not len(rows := np.flatnonzero((when != UNKNOWN) | clears)):
            return NO_TURNS
        series, hot = series[rows], when[rows] == TRUE
        state.grow(int(series.max()) + 1)
        first, last = edges(series)
        times, late = _take_in(state["newest"], series, times[rows], first, last, now)
        self.late_rows += int(late.sum())
        late_match = late & hot
        begins_late = late_match & ~_previous(late_match, first, state["late_match"][series])
        state["late_match"][series[last]] = late_match[last]
        if not (hot.any() or self.busy[series[first]].any()):
            state["since"][series[~late]] = NEVER
            return NO_TURNS

        sets, on_time = hot & ~late, np.flatnonzero(~late)
        if self._hold_us and len(on_time):
            sets[on_time] = self._hold(series[on_time], times[on_time], hot[on_time], now)
            self.holds_begun = rows[on_time[self.holds_begun]]
        decides = sets | (clears[rows] & ~hot & ~late)
        before = state["firing"][series]
        decider = _latest(decides | first)
        after = np.where(decides[decider], sets[decider], before)
        state["firing"][series[last]] = after[last]
        state["due"][series[last & after]] = NEVER
        self.holds_begun = self.holds_begun[~after[last][_within(rows, last, self.holds_begun)]]

        blips = begins_late & ~after & (not self._hold_us)
        at = np.repeat(np.arange(len(rows)), (after != _previous(after, first, before)) + 2 * blips)
        return Turns(rows[at], series[at], times[at], after[at] | (blips[at] & edges(at)[0]))

    def confirmed(self, series: Integers, times: Integers, when: Integers) -> Integers:
        """Of a batch that has been judged: each firing series' newest row, if that matches."""
        if not self.state["firing"].any():
            return NO_TURNS.rows
        rows = np.flatnonzero(when == TRUE)
        rows = rows[times[rows] == self.state["newest"][series[rows]]]
        rows = rows[edges(series[rows])[1]]
        return np.asarray(rows[self.state["firing"][series[rows]]])

    def next_due(self) -> int:
        return int(self.state["due"].min(initial=NEVER)) if self._hold_us else NEVER

    def tick(self, now: int) -> Turns:
        """A condition that no row has ended still holds."""
        if not self._hold_us:
            return NO_TURNS
        series = np.flatnonzero(self.state["due"] <= now)
        self.state["due"][series], self.state["firing"][series] = NEVER, True
        return _by_the_clock(series, self.state["since"][series] + self._hold_us)

    def resume(self, now: int) -> None:
        """After a time in which no row could arrive."""
        if self._hold_us:
            self.state["due"][:] = np.maximum(self.state["due"], now + self._grace_us)
        else:
            self.state["due"][:] = self.state["since"][:] = NEVER

    def _hold(self, series: Integers, times: Integers, hot: Mask, now: int) -> Mask:
        """Which rows end a run of matches that has lasted long enough."""
        first, last = edges(series)
        carried = self.state["since"][series]
        begins = hot & ~_previous(hot, first, carried != NEVER)
        start = _latest(begins | first)
        since = np.where(hot, np.where(begins[start], times[start], carried), NEVER)
        left = self._hold_us - (times - since)
        self.state["since"][series[last]] = since[last]
        self.state["due"][series[last]] = np.where(hot, now + self._grace_us + left, NEVER)[last]
        self.holds_begun = start[last & hot & begins[start]]
        return np.asarray(hot & (left <= 0))


class Silences:
    """A series fires once no row of it has arrived for a time, and its next row resolves that."""

    def __init__(self, silence_us: int) -> None:
        self._silence_us = silence_us
        self.state = PerSeries(newest=LONG_AGO, heard=NEVER, lag=0, firing=False)
        self.late_rows = 0

    @property
    def busy(self) -> Mask:
        return np.asarray(self.state["firing"] | (self.state["heard"] != NEVER))

    def expect(self, series: int, now: int) -> None:
        """Start the clock of one that has yet to send a row."""
        self.state.grow(series + 1)
        if not self.busy[series]:
            self.state["heard"][series] = now

    def hear(self, series: Integers, times: Integers, counts: Mask, now: int) -> Turns:
        """A row that is older than one before it is no sign of life."""
        if not len(rows := np.flatnonzero(counts)):
            return NO_TURNS
        state, series = self.state, series[rows]
        state.grow(int(series.max()) + 1)
        times, late = _take_in(state["newest"], series, times[rows], *edges(series), now)
        self.late_rows += int(late.sum())
        rows, series, times = rows[~late], series[~late], times[~late]
        first, last = edges(series)
        at = first & state["firing"][series]
        state["firing"][series], state["heard"][series] = False, now
        state["lag"][series[last]] = np.maximum(now - times[last], 0)
        return Turns(rows[at], series[at], times[at], np.zeros(int(at.sum()), bool))

    def next_due(self) -> int:
        return min(int(self.state["heard"].min(initial=NEVER)) + self._silence_us, NEVER)

    def tick(self, now: int) -> Turns:
        """Times are by the series' own clock, so the end of an old file is an old firing."""
        series = np.flatnonzero(self.state["heard"] <= now - self._silence_us)
        times = self.state["heard"][series] - self.state["lag"][series] + self._silence_us
        self.state["heard"][series], self.state["firing"][series] = NEVER, True
        return _by_the_clock(series, times)

    def resume(self, now: int) -> None:
        self.state["heard"][:] = np.maximum(self.state["heard"], now)


def edges(series: Integers) -> tuple[Mask, Mask]:
    """Which rows are the first of their series, and which the last."""
    cuts = np.ones(len(series) + 1, bool)
    cuts[1:-1] = series[1:] != series[:-1]
    return cuts[:-1], cuts[1:]


def running_max(values: Integers, first: Mask) -> Integers:
    """Within each series."""
    if (first[1:] | (values[1:] >= values[:-1])).all():
        return values
    distinct, ranks = np.unique(values, return_inverse=True)
    floor = np.cumsum(first) * len(distinct)
    return np.asarray(distinct[np.maximum.accumulate(ranks + floor) - floor])


def _take_in(
    newest: Integers, series: Integers, times: Integers, first: Mask, last: Mask, now: int
) -> tuple[Integers, Mask]:
    """Each row's time as it counts, and whether it is late. Moves `newest` on."""
    ahead = times > now + MAX_AHEAD_US
    reached = running_max(np.maximum(np.where(ahead, LONG_AGO, times), newest[series]), first)
    newest[series[last]] = reached[last]
    return np.where(ahead, now, times), (times < reached) & ~ahead


def _previous(values: Mask, first: Mask, carried: Mask) -> Mask:
    return np.where(first, carried, np.concatenate((values[:1], values[:-1])))


def _latest(marked: Mask) -> Integers:
    """For each row, the last marked one up to it."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))


def _within(rows: Integers, last: Mask, some: Integers) -> Integers:
    """Which of the batch's series each of `some` rows belongs to."""
    return np.searchsorted(rows[last], some)


def _by_the_clock(series: Integers, times: Integers) -> Turns:
    return Turns(np.full(len(series), -1), series, times, np.ones(len(series), bool))
