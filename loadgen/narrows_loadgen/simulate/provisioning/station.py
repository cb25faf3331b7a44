"""One operator's queue, served in order of arrival and item by item."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]


class Served(NamedTuple):
    arrived: Times
    done: Times
    """When each item that was begun will be done, which may be later than was asked for."""
    busy: float
    """The share of the time that the slots were at work."""


class Station:
    def __init__(self, draw_durations: Callable[[int], Times]) -> None:
        self._draw_durations = draw_durations
        self._free_at: list[float] = []
        self._coming: Times = np.empty(0)
        # The items that have come and wait. The durations are drawn as they come.
        self._arrived: Times = np.empty(0)
        self._durations: Times = np.empty(0)

    @property
    def queued(self) -> int:
        return len(self._arrived)

    def expect(self, arrivals: Times) -> None:
        self._coming = np.concatenate([self._coming, arrivals])

    def serve(self, since: float, until: float, slots: int) -> Served:
        """Begin what can begin in this time. A slot that is taken away finishes its item."""
        self._admit(until)
        free_at = [max(since, one) for one in self._free_at] + [since] * (
            slots - len(self._free_at)
        )
        free_at = self._free_at = sorted(free_at)[len(free_at) - slots :]
        work_s = sum(free_at) - since * slots

        done = []
        if slots:
            for arrived, duration in zip(self._arrived.data, self._durations.data, strict=True):
                if (free := free_at[0]) >= until:
                    break
                done.append(end := (free if free > arrived else arrived) + duration)
                heapq.heapreplace(free_at, end)

        work_s += self._durations[: len(done)].sum() - sum(max(0, one - until) for one in free_at)
        busy = float(work_s / (slots * (until - since))) if slots else 0.0
        served = Served(self._arrived[: len(done)], np.array(done), busy)
        self._arrived, self._durations = self._arrived[len(done) :], self._durations[len(done) :]
        return served

    def _admit(self, until: float) -> None:
        come = self._coming < until
        self._arrived = np.concatenate([self._arrived, np.sort(self._coming[come])])
        self._durations = np.concatenate([self._durations, self._draw_durations(int(come.sum()))])
        self._coming = self._coming[~come]
