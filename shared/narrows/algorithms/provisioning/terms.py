"""What a provisioning policy is told, and what it orders."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Size:
    """What an instance takes or a host has, in any units that both share."""

    cpu: float = 1.0
    memory: float = 0.0


@dataclass(frozen=True)
class Box:
    """A box's bounds, and its readings since the last decision."""

    name: str
    queued: float
    """What waits for all its instances together."""
    queue_limit: float
    """The positive length at which it wants more."""
    cpu: float
    """How busy its ready instances were on average, from 0 to 1.

    For work that waits rather than computes, give the share of time at work.
    """
    least: int = 1
    most: int = 1
    size: Size = Size()
    response_s: float | None = None
    response_limit_s: float | None = None
    movable: bool = True
    """False if two instances must never overlap, as they do in a migration."""


@dataclass(frozen=True)
class Instance:
    """One that takes room on a host. The caller chooses its `id`."""

    id: str
    box: str
    host: str
    state: Literal["starting", "ready", "leaving"] = "ready"
    """It is `leaving` from a `Stop` or a `Migrate` until it is gone."""
    has_failed: bool = False
    """Whether it is `starting` again, after an attempt that came to nothing."""


@dataclass(frozen=True)
class Host:
    name: str
    capacity: Size
    leased_at: float | None = None
    """When its lease began, on the policy's clock. None while it may be leased."""


@dataclass(frozen=True)
class Lease:
    host: str


@dataclass(frozen=True)
class Release:
    """End a lease. Whatever the host still has was stopped earlier in the same decision."""

    host: str


@dataclass(frozen=True)
class Start:
    box: str
    host: str


@dataclass(frozen=True)
class Stop:
    """End an instance. Later actions of the same decision may use its room."""

    instance: str


@dataclass(frozen=True)
class Migrate:
    """Start another instance of the same box on `host`, and stop this one when that is ready."""

    instance: str
    host: str


Action = Lease | Release | Start | Stop | Migrate


@dataclass(frozen=True)
class Decision:
    actions: tuple[Action, ...] = ()
    starved: frozenset[str] = frozenset()
    """The boxes that want more, have none starting, and can have none. Only they should shed."""
