"""When to send a run's next epoch, and what its tasks are to keep of it."""

from collections.abc import Mapping, Sequence

from narrows.algorithms.shedding.guard import urgency_to_catch_up
from narrows.model.shedding import Drops
from narrows_analytics.messages import Pace, TaskFigures

_SLOTS, _MOST_SLOTS, _SMALL_BYTES = 4, 20, 16 * 2**20


class Tempo:
    """Times are monotonic.

    Epochs are spread evenly over the time that one takes. Otherwise small ones would fill every
    slot behind a large one, and the next would be larger still.
    """

    def __init__(self, depth: int, delay_s: float, now: float) -> None:
        """`delay_s` is what the pipeline can bear, and infinite unless it sheds."""
        self._delay_s = delay_s
        self.arrived_at = self._complete_at = self._read_at = now
        """Of the oldest row that the last page may have."""
        self._slots = max(_SLOTS, min(2 * depth - 2, _MOST_SLOTS))
        self._span_s = self.transit_s = self._queued_s = 0.0
        self._worked_s, self._worked_bytes = 0.0, 1.0

    def has_room(self, sizes: Sequence[int]) -> bool:
        """For one more, beside epochs of so many bytes."""
        return len(sizes) < (self._slots if sum(sizes) < _SMALL_BYTES else _SLOTS)

    def next_at(self, sizes: Sequence[int]) -> float:
        """When to read again, if any of the epochs of so many bytes is still under way then."""
        expected_s = max(sizes, default=0) * self._worked_s / self._worked_bytes
        return self._read_at + min(max(self.transit_s, expected_s), self._delay_s) / self._slots

    def note_page(self, waited_until: float | None, now: float, *, more: bool) -> None:
        """Its rows came after all were last read, or as the store's wait for any ended."""
        self.arrived_at = waited_until or self._complete_at
        self._span_s = 0 if more else now - self._complete_at
        self._read_at, self._complete_at = now, self.arrived_at if more else now

    def note_commit(self, size: int, transit_s: float, figures: Sequence[TaskFigures]) -> None:
        slowest = {one.task: one.busy_s for one in sorted(figures, key=lambda one: one.busy_s)}
        self.transit_s, self._queued_s = transit_s, transit_s - sum(slowest.values())
        if size:
            self._worked_s = self._worked_s / 2 + sum(slowest.values())
            self._worked_bytes = self._worked_bytes / 2 + size

    def pace(self, drops: Drops | None) -> Pace:
        delay_s = self._delay_s
        keep: Mapping[str, float] = {}
        if drops:
            haste = urgency_to_catch_up(delay_s, self._queued_s)
            keep = {
                task: drops.keep.get(task, 1) ** (1 - haste)
                * drops.catching_up.get(task, 1) ** haste
                for task in drops.keep.keys() | drops.catching_up.keys()
            }
        return Pace(
            delay_s,
            self.arrived_at,
            min(self._span_s, delay_s / self._slots),
            keep,
            drops.keep if drops else {},
        )
