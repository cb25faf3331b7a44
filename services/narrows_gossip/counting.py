"""One figure that is counted with Bloom filters, among the sites that the roster has for it."""

from collections.abc import Mapping
from random import Random

from narrows.algorithms.gossip import Dias, Pace, Part, Session, Shape, Shuffle
from narrows.model.gossip import Figure

_VIEW, _PHASE_EPOCHS = 16, 600


class Counting:
    """Filters cannot take a value back, so for that, as for other states, make another."""

    def __init__(self, site: str, spec: Figure, random: Random) -> None:
        self.states, self.strategy = spec.states or (), spec.strategy
        self.value: float | None = None
        pace = Pace(spec.strategy, view=_VIEW, shuffles=1, phase_epochs=_PHASE_EPOCHS)
        self.node = Dias(site, self.states, Shape(), pace, random)
        self._random, self._tenure = random, random.getrandbits(48)
        self._others: Mapping[str, Part] = {}

    @property
    def part(self) -> Part:
        return Part(self._tenure, self.value is not None)

    def select(self, value: float) -> None:
        if value != self.value:
            self.value = value
            self.node.select(self.states.index(value))

    def tick(self, others: Mapping[str, Part]) -> list[tuple[str, Session | Shuffle]]:
        node, staying = self.node, {(site, part.tenure) for site, part in others.items()}
        if any((site, part.tenure) not in staying for site, part in self._others.items()):
            node.renew()
        self._others = others
        node.expected = sum(part.has_value for part in (self.part, *others.values()))
        node.view.sites = [site for site in node.view.sites if site in others]
        if len(node.view.sites) < (room := min(_VIEW, len(others))):
            node.view.meet(self._random.sample(sorted(others), room))
        return [(to, message) for to, message in node.tick() if to in others]

    def receive(self, site: str, message: Session | Shuffle) -> Session | Shuffle | None:
        """One that is not known yet might leave unnoticed, and will try again."""
        part, is_offer = self._others.get(site), isinstance(message, Session) and message.offer
        return (
            self.node.receive(site, message) if part and (part.has_value or not is_offer) else None
        )
