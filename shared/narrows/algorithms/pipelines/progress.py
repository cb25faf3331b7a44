"""How far event time has come. Times are microseconds.

>>> clock = EventClock(delay=2, idle=10, history=100)
>>> clock.after(Seen(), latest=1000, waited=0, now=5000).progress
Progress(watermark=998, horizon=898, idle=False, away=False)
>>> clock.after(Seen(1000), latest=None, waited=30, now=5000).progress
Progress(watermark=1028, horizon=898, idle=True, away=False)
"""

from collections.abc import Sequence
from typing import NamedTuple

NEVER, EVER = -(2**61), 2**61
SKEW_US = 60 * 10**6
"""A row from further ahead has a wrong clock, and does not move event time."""


class Progress(NamedTuple):
    watermark: int = NEVER
    """Results for the time before it are due. A row before it is late."""
    horizon: int = NEVER
    """A row before it is too late to revise anything. Only rows move it, and silence does not."""
    idle: bool = False
    away: bool = False
    """Rows are still to come from a site that is out of reach."""


def merged(before: Progress, inputs: Sequence[Progress]) -> Progress:
    """An idle input holds no other back, but for the horizon if it is away. No mark ever falls."""
    away = [one for one in inputs if one.away]
    active = [one for one in inputs if not one.idle]
    watermark = min(one.watermark for one in active) if active else max(inputs).watermark
    horizon = min(one.horizon for one in (active + away if active else inputs))
    marks = max(before.watermark, watermark), max(before.horizon, horizon)
    return Progress(*marks, not active, bool(away))


class Seen(NamedTuple):
    latest: int = NEVER
    quiet: int = 0
    """How long the source has been known to have no rows."""
    progress: Progress = Progress()


class EventClock(NamedTuple):
    """Of one source."""

    delay: int
    idle: int
    history: int

    def after(self, seen: Seen, latest: int | None, waited: int, now: int) -> Seen:
        """`latest` is of the new rows that are not from the future, if there are any."""
        quiet = seen.quiet + waited if latest is None else 0
        latest = seen.latest if latest is None else max(seen.latest, min(latest, now))
        if latest == NEVER:
            return Seen(NEVER, quiet, Progress(idle=quiet >= self.idle))
        # Once it is idle, its time goes on at the clock's pace, from wherever it was.
        reached = min(latest + quiet, now) if (is_idle := quiet >= self.idle) else latest
        progress = Progress(reached - self.delay, latest - self.delay - self.history, is_idle)
        return Seen(latest, quiet, merged(seen.progress, [progress]))
