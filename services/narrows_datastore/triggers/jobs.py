"""What the serving process and the triggers' worker say to each other."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from narrows.algorithms.alarms import NEVER
from narrows.model.schema import StreamSchema
from narrows.model.triggers import Trigger

MAX_CONTROL_AGE_US = 300 * 10**6
"""A firing that is older when it is made is history, which the controller is spared."""


class Fired(NamedTuple):
    """A `Firing` as JSON, with what is needed to file it."""

    id: str
    stream: str
    time_us: int
    body: bytes
    series: str | None = None
    """As JSON, if it has a state."""
    is_firing: bool = True


class Loss(NamedTuple):
    """Rows that a trigger could not judge, or firings that it could not make."""

    place: str
    reason: str
    rows: int
    row: str = "{}"
    """The first of them, as JSON."""


class Load(NamedTuple):
    name: str
    spec: Trigger
    state: bytes | None


@dataclass(frozen=True)
class Check:
    """Gives the names of a firing's series and values, or None while those cannot be known."""

    spec: Trigger
    schema: StreamSchema | None


@dataclass(frozen=True)
class Judge:
    """The next rows of one stream. Gives a Verdict for each trigger."""

    site: str
    stream: str
    schema: StreamSchema | None
    rows: pa.Table | None
    now_us: int
    caught_up: bool
    """The clock may act, since no row is waiting."""
    triggers: Sequence[str]
    loads: Mapping[str, Load]
    save: Collection[str]
    """The triggers whose state is wanted, even if nothing fires."""
    max_series: int


@dataclass(frozen=True)
class Forget:
    triggers: Sequence[str]


@dataclass
class Verdict:
    fired: list[Fired] = field(default_factory=list)
    confirmed: list[Fired] = field(default_factory=list)
    """Fresh rows of series that are still firing."""
    losses: list[Loss] = field(default_factory=list)
    state: bytes | None = None
    """Always there with firings or losses, so that all can be stored together."""
    due_us: int = NEVER
    firing: int = 0
    late_rows: int = 0
    missing: tuple[str, ...] = ()
    fault: str | None = None
