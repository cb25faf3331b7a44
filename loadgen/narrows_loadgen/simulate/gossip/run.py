"""One run: states change, nodes leave, and messages are delivered, lost or repeated."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean
from typing import Literal, NamedTuple

from narrows.algorithms.gossip import Aggregate
from narrows_loadgen.simulate.gossip.fleets import Fleet, Letter

# The paper's: the distributions of a node's five states, and its asynchronous changes.
_BETAS = (25, 5), (5, 25), (10, 5), (5, 10), (5, 5)
_CHANGES_EVERY, _CHANGE_CHANCE = 10, 0.4 * 0.7
WARM_UP_EPOCHS = 15
_DOWN_EPOCHS, _OBSERVERS = 5, 40


@dataclass(frozen=True)
class Scenario:
    nodes: int = 1500
    epochs: int = 400
    changes: Literal["synchronous", "asynchronous"] = "synchronous"
    period: int = 200
    """Of synchronous changes."""
    loss: float = 0
    """The chance that a message is lost, and also that it comes again an epoch late."""
    churn: float = 0
    """The share of the nodes that stop at `churn_at`. Every second one starts again."""
    churn_at: int = 100


class Epoch(NamedTuple):
    accuracy: dict[str, float]
    """By aggregate, the observers' mean of 1 less the error over the largest that there can be."""
    is_exact: bool
    """Whether every aggregate is, at every node."""
    messages: int
    upkeep: int
    event: str | None
    """What began with it."""


class Simulation:
    def __init__(
        self, scenario: Scenario, fleet: Callable[[Sequence[str], Random], Fleet], seed: int
    ) -> None:
        self._scenario, self._random = scenario, Random(seed)
        sites = [f"site-{number}" for number in range(scenario.nodes)]
        self._states = {s: [self._random.betavariate(*one) for one in _BETAS] for s in sites}
        self._selected = dict.fromkeys(sites, -1)
        self._leaving = self._random.sample(sites, round(scenario.churn * len(sites)))
        staying = sorted(set(sites) - set(self._leaving))
        self._observers = self._random.sample(staying, min(_OBSERVERS, len(staying)))
        self._late: list[Letter] = []
        self.fleet = fleet(sites, Random(self._random.random()))

    def run(self) -> Iterator[Epoch]:
        """The first values come with the first epoch, after some in which nodes find peers."""
        for site, states in self._states.items():
            self.fleet.start(site, states)
        for _ in range(WARM_UP_EPOCHS):
            self._exchange()
        for number in range(self._scenario.epochs):
            event = ", ".join(filter(None, [self._change(number), self._churn(number)]))
            messages, upkeep = self._exchange()
            yield Epoch(*self._judged(), messages, upkeep, event or None)

    def _change(self, number: int) -> str | None:
        scenario, sites = self._scenario, list(self._states)
        if scenario.changes == "synchronous" or not number:
            if number % scenario.period:
                return None
        elif number % _CHANGES_EVERY:
            return None
        else:
            sites = [site for site in sites if self._random.random() < _CHANGE_CHANCE]
        for site in sites:
            self._selected[site] = (self._selected[site] + 1) % len(_BETAS)
            self._select(site)
        if not number:
            return "first values"
        return "all change" if scenario.changes == "synchronous" else None

    def _churn(self, number: int) -> str | None:
        if number == self._scenario.churn_at + _DOWN_EPOCHS:
            for site in self._leaving[::2]:
                self.fleet.start(site, self._states[site])
                self._select(site)
        if number != self._scenario.churn_at or not self._leaving:
            return None
        for site in self._leaving:
            self.fleet.stop(site)
        return "churn"

    def _select(self, site: str) -> None:
        if site in self.fleet.nodes:
            self.fleet.select(site, self._selected[site], self._states[site][self._selected[site]])

    def _exchange(self) -> tuple[int, int]:
        """All send before any receives, so that nothing goes more than a hop in an epoch."""
        fleet, loss, draw = self.fleet, self._scenario.loss, self._random.random
        letters, late, self._late = fleet.tick(), self._late, []
        counts = [0, 0]
        self._random.shuffle(letters := letters + late)
        for sender, to, message in letters:
            while message:
                counts[fleet.is_upkeep(message)] += 1
                if (loss and draw() < loss) or to not in fleet.nodes:
                    break
                if loss and draw() < loss:
                    self._late.append((sender, to, message))
                sender, to, message = to, sender, fleet.nodes[to].receive(sender, message)
        return counts[0], counts[1]

    def _judged(self) -> tuple[dict[str, float], bool]:
        fleet = self.fleet
        truth = Aggregate.of([self._states[site][self._selected[site]] for site in fleet.nodes])
        seen = [fleet.aggregate(site) for site in self._observers]
        accuracy = {
            name: fmean(
                1 - abs((getattr(one, name) or 0) - getattr(truth, name)) / most for one in seen
            )
            for name, most in (("avg", 1), ("sum", self._scenario.nodes), ("max", 1))
        }
        is_exact = all(one == truth for one in seen)
        return accuracy, is_exact and all(fleet.aggregate(site) == truth for site in fleet.nodes)
