"""What an arbiter is told, and what it asks for. Times are seconds since the epoch."""

from dataclasses import dataclass
from typing import Protocol

from narrows.model.control import Limits, Value

OVERRIDE = 0
"""The priority of a manual override. A lower number wins."""


class Clock(Protocol):
    def time(self) -> float: ...

    def monotonic(self) -> float: ...


@dataclass(frozen=True)
class Offered:
    """A firing, a command or an override wants the actuator at `value`."""

    holder: str
    priority: int
    value: object
    time: float
    for_s: float | None = None
    rule: str | None = None
    """For a firing, what identifies the rule for as long as its claims may stay."""
    firing: str | None = None
    reason: str | None = None
    clamp: bool = False
    until_delivered: bool = False
    dry_run: bool = False
    again: bool = False
    """Its firing has been sent before. It counts if that was missed, or its claim has lapsed."""


@dataclass(frozen=True)
class Resolved:
    holder: str
    firing: str
    time: float
    conclusive: bool = True
    """No other will follow, so it counts even if its time is before that of the firing.

    A delayed row ends a trigger's silence in this way.
    """


@dataclass(frozen=True)
class Released:
    """Ends the claims of `holder` at `priority`. None stands for any."""

    by: str
    holder: str | None
    priority: int | None


@dataclass(frozen=True)
class RulesChanged:
    running: frozenset[str]


@dataclass(frozen=True)
class LimitsChanged:
    limits: Limits


@dataclass(frozen=True)
class Delivered:
    pass


@dataclass(frozen=True)
class Failed:
    why: str
    for_good: bool = False


@dataclass(frozen=True)
class Tick:
    """Follows each group of other events, and each wait. Only it can lead to a Send."""


Event = Offered | Resolved | Released | RulesChanged | LimitsChanged | Delivered | Failed | Tick


@dataclass(frozen=True)
class Send:
    """Store the state, make one attempt, and report Delivered or Failed."""

    id: str
    """The same for each attempt."""
    value: Value
    within_s: float | None
    """After this, it is stale."""
