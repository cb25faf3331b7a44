"""Which passing of a repeated hour each row belongs to, told by the order of the rows. Pure.

A series' clock runs through the hour, steps back once, and runs through it again. A series that
shows no step, because it has a gap or few rows, is placed by the rows on either side of its own.
"""

from dataclasses import dataclass

import numpy as np

from narrows.formats.rows.cells import Ints, Mask

_DAY_US = 86_400 * 10**6


@dataclass(frozen=True)
class Passings:
    """Each mask has a place for every row, and is false outside the repeated hours."""

    later: Mask
    tangled: Mask
    """The series steps back more than once, or elsewhere: it is unsorted, or really several."""
    unsure: Mask
    """Nothing tells the passing. `later` is false."""
    adrift: Mask
    """Unsure, and no row at all shows a clock running into this hour."""


def find_passings(clock_us: Ints, repeat_us: Ints, series: Ints) -> Passings:
    """The rows are those in and around repeated hours, as written: oldest or newest first.

    `repeat_us` is how much later the second passing of a row's time is, and 0 around the hours.
    """
    days, day_of = np.unique(clock_us // _DAY_US, return_inverse=True)
    change = np.cumsum(np.diff(days, prepend=days[0]) > 1)[day_of]
    _, run = np.unique(series * len(days) + change, return_inverse=True)
    by_run = np.argsort(run, kind="stable")
    steps = np.diff(clock_us[by_run])[np.diff(run[by_run]) == 0]
    newest_first = (steps < 0).sum() > max((steps > 0).sum(), run.max() + 1)
    way = slice(None, None, -1 if newest_first else 1)

    clock_us, repeat_us, run, change = clock_us[way], repeat_us[way], run[way], change[way]
    inside = repeat_us > 0
    later, turned, tangled = _by_own_step(clock_us, inside, run)
    known = ~inside | turned
    fits_earlier, fits_later = _between_neighbours(clock_us, repeat_us, later, known)
    later |= ~known & fits_later & ~fits_earlier
    unsure = ~known & (fits_earlier == fits_later)

    start_us = np.full(change.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(start_us, change[inside], clock_us[inside])
    entered = np.isin(change, change[turned | (clock_us < start_us[change])])
    return Passings(
        (later & inside)[way], (tangled & inside)[way], unsure[way], (unsure & ~entered)[way]
    )


def _by_own_step(clock_us: Ints, inside: Mask, run: Ints) -> tuple[Mask, Mask, Mask]:
    """For each row: it follows its run's step back; the run has that step; the run is tangled."""
    order = np.argsort(run, kind="stable")
    runs, inside = run[order], inside[order]
    follows = np.diff(runs, prepend=-1) == 0
    step = np.diff(clock_us[order], prepend=0)
    within = inside & np.roll(inside, 1)

    def count(rows: Mask) -> Ints:
        return np.bincount(runs[rows], minlength=runs[-1] + 1)[runs]

    falls = follows & (step < 0)
    # With one row an hour the clock does not fall, but shows the same time again.
    stalls = follows & (step == 0) & (count(falls) == 0)
    turns = falls | stalls
    turned = count(turns & within) > 0
    tangled = (count(turns) > 1) | (count(turns & ~within) > 0)
    passed = np.cumsum(turns)
    later = passed > np.maximum.accumulate(np.where(follows, 0, passed))
    back = np.argsort(order)
    return later[back], turned[back], tangled[back]


def _between_neighbours(
    clock_us: Ints, repeat_us: Ints, later: Mask, known: Mask
) -> tuple[Mask, Mask]:
    """Whether each row's two readings lie between the known rows before and after it."""
    # Time as a clock would show it that was never put back.
    places = np.flatnonzero(known)
    repeat = int(repeat_us.max())
    past = later | _is_past_an_hour(clock_us, repeat_us > 0)
    steady_us = (clock_us + repeat * past)[places]
    after = np.searchsorted(places, np.arange(len(known)))
    limits = np.iinfo(np.int64)
    # Machines' clocks differ a little, and so does the order in which they are logged.
    slack_us = repeat // 12
    low = np.append(limits.min, steady_us - slack_us)[after]
    high = np.append(steady_us + slack_us, limits.max)[after]
    second_us = clock_us + repeat
    return (low <= clock_us) & (clock_us <= high), (low <= second_us) & (second_us <= high)


def _is_past_an_hour(clock_us: Ints, inside: Mask) -> Mask:
    """Outside a repeated hour, and less than a day after it."""
    hours_us = np.append(clock_us.min() - _DAY_US, np.unique(clock_us[inside]))
    last_us = hours_us[np.searchsorted(hours_us, clock_us) - 1]
    return np.asarray(~inside & (clock_us - last_us < _DAY_US))
