"""How the state of a link, its budget and the disk moves replication thresholds.

Each cause has one level at which it begins and another at which it ends, so a figure that hovers
moves nothing. A factor is between 1/4 and 4.

>>> idle = Link(unmetered=True, bytes_per_s=40)
>>> roomy = Storage(spare_bytes=50e9, disk_bytes=900e9)
>>> steer(idle, roomy, Steer())
Steer(factor=0.25, reasons=('the link is unmetered and idle',), congested=False)
>>> steer(idle, roomy._replace(quota_used=0.95), Steer()).factor
2.0
"""

from typing import NamedTuple

from narrows.model.replication import Steer

_IDLE = "the link is unmetered and idle"
_BUDGET_LOW = "the link's budget is running low"
_QUOTA_SHORT = "replicas have nearly filled their quota"
_DISK_SHORT = "the disk is nearly full"

_FACTORS = {_IDLE: 0.25, _BUDGET_LOW: 2, _QUOTA_SHORT: 2, _DISK_SHORT: 4}

_SUPPOSED_BYTES_PER_S = 125_000
"""What a link without a rate limit is taken to carry."""
_AMPLE_DISK_BYTES = 2**30


class Budget(NamedTuple):
    used: float
    """As a share of it."""
    runs_out: bool
    """Whether the forecast has it spent before it resets."""


class Link(NamedTuple):
    unmetered: bool = False
    bytes_per_s: float | None = None
    """Of late, in the busier direction. None while that is not known."""
    limit_bytes_per_s: float | None = None
    budgets: tuple[Budget, ...] = ()


class Storage(NamedTuple):
    spare_bytes: float
    """The free disk that copies may still take."""
    disk_bytes: float
    quota_used: float = 0
    """The share of their quota that replicas hold."""


def steer(link: Link, storage: Storage, before: Steer) -> Steer:
    """The strongest cause to hold back wins, and any wins over an idle link."""
    held = before.reasons
    causes = {
        _DISK_SHORT: _disk_is_short(storage, _DISK_SHORT in held),
        # Each further copy evicts one that saves something, so it has to promise more.
        _QUOTA_SHORT: storage.quota_used >= (0.8 if _QUOTA_SHORT in held else 0.9),
        _BUDGET_LOW: any(_is_low(budget, _BUDGET_LOW in held) for budget in link.budgets),
    }
    reasons = [reason for reason, holds in causes.items() if holds]
    if not reasons and _is_idle(link, _IDLE in held):
        reasons = [_IDLE]
    return Steer(
        factor=max((_FACTORS[each] for each in reasons), default=1),
        reasons=reasons,
        congested=causes[_BUDGET_LOW] or _is_crowded(link, before.congested),
    )


def _disk_is_short(storage: Storage, was: bool) -> bool:
    """By share alone, a large disk would be short with room for weeks of copies."""
    enough = min(_AMPLE_DISK_BYTES, 0.1 * storage.disk_bytes)
    return storage.spare_bytes < (1.5 * enough if was else enough)


def _is_low(budget: Budget, was: bool) -> bool:
    """A copy spends now what it may save only after the reset, so a low budget asks more of it.

    It is not stopped, since it is also the cure for a budget that repeated queries drain. An early
    forecast rests on too little, and a later one wavers, so once low it is until it is refilled.
    """
    return budget.used >= (0.3 if was or budget.runs_out else 0.7)


def _is_crowded(link: Link, was: bool) -> bool:
    if not (link.limit_bytes_per_s and link.bytes_per_s):
        return False
    return link.bytes_per_s >= (0.5 if was else 0.8) * link.limit_bytes_per_s


def _is_idle(link: Link, was: bool) -> bool:
    if not link.unmetered or link.bytes_per_s is None:
        return False
    capacity = link.limit_bytes_per_s or _SUPPOSED_BYTES_PER_S
    return link.bytes_per_s < (0.5 if was else 0.1) * capacity
