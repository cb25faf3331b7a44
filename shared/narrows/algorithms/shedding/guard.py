"""How a task keeps to its pipeline's delay by itself, before a plan comes or without one."""

import math
from collections import deque
from typing import NamedTuple

_PROBE_EVERY_S, _PROBES, _PROBING_SHARE = 2, 3, 0.05
# A call says little about the cost of many more rows, or if it was too short to time well.
_GROWTH, _TIMED_WELL_S = 4, 0.05


def allowed_s(delay_s: float, age_s: float, span_s: float, rested_s: float) -> float:
    """The time that a task may spend on the rows of one batch.

    They have waited `age_s` of the `delay_s` that they can bear, and took `span_s` to arrive. It is
    `rested_s` since the task last worked.
    """
    to_be_in_time = (delay_s - age_s) / 2
    # A task that is quicker than the rows come, or than the others, is not why they are late.
    to_keep_up = max(0.8 * span_s, rested_s / 2)
    return max(to_be_in_time, to_keep_up, delay_s / 20)


def urgency_to_catch_up(delay_s: float, queued_s: float) -> float:
    """From 0 to 1, where rows spend so long in queues."""
    return max(0, min(1, 10 * queued_s / delay_s - 1))


class _Call(NamedTuple):
    rows: int
    work_s: float

    @property
    def row_s(self) -> float:
        return self.work_s / self.rows


class Cost:
    """What a call costs for each row, apart from what any call costs, which no drop would save."""

    def __init__(self) -> None:
        self._probes, self._probe_at = deque[float](maxlen=_PROBES), -math.inf
        self._calls = deque([_Call(1, 0)] * 2, maxlen=2)

    @property
    def per_row_s(self) -> float:
        return self._calls[-1].row_s

    def to_try(self, rows: int, within_s: float, now_s: float) -> int:
        """How many of the rows to run first, to learn their cost. All, if it is known enough.

        Two calls must agree before any row is dropped, since one may have met a stall.
        """
        if now_s >= self._probe_at:
            return min(rows, 1)
        known = _GROWTH * max(one.rows for one in self._calls)
        least_s, most_s = sorted(one.row_s for one in self._calls)
        # Rows that are yet to be timed may cost as much as a whole call each.
        unknown_s = _GROWTH * min(self._probes) / known if rows > known else 0
        enough_s = min(_TIMED_WELL_S, within_s / 10)
        is_sure = min(one.work_s for one in self._calls) >= enough_s and most_s <= 2 * least_s
        if is_sure or rows * (most_s + unknown_s) <= within_s:
            return rows
        last_s = self.per_row_s
        return min(rows, max(2, int(min(known, 2 * enough_s / last_s if last_s else known))))

    def share_within(self, rows: int, within_s: float) -> float:
        needed_s = rows * self.per_row_s
        return within_s / needed_s if needed_s > within_s else 1

    def note(self, rows: int, seconds: float, now_s: float) -> float:
        """Returns the part of a call's time that its rows took."""
        if rows == 1:
            self._probes.append(seconds)
            self._probe_at = now_s + max(_PROBE_EVERY_S, min(self._probes) / _PROBING_SHARE)
        if rows <= 1 or not self._probes:
            return min(seconds, rows * self.per_row_s)
        work_s = min(seconds, max(0, seconds - min(self._probes)) * rows / (rows - 1))
        self._calls.append(_Call(rows, work_s))
        return work_s
