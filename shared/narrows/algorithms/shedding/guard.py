"""How a task keeps to its pipeline's delay by itself, before a plan comes or without one."""

from collections import deque

# A call's cost says little about that of many more rows, unless it was long enough to time well.
_GROWTH, _TIMED_WELL_S = 4, 0.05
_PROBE_EVERY_S, _PROBES = 2, 3
_KEPT_WEIGHT = 0.5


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


class Cost:
    """What a call costs for each row, apart from what any call costs, which no drop would save."""

    def __init__(self) -> None:
        self._probes = deque[float](maxlen=_PROBES)
        self._probed_at = -float("inf")
        self._rows = self._seconds = self._largest = 0.0

    @property
    def per_row_s(self) -> float:
        return self._seconds / self._rows if self._rows else 0

    def to_try(self, rows: int, within_s: float, now_s: float) -> int:
        """How many of the rows to run first, to learn their cost. All, if it is known enough."""
        if now_s - self._probed_at >= _PROBE_EVERY_S:
            return min(rows, 1)
        is_unsure = self._seconds < _TIMED_WELL_S and rows > _GROWTH * self._largest
        # Until a row has been timed, it may cost as much as a whole call.
        most_s = rows * (self.per_row_s + min(self._probes) / self._largest)
        return int(_GROWTH * self._largest) if is_unsure and most_s > within_s else rows

    def share_within(self, rows: int, within_s: float) -> float:
        needed_s = rows * self.per_row_s
        return within_s / needed_s if needed_s > within_s else 1

    def note(self, rows: int, seconds: float, now_s: float) -> float:
        """Returns the part of a call's time that its rows took."""
        if rows == 1:
            self._probes.append(seconds)
            self._probed_at, self._largest = now_s, max(1, self._largest)
        if rows <= 1 or not self._probes:
            return min(seconds, rows * self.per_row_s)
        work_s = min(seconds, max(0, seconds - min(self._probes)) * rows / (rows - 1))
        self._rows = _KEPT_WEIGHT * self._rows + rows
        self._seconds = _KEPT_WEIGHT * self._seconds + work_s
        self._largest = max(rows, _KEPT_WEIGHT * self._largest)
        return work_s
