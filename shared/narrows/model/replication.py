"""What decides which rows a site copies from below: an operator's word, and the manager's."""

import re
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from narrows.model.names import Columns, SiteName, StreamName, fold

REPLICATION_POLICY = "replication-policy"
PIN = "pin"
LESSONS = "replication-lessons"
STEERING = "replication-steering"

Strategy = Literal[
    "ship-only",
    "replicate-all",
    "ski-rental",
    "threshold",
    "randomized",
    "reactive-threshold",
    "last-threshold",
    "last-partition",
    "classifier",
    "hybrid",
    "learned",
]

DEFAULT_THRESHOLD = 0.5
"""Of the strategy `threshold`, where none is given."""

_Multiple = Annotated[float, Field(gt=0, le=1_000_000, allow_inf_nan=False)]


def _not_a_number(moment: object) -> object:
    # It would be taken for epoch seconds, and 2025 or 20250101 for a moment in 1970.
    if re.fullmatch(r"[-+]?[.0-9]+", str(moment).strip()):
        raise ValueError("give a date or a time, such as 2025-01-01 or 2025-01-01T06:00:00Z")
    return moment


_Moment = Annotated[
    datetime,
    BeforeValidator(_not_a_number),
    AfterValidator(lambda moment: moment if moment.tzinfo else moment.replace(tzinfo=UTC)),
]


class Scoped(BaseModel, frozen=True, extra="forbid"):
    """An absent `stream` or `site` matches every one."""

    stream: StreamName | None = None
    site: SiteName | None = None
    """A direct child, with all that comes through it."""

    def covers(self, child: str, stream: str) -> bool:
        pairs = (self.stream, stream), (self.site, child)
        return all(fold(named or name) == fold(name) for named, name in pairs)


class ReplicationPolicy(Scoped, frozen=True):
    """What this site copies from below."""

    strategy: Strategy
    threshold: _Multiple | None = None

    @model_validator(mode="after")
    def _threshold_has_its_strategy(self) -> Self:
        if self.threshold is not None and self.strategy != "threshold":
            raise ValueError("only the strategy `threshold` takes a threshold")
        return self


class Pin(Scoped, frozen=True):
    """Rows to copy as soon as they are sealed, and never to evict."""

    stream: StreamName
    columns: Columns | None = None
    """Time and tags come with them. All, if absent."""
    since: _Moment | None = None
    until: _Moment | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.since and self.until and self.until <= self.since:
            raise ValueError("until must be later than since")
        return self


class Lesson(BaseModel, frozen=True):
    """What one strategy has learned about one stream."""

    threshold: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The multiple of its copying cost that a partition may ship. None is no limit."""
    marked: tuple[str, ...] = ()
    """Partitions to copy at their next read, by their names in the trace."""
    fault: str | None = None
    """Why this is ski rental instead."""


class Lessons(BaseModel, frozen=True):
    """The manager's resource. Without a lesson, a strategy that learns is ski rental."""

    streams: dict[str, dict[Strategy, Lesson]] = {}
    """By folded name."""
    others: dict[Strategy, Lesson] = {}
    """For a stream that has none of its own."""

    def lesson(self, strategy: Strategy, stream: str) -> Lesson | None:
        return self.streams.get(fold(stream), {}).get(strategy) or self.others.get(strategy)


class Steer(BaseModel, frozen=True):
    """How the state of a link and of the disk moves the thresholds for one child."""

    factor: _Multiple = 1
    reasons: tuple[str, ...] = ()
    """Each is a clause, such as "the link is unmetered and idle"."""
    congested: bool = False
    """The link is near its rate limit or low on budget, so coarser sketches should cross it."""


class Steering(BaseModel, frozen=True):
    """The manager's resource."""

    children: dict[str, Steer] = {}
    """By folded name."""
