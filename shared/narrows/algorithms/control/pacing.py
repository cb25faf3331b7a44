"""The safe rate: which value may go to an actuator next, and when."""

from dataclasses import dataclass
from typing import cast

from narrows.algorithms.control.events import Clock
from narrows.model.control import Limits, Value, is_number, same

FIRST_PAUSE_S, LAST_PAUSE_S = 0.1, 5


@dataclass
class Position:
    value: Value | None = None
    """The last that the actuator confirmed."""
    tried: Value | None = None
    """The last that was sent since, which it may or may not have taken."""
    span: tuple[float, float] | None = None
    """Where those attempts may have left it."""
    messages: int = 0
    in_flight: bool = False
    ended_at: float | None = None


class Pacing:
    """Intervals count from the end of an attempt, so no delay can bunch messages together."""

    def __init__(self, position: Position, limits: Limits, clock: Clock) -> None:
        self.limits = limits
        self._position = position
        self._clock = clock
        self._pause_s = 0.0
        # The time of day, which may be set at any moment, serves only to bridge a restart.
        self._ended = -float("inf")
        if position.in_flight:
            self._end()
        elif position.ended_at is not None:
            self._ended = clock.monotonic() - max(0, clock.time() - position.ended_at)

    def is_at(self, value: Value) -> bool:
        return self._position.tried is None and same(self._position.value, value)

    def is_retry(self, value: Value) -> bool:
        return same(self._position.tried, value)

    def toward(self, target: Value) -> Value:
        """Within one step of wherever the actuator may be, and always within its range."""
        if not self.limits.max_change_per_s or not (span := self._span()):
            return target
        step = self.limits.max_change_per_s * self.limits.interval_s
        value = min(max(cast(float, target), span[1] - step), span[0] + step)
        safe = self.limits.nearest(value if value == target else float(f"{value:.15g}"))
        return target if safe is None else safe

    def wait_s(self, value: Value | None = None) -> float:
        """Until `value`, or any new one, may go. A retry is no new command."""
        if self._position.in_flight:
            return self.limits.interval_s
        is_retry = value is not None and self.is_retry(value)
        gap_s = self._pause_s if is_retry else self.limits.interval_s
        return max(0, self._ended + gap_s - self._clock.monotonic())

    def begin(self, value: Value) -> None:
        position = self._position
        if not self.is_retry(value):
            position.messages += 1
            self._pause_s = 0
        if is_number(value) and (span := self._span()):
            position.span = min(span[0], cast(float, value)), max(span[1], cast(float, value))
        position.tried, position.in_flight = value, True

    def delivered(self) -> None:
        position = self._position
        position.value, position.tried, position.span = position.tried, None, None
        self._end()

    def failed(self) -> None:
        self._pause_s = min(max(2 * self._pause_s, FIRST_PAUSE_S), LAST_PAUSE_S)
        self._end()

    def _end(self) -> None:
        self._position.in_flight, self._position.ended_at = False, self._clock.time()
        self._ended = self._clock.monotonic()

    def _span(self) -> tuple[float, float] | None:
        known = (each for each in (self._position.value, self.limits.default) if is_number(each))
        start = cast(float | None, next(known, None))
        return self._position.span or (None if start is None else (start, start))
