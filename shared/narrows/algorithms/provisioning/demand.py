"""Reads from a box's queue and CPU how many instances it lacks, or can spare."""

import math
from collections import deque
from dataclasses import dataclass

from narrows.algorithms.provisioning.terms import Box


@dataclass(frozen=True)
class Thresholds:
    busy_cpu: float = 0.9
    """Above this a box wants more, as it does at the limit of its queue."""
    target_cpu: float = 0.7
    """It can spare an instance if the others would be at most this busy."""
    short_queue: float = 5 / 150
    """It spares none while its queue is longer than this share of the limit."""
    calm_s: float = 60.0
    """How long it must have had an instance to spare."""
    settle_s: float = 10.0
    """How long new instances work before the readings count again."""
    drain_s: float = 60.0
    """A backlog that is on course to be gone in this time needs no more instances."""
    growth: float = 1.0
    """The most that a box grows by at once, as a share of its instances, or else by one."""


class Demand:
    """One box's recent past. Call `observe` once for each decision."""

    def __init__(self, thresholds: Thresholds, now: float) -> None:
        self._thresholds = thresholds
        self._first_seen = now
        self._grew_at = -math.inf
        self._last_queue: tuple[float, float] | None = None
        self._peaks: deque[tuple[float, int]] = deque()
        self.pressed = False
        """Whether a reading is past its threshold."""
        self.more = 0
        """How many instances to add now, whatever its bounds."""
        self.enough = 0
        """The fewest instances that would have done throughout the last `calm_s`."""

    def observe(self, now: float, box: Box, ready: int, starting: int) -> None:
        if starting:
            self._grew_at = now
        self.pressed = self._is_pressed(box)
        settled = not starting and now - self._grew_at >= self._thresholds.settle_s
        self.more = 0
        if self.pressed and settled and not self._is_draining(now, box):
            # One for each time that the queue holds its limit.
            most = ready * self._thresholds.growth
            self.more = max(1, int(min(most, box.queued / box.queue_limit)))
        self._last_queue = now, box.queued
        self._remember(now, self._needed(box, ready, starting))
        is_known = now - self._first_seen >= self._thresholds.calm_s
        self.enough = max(box.least, self._peaks[0][1] if is_known else ready + starting)

    def grew(self, now: float) -> None:
        self._grew_at = now

    def _is_pressed(self, box: Box) -> bool:
        # With nothing waiting, more instances would not answer any sooner.
        is_slow = box.queued > 0 and (box.response_s or 0) > (box.response_limit_s or math.inf)
        return box.queued >= box.queue_limit or box.cpu > self._thresholds.busy_cpu or is_slow

    def _is_draining(self, now: float, box: Box) -> bool:
        if self._last_queue is None or box.queued <= box.queue_limit * self._thresholds.short_queue:
            return False
        then, queued = self._last_queue
        return (queued - box.queued) * self._thresholds.drain_s > box.queued * (now - then)

    def _needed(self, box: Box, ready: int, starting: int) -> int:
        if self.pressed or box.queued > box.queue_limit * self._thresholds.short_queue:
            return max(1, ready + starting)
        needed = math.ceil(box.cpu * ready / self._thresholds.target_cpu - 1e-9)
        return max(needed, 1 if box.queued else 0)

    def _remember(self, now: float, needed: int) -> None:
        """Keep a sliding maximum at the left of `_peaks`."""
        while self._peaks and self._peaks[-1][1] <= needed:
            self._peaks.pop()
        self._peaks.append((now, needed))
        while self._peaks[0][0] < now - self._thresholds.calm_s:
            self._peaks.popleft()
