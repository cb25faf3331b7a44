"""The paper's four memberships, and its two mutual checks of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Annotated, Literal

from pydantic import Field

from narrows.algorithms.gossip.filters import Filter, Shape
from narrows.algorithms.gossip.pool import Class
from narrows.model.gossip import MAX_STATES, Value

Outcome = Literal["exploitation", "update", "duplicate", "inconsistency"]
State = Annotated[int, Field(ge=0, lt=MAX_STATES)]


@dataclass(slots=True)
class Offer:
    """A disseminator's selected state, with its half of both checks."""

    number: int
    """It rises from one of its offers to the next."""
    states: Annotated[tuple[Value, ...], Field(max_length=MAX_STATES)]
    selected: State
    held: Annotated[list[State], Field(max_length=MAX_STATES)]
    """Those that the aggregator seems to have. Empty if it seems never to have had one."""

    def __post_init__(self) -> None:
        if max([self.selected, *self.held]) >= len(self.states):
            raise ValueError("it names a state that it does not have")


@dataclass(slots=True)
class Verdict:
    number: int
    outcome: Outcome
    earlier: State | None = None
    """The state that an update has replaced."""


class Disseminator:
    """Which aggregators have had any of this site's states, and which have each."""

    def __init__(self, shape: Shape, states: Sequence[float]) -> None:
        self._states, self._any = tuple(states), Filter(shape, b"any")
        self._each = [Filter(shape, b"each") for _ in states]

    def classified(self, peers: Sequence[str], selected: int) -> dict[Class, list[str]]:
        met, current = self._any.has_each(peers), self._each[selected].has_each(peers)
        masks = ~met, met & ~current, met & current
        unexploited, outdated, exploited = (list(compress(peers, one.tolist())) for one in masks)
        return {"unexploited": unexploited, "outdated": outdated, "exploited": exploited}

    def offer(self, peer: str, number: int, selected: int) -> Offer:
        held = [n for n, one in enumerate(self._each) if peer in one] if peer in self._any else []
        return Offer(number, self._states, selected, held)

    def hear(self, peer: str, offer: Offer, verdict: Verdict) -> None:
        if verdict.outcome == "exploitation":
            self._any.add(peer)
        elif verdict.outcome == "update" and verdict.earlier in offer.held:
            self._each[verdict.earlier].remove(peer)
        else:
            return
        self._each[offer.selected].add(peer)


class Aggregator:
    """Which disseminators it has counted, and which of their states."""

    def __init__(self, shape: Shape) -> None:
        self.values = Counter[float]()
        """Without whose they are. A minimum or a maximum could not be taken back with less."""
        self.count = 0
        self._sites, self._states = Filter(shape, b"sites"), Filter(shape, b"states")

    def judge(self, peer: str, offer: Offer) -> Verdict:
        """A membership holds only if both ends have it, which exposes most false positives."""
        have_met = offer.held and peer in self._sites
        mutual = [n for n in offer.held if self._has(peer, offer, n)] if have_met else []
        if len(mutual) > 1:
            return Verdict(offer.number, "inconsistency")
        if mutual == [offer.selected]:
            return Verdict(offer.number, "duplicate")
        self._states.add(f"{offer.selected} {peer}")
        self.values[offer.states[offer.selected]] += 1
        if not mutual:
            self._sites.add(peer)
            self.count += 1
            return Verdict(offer.number, "exploitation")
        self._states.remove(f"{mutual[0]} {peer}")
        if (left := self.values.pop(value := offer.states[mutual[0]]) - 1) > 0:
            self.values[value] = left
        return Verdict(offer.number, "update", mutual[0])

    def _has(self, peer: str, offer: Offer, state: int) -> bool:
        return f"{state} {peer}" in self._states and offer.states[state] in self.values
