"""The top level, with Bloom filters: sessions that count each site's selected state once.

The paper has no lost messages and no departures. Here an offer is sent until it is answered, and
is answered alike each time. Filters cannot forget a site, so a new phase starts them afresh.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Annotated, NamedTuple

from pydantic import Field

from narrows.algorithms.gossip.aggregate import Aggregate
from narrows.algorithms.gossip.filters import Shape
from narrows.algorithms.gossip.memberships import Aggregator, Disseminator, Offer, Outcome, Verdict
from narrows.algorithms.gossip.pool import Pool
from narrows.algorithms.gossip.sampling import Shuffle, View
from narrows.model.gossip import Strategy

_PATIENCE_EPOCHS = 24
_SETTLED_AFTER_EPOCHS = 10


class Pace(NamedTuple):
    """The defaults are the paper's, but for `samples`."""

    strategy: Strategy = "exploitation"
    view: int = 50
    shuffles: int = 4
    samples: int | None = None
    """How many peers are classified in an epoch. None is all that pass through the view."""
    pool: int = 15
    sessions: int = 10
    phase_epochs: int | None = None


@dataclass(slots=True)
class Session:
    """An offer, then its verdict with an offer in return, then the verdict on that."""

    phase: Annotated[int, Field(ge=0, lt=2**53)]
    offer: Offer | None = None
    verdict: Verdict | None = None


class Dias:
    def __init__(
        self, site: str, states: Sequence[float], shape: Shape, pace: Pace, random: Random
    ) -> None:
        self.view = View(site, pace.view, random)
        self.outcomes = Counter[Outcome]()
        self.expected: int | None = None
        """How many sites have a state, if that is known."""
        self._states, self._shape, self._pace = states, shape, pace
        self._selected: int | None = None
        self._epoch = self._offers = 0
        self._earlier: tuple[Aggregate, int] | None = None
        self._awaited: dict[str, tuple[Offer, int]]
        """By peer, with the epoch in which it was first sent."""
        self._verdicts: tuple[dict[str, Verdict], dict[str, Verdict]]
        """By peer, the last, for as long as it may be asked for again. The newer ones first."""
        self._open(0)

    @property
    def aggregate(self) -> tuple[Aggregate, int]:
        """With how many epochs ago its phase began. A new phase shows once it has caught up."""
        own = [] if self._selected is None else [self._states[self._selected]]
        if self._earlier and not self._has_settled(self._earlier[0]):
            return self._earlier[0], self._epoch - self._earlier[1]
        return Aggregate.of([*own, *self._aggregator.values.elements()]), self._epoch - self._began

    def select(self, state: int) -> None:
        self._selected = state
        self._classify(self._pool.empty())

    def renew(self) -> None:
        """Begin a phase, as when a site has left or lost its filters."""
        self._begin(self._phase + 1)

    def tick(self) -> list[tuple[str, Session | Shuffle]]:
        self._epoch += 1
        pace = self._pace
        if self._is_in_doubt() or self._epoch - self._began >= (pace.phase_epochs or math.inf):
            self.renew()
        if self._earlier and self._has_settled(self._earlier[0]):
            self._earlier = None
        if not self._epoch % (_PATIENCE_EPOCHS + 1):
            self._verdicts = {}, self._verdicts[0]
        peers = [peer for peer, (_, sent) in self._awaited.items() if sent < self._epoch - 1]
        peers += [peer for peer in self._chosen() if peer not in self._awaited]
        sessions = [(peer, Session(self._phase, self._offer(peer))) for peer in peers]
        return [*sessions, *(one for _ in range(pace.shuffles) for one in self.view.shuffle())]

    def receive(self, peer: str, message: Session | Shuffle) -> Session | Shuffle | None:
        """Returns any answer."""
        if isinstance(message, Shuffle):
            return self.view.receive(message)
        if message.phase < self._phase:
            return Session(self._phase) if message.offer else None
        if message.phase > self._phase:
            self._begin(message.phase)
        awaited, verdict = self._awaited.get(peer), message.verdict
        if verdict and awaited and awaited[0].number == verdict.number:
            self._disseminator.hear(peer, self._awaited.pop(peer)[0], verdict)
            self._pool.discard(peer)
        if not (message.offer and (ours := self._judge(peer, message.offer))):
            return None
        return Session(self._phase, None if verdict else self._offer(peer), ours)

    def _begin(self, phase: int) -> None:
        shown, epochs = self.aggregate
        self._earlier = shown, self._epoch - epochs
        self._open(phase)

    def _open(self, phase: int) -> None:
        self._phase, self._began, self._gained = phase, self._epoch, self._epoch
        self._disseminator = Disseminator(self._shape, self._states)
        self._aggregator, self._pool = Aggregator(self._shape), Pool(self._pace.pool)
        self._awaited, self._verdicts = {}, ({}, {})

    @property
    def _count(self) -> int:
        return self._aggregator.count + (self._selected is not None)

    def _is_in_doubt(self) -> bool:
        """A peer that never answered may have counted the offer, and would count the next too."""
        oldest = next((sent for _, sent in self._awaited.values()), self._epoch)
        is_too_many = self.expected is not None and self._count > self.expected
        return is_too_many or self._epoch - oldest >= _PATIENCE_EPOCHS

    def _has_settled(self, earlier: Aggregate) -> bool:
        is_quiet = self._epoch - self._gained > _SETTLED_AFTER_EPOCHS
        return is_quiet or self._count >= (
            earlier.count if self.expected is None else self.expected
        )

    def _chosen(self) -> list[str]:
        pace = self._pace
        samples = self.view.samples(pace.sessions if pace.strategy == "random" else pace.samples)
        if self._selected is None:  # With no offers to announce a phase, it sends that alone.
            return samples[: pace.sessions] if self._earlier else []
        if pace.strategy == "random":
            return samples
        self._classify(samples)
        return self._pool.take(pace.strategy, pace.sessions)

    def _classify(self, peers: Sequence[str]) -> None:
        if self._selected is not None:
            for kind, some in self._disseminator.classified(peers, self._selected).items():
                self._pool.add(kind, some)

    def _offer(self, peer: str) -> Offer | None:
        """Until the last is answered, nobody knows what the peer holds, so that goes again."""
        if self._selected is None:
            return None
        if peer not in self._awaited:
            self._offers += 1
            offer = self._disseminator.offer(peer, self._offers, self._selected)
            self._awaited[peer] = offer, self._epoch
        return self._awaited[peer][0]

    def _judge(self, peer: str, offer: Offer) -> Verdict | None:
        last = self._verdicts[0].get(peer) or self._verdicts[1].get(peer)
        if last and offer.number <= last.number:
            return last if offer.number == last.number else None
        verdict = self._verdicts[0][peer] = self._aggregator.judge(peer, offer)
        self.outcomes[verdict.outcome] += 1
        if verdict.outcome == "exploitation":
            self._gained = self._epoch
        return verdict
