"""The aggregates as users see them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import NamedTuple

from pydantic import BaseModel, Field

from narrows.algorithms.gossip import Aggregate, Reading
from narrows.model.gossip import MAX_GOSSIPING_SITES
from narrows_gossip.node import Node

MAX_FLEET_NAMES = 256


class Shown(BaseModel):
    name: str
    count: int = Field(0, description="The sites that have a value.")
    sum: float = 0
    avg: float | None = None
    min: float | None = None
    max: float | None = None
    stddev: float | None = Field(None, description="Of the population.")
    sites: int = Field(description="Those that are heard, with or without a value, and this one.")
    age_s: float | None = Field(None, description="Of the oldest value.")
    value: float | None = Field(None, description="This site's own.")


class _Worked(NamedTuple):
    clock: int = -1
    aggregates: Mapping[str, tuple[Aggregate, float]] = {}
    """With the time of the oldest value."""
    fault: str | None = None


class Figures:
    def __init__(self, node: Node, epoch_s: float) -> None:
        self._node, self._epoch_s, self._worked = node, epoch_s, _Worked()

    @property
    def sites(self) -> list[str]:
        """Those that are heard, with this one."""
        return sorted(self._node.roster.ways())

    @property
    def fault(self) -> str | None:
        if self._node.versioned.has_rival:
            return "Another site that gossips has this one's name. Rename one."
        if self._node.roster.is_full:
            return (
                f"Over {MAX_GOSSIPING_SITES} sites gossip, so some are left out. Split the fleet."
            )
        return self._current().fault

    def shown(self, now_s: float) -> dict[str, Shown]:
        node, found = self._node, dict[str, tuple[Aggregate, float, float | None]]()
        for name, (aggregate, at) in self._current().aggregates.items():
            own = node.versioned.values.get(name)
            found[name] = aggregate, max(0, now_s - at), own.value if own else None
        for name, counting in node.countings.items():
            aggregate, epochs = counting.node.aggregate
            found[name] = aggregate, epochs * self._epoch_s, counting.value
        sites = len(node.roster.ways())
        return {
            name: Shown(name=name, sites=sites, age_s=round(age_s, 1), value=own, **asdict(one))
            for name, (one, age_s, own) in sorted(found.items())
            if one.count
        }

    def _current(self) -> _Worked:
        roster, own = self._node.roster, self._node.versioned.values
        if self._worked.clock != roster.clock:
            readings, counted = defaultdict[str, list[Reading]](list), set[str]()
            for entry in roster.present():
                counted.update(entry.parts)
                for name, reading in entry.values.items():
                    readings[name].append(reading)
            names = sorted(readings, key=lambda name: (name not in own, name))[:MAX_FLEET_NAMES]
            aggregates = {name: _of(readings[name]) for name in names}
            self._worked = _Worked(roster.clock, aggregates, _fault(set(readings), counted))
        return self._worked


def _of(readings: list[Reading]) -> tuple[Aggregate, float]:
    values, times = zip(*readings, strict=True)
    return Aggregate.of(values), min(times)


def _fault(plain: set[str], counted: set[str]) -> str | None:
    if len(plain) > MAX_FLEET_NAMES:
        return f"The fleet has over {MAX_FLEET_NAMES} names, so some are left out. Delete some."
    if mixed := plain & counted:
        return (
            f"The figure {min(mixed)!r} has states at only some sites, so each kind counts only "
            "its own. Give it states at all, or at none."
        )
    return None
