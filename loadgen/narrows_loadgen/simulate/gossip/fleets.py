"""The nodes of each kind, as the simulator drives them. Each begins knowing its next on a ring."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import Any

from narrows.algorithms.gossip import (
    Aggregate,
    Dialling,
    Dias,
    News,
    Pace,
    Reading,
    Session,
    Shape,
    Shuffle,
    Versioned,
)
from narrows.algorithms.gossip.memberships import Outcome
from narrows.algorithms.gossip.versioned import PATIENCE_EPOCHS

Letter = tuple[str, str, Any]
"""From, to, and the message."""

_NAME = "value"
_RING_VIEW, _RING_LINKS, _DIALS = 5, 2, 3


class Fleet(ABC):
    def __init__(self, sites: Sequence[str], random: Random) -> None:
        self.nodes: dict[str, Any] = {}
        """Those that run."""
        self._sites, self._random = sites, random

    @abstractmethod
    def start(self, site: str, states: Sequence[float]) -> None:
        """With no memory."""

    @abstractmethod
    def select(self, site: str, state: int, value: float) -> None: ...

    @abstractmethod
    def tick(self) -> list[Letter]: ...

    @abstractmethod
    def aggregate(self, site: str) -> Aggregate: ...

    @abstractmethod
    def is_upkeep(self, message: Any) -> bool:
        """Whether it only samples peers, or asks for a sign of life."""

    def stop(self, site: str) -> None:
        del self.nodes[site]

    def outcomes(self) -> Counter[Outcome]:
        return Counter()

    def _next(self, site: str, count: int) -> list[str]:
        sites, place = self._sites, self._sites.index(site)
        return [sites[(place + n) % len(sites)] for n in range(1, min(count + 1, len(sites)))]


class BloomFleet(Fleet):
    """Any node can reach any other. They learn of a loss as late as a live site's roster would."""

    nodes: dict[str, Dias]

    def __init__(self, sites: Sequence[str], random: Random, shape: Shape, pace: Pace) -> None:
        super().__init__(sites, random)
        self._shape, self._pace = shape, pace
        self._epoch, self._noticed_at = 0, set[int]()

    def stop(self, site: str) -> None:
        super().stop(site)
        self._noticed_at.add(self._epoch + PATIENCE_EPOCHS + 1)

    def start(self, site: str, states: Sequence[float]) -> None:
        node = self.nodes[site] = Dias(site, states, self._shape, self._pace, self._random)
        node.view.meet(self._next(site, _RING_VIEW))

    def select(self, site: str, state: int, value: float) -> None:
        self.nodes[site].select(state)

    def tick(self) -> list[Letter]:
        self._epoch += 1
        for site, node in self.nodes.items():
            if self._epoch in self._noticed_at:
                node.renew()
                node.view.sites = [one for one in node.view.sites if one in self.nodes]
            if not node.view.sites:
                node.view.meet(self._next(site, _RING_VIEW))
        return [(site, *sent) for site, node in self.nodes.items() for sent in node.tick()]

    def aggregate(self, site: str) -> Aggregate:
        return self.nodes[site].aggregate[0]

    def is_upkeep(self, message: Session | Shuffle) -> bool:
        return isinstance(message, Shuffle)

    def outcomes(self) -> Counter[Outcome]:
        return sum((node.outcomes for node in self.nodes.values()), Counter())


class VersionedFleet(Fleet):
    """A node reaches only those that it is linked to, and is not told when one of them dies."""

    nodes: dict[str, Versioned]

    def __init__(self, sites: Sequence[str], random: Random, pace: Pace) -> None:
        super().__init__(sites, random)
        self._pace, self._dialling = pace, dict[str, Dialling]()
        self._seeds = {site: self._next(site, _RING_LINKS) for site in sites}

    def start(self, site: str, states: Sequence[float]) -> None:
        pace, random = self._pace, self._random
        self.nodes[site] = Versioned(site, random, strategy=pace.strategy, sessions=pace.sessions)
        self.nodes[site].url, self._dialling[site] = site, Dialling(_DIALS, random, bool)

    def select(self, site: str, state: int, value: float) -> None:
        self.nodes[site].values = {_NAME: Reading(value, 0)}

    def tick(self) -> list[Letter]:
        links = {
            site: {p for p in n.heard if p not in self.nodes} for site, n in self.nodes.items()
        }
        for site, node in self.nodes.items():
            for peer in (*self._seeds[site], *self._dialling[site].tick(node.roster, node.heard)):
                if peer in links:
                    links[site].add(peer)
                    links[peer].add(site)
        return [(site, *sent) for site, one in self.nodes.items() for sent in one.tick(links[site])]

    def aggregate(self, site: str) -> Aggregate:
        present = self.nodes[site].roster.present()
        return Aggregate.of([one.values[_NAME].value for one in present if one.values])

    def is_upkeep(self, message: News) -> bool:
        return message.since == message.upto
