"""The placement problem, and what a placement costs.

Rows only go up the tree, so each instance has its home at or above those of its inputs. A home may
lend an instance to one of its children, which sends the results back.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from narrows.algorithms.placement.instances import Instance, takers_of


class Spot(NamedTuple):
    home: str
    site: str
    """The home itself, or the child that it is lent to."""


@dataclass(frozen=True)
class Problem:
    parents: Mapping[str, str]
    """Of each site but the top one."""
    instances: Mapping[str, Instance]
    spots: Mapping[str, Sequence[Spot]]
    """Where each may run, from the lowest home to the highest."""
    sizes: Mapping[str, float]
    """The bytes a second that each gives."""
    loans: Mapping[str, float] = field(default_factory=dict)
    """What lending each would put on a link."""
    barred: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The sites that the rows of each may not leave."""

    @cached_property
    def takers(self) -> dict[str, list[str]]:
        return takers_of(self.instances)

    def path(self, site: str) -> list[str]:
        return path_up(self.parents, site)

    def crossed(self, name: str, placed: Mapping[str, Spot]) -> list[str]:
        """The sites whose uplinks its rows cross. They do so once, however many take them."""
        path = self.path(placed[name].home)
        return path[: max((path.index(placed[one].home) for one in self.takers[name]), default=0)]

    def cost_of(self, name: str, placed: Mapping[str, Spot]) -> float:
        is_lent = placed[name].home != placed[name].site
        return self.sizes[name] * len(self.crossed(name, placed)) + is_lent * self.loans.get(
            name, 0
        )

    def cost(self, placed: Mapping[str, Spot]) -> float:
        return sum(self.cost_of(name, placed) for name in self.instances)

    def allows(self, placed: Mapping[str, Spot]) -> bool:
        return not any(self._faults(placed))

    def _faults(self, placed: Mapping[str, Spot]) -> Iterator[bool]:
        for name in self.instances:
            yield placed.get(name) not in self.spots[name]
        for name, takers in self.takers.items():
            yield any(placed[one].home not in self.path(placed[name].home) for one in takers)
            yield not self.barred.get(name, frozenset()).isdisjoint(self.crossed(name, placed))


def path_up(parents: Mapping[str, str], site: str) -> list[str]:
    """From the site itself to the top."""
    path = [site]
    while path[-1] in parents:
        path.append(parents[path[-1]])
    return path
