"""The batch state machines, beside ones that take a row at a time."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from narrows.algorithms.alarms import FALSE, MAX_AHEAD_US, NEVER, TRUE, UNKNOWN, Alarms, Silences

SERIES, GRACE = 4, 7


class ByRow:
    def __init__(self, hold):
        self.hold, self.turns = hold, defaultdict(list)
        self.series = defaultdict(
            lambda: SimpleNamespace(newest=-NEVER, since=None, due=None, on=False, blip=False)
        )

    def row(self, series, time, when, clears, now):
        if when == UNKNOWN and not clears:
            return
        it, turns = self.series[series], self.turns[series]
        if time > now + MAX_AHEAD_US:
            time = now
        elif time < it.newest:
            if when == TRUE and not (it.blip or it.on or self.hold):
                turns += [(time, True), (time, False)]
            it.blip = when == TRUE
            return
        else:
            it.newest = time
        it.blip = False
        if when == TRUE:
            it.since = time if it.since is None else it.since
            it.due = now + GRACE + self.hold - (time - it.since)
            if not it.on and (not self.hold or time - it.since >= self.hold):
                it.on = True
                turns.append((time, True))
        else:
            it.since = it.due = None
            if it.on and clears:
                it.on = False
                turns.append((time, False))

    def tick(self, now):
        for series, it in self.series.items():
            if self.hold and it.due is not None and it.due <= now and not it.on:
                it.on = True
                self.turns[series].append((it.since + self.hold, True))


def batches(random):
    """Rows a little out of order, and some from the far future."""
    now = 0
    for _ in range(60):
        count = int(random.integers(0, 25))
        now += int(random.integers(0, 30))
        times = now + np.arange(count) - (random.random(count) < 0.15) * random.integers(0, 40)
        times[random.random(count) < 0.03] = 10**15
        now += count
        series = random.integers(0, SERIES, count)
        order = np.argsort(series, kind="stable")
        yield series[order], times[order], now


def collect(found, turns):
    for series, time, firing in zip(turns.series, turns.times, turns.firing, strict=True):
        found[series].append((time, firing))


@pytest.mark.parametrize("hold", [0, 12])
@pytest.mark.parametrize("has_clear", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_batches_turn_as_single_rows_do(hold, has_clear, seed):
    random, found = np.random.default_rng(seed), defaultdict(list)
    alarms, oracle = Alarms(hold, GRACE), ByRow(hold)
    for series, times, now in batches(random):
        odds = [0.15, 0.85, 0] if random.random() < 0.3 else [0.15, 0.3, 0.55]
        when = random.choice([UNKNOWN, FALSE, TRUE], len(series), p=odds)
        clears = random.random(len(series)) < 0.4 if has_clear else when == FALSE
        collect(found, alarms.judge(series, times, when, clears, now))
        for row in zip(series, times, when, clears, strict=True):
            oracle.row(*row, now)
        due = alarms.next_due()
        collect(found, ticked := alarms.tick(now + 10))
        assert bool(len(ticked.series)) == (due <= now + 10)
        oracle.tick(now + 10)
    assert sum(map(len, found.values())) > 10
    assert found == {series: turns for series, turns in oracle.turns.items() if turns}


@pytest.mark.parametrize("seed", range(8))
def test_silences_turn_as_single_rows_do(seed):
    random, found, expected = np.random.default_rng(seed), defaultdict(list), defaultdict(list)
    silences, newest, heard, silent = Silences(25), {}, {}, set()
    for series, times, now in batches(random):
        collect(found, silences.tick(now))
        for one, (arrival, time) in heard.items():
            if one not in silent and now - arrival >= 25:
                silent.add(one)
                expected[one].append((min(time, arrival) + 25, True))
        counts = random.random(len(series)) < 0.5
        collect(found, silences.hear(series, times, counts, now))
        for one, time in zip(series[counts], times[counts], strict=True):
            if time > now + MAX_AHEAD_US:
                time = now
            elif time < newest.get(one, time):
                continue
            else:
                newest[one] = time
            heard[one] = now, time
            if one in silent:
                silent.remove(one)
                expected[one].append((time, False))
    assert sum(map(len, found.values())) > 10
    assert found == expected


def test_the_time_that_a_site_was_down_is_no_silence_and_ends_no_hold():
    one = np.array([0])
    silences, alarms = Silences(25), Alarms(12, GRACE)
    silences.hear(one, one, np.array([True]), now=0)
    alarms.judge(one, one, np.array([TRUE]), np.array([False]), now=0)
    silences.resume(1000)
    alarms.resume(1000)
    assert (silences.next_due(), alarms.next_due()) == (1025, 1000 + GRACE)
