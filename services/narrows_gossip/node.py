"""This site as a peer: every state machine, and the way of each message. It does no I/O."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from random import Random

from narrows.algorithms.gossip import Dialling, Reading, Versioned
from narrows.model.gossip import MAX_PEERS, Figure
from narrows_gossip.counting import Counting
from narrows_gossip.wire import MAX_HOPS, MAX_LETTERS, Bundle, Letter

_DIALS = 3


class Node:
    """Sites and figures go by their folded names. Bundles are keyed by the peer to send them to."""

    def __init__(
        self, site: str, random: Random, may_dial: Callable[[str], bool], now_s: float
    ) -> None:
        self.site, self._random = site, random
        self.versioned = Versioned(
            site, random, first_version=int(now_s * 1000), sessions=MAX_PEERS
        )
        self.roster = self.versioned.roster
        self.countings: dict[str, Counting] = {}
        self._dialling = Dialling(_DIALS, random, may_dial)

    def give(self, values: Mapping[str, Reading], counted: Mapping[str, Figure]) -> None:
        """This site's values. Those of figures that are `counted` must be among their states."""
        countings = {}
        for name, spec in counted.items():
            one = self.countings.get(name)
            is_same = one and (one.states, one.strategy) == (spec.states, spec.strategy)
            if not (one and is_same and (name in values or one.value is None)):
                one = Counting(self.site, spec, self._random)
            if name in values:
                one.select(values[name].value)
            countings[name] = one
        self.countings = countings
        self.versioned.values = {name: one for name, one in values.items() if name not in counted}
        self.versioned.parts = {name: one.part for name, one in countings.items()}
        self.versioned.publish()

    def tick(self, linked: Set[str]) -> dict[str, Bundle]:
        news, letters = self.versioned.tick(linked), list[Letter]()
        others = (
            [one for one in self.roster.present() if one.site != self.site]
            if self.countings
            else []
        )
        for name, counting in self.countings.items():
            parts = {one.site: one.parts[name] for one in others if name in one.parts}
            letters += [Letter.of(name, self.site, *sent) for sent in counting.tick(parts)]
        bundles = self._routed(letters)
        for peer, one in news:
            bundles[peer].news = one
        return bundles

    def dials(self) -> Collection[str]:
        """The URLs to keep links to. Call it once an epoch."""
        entries = map(self.roster.get, self._dialling.tick(self.roster, self.versioned.heard))
        return {entry.url for entry in entries if entry and entry.url}

    def receive(self, bundle: Bundle) -> dict[str, Bundle]:
        bundles = self._routed(filter(None, map(self._following, bundle.letters)))
        if bundle.news and (answer := self.versioned.receive(bundle.sender, bundle.news)):
            bundles[bundle.sender].news = answer
        return bundles

    def _following(self, letter: Letter) -> Letter | None:
        """Its answer, or itself on its way."""
        if letter.to != self.site:
            return letter.model_copy(update={"hops": letter.hops + 1})
        counting, message = self.countings.get(letter.figure), letter.session or letter.shuffle
        answer = counting.receive(letter.sender, message) if counting and message else None
        return Letter.of(letter.figure, self.site, letter.sender, answer) if answer else None

    def _routed(self, letters: Iterable[Letter]) -> dict[str, Bundle]:
        bundles = defaultdict[str, Bundle](lambda: Bundle(sender=self.site))
        for letter in letters:
            peer = self.roster.ways().get(letter.to, self.site)
            has_way = peer != self.site and letter.hops <= MAX_HOPS
            if has_way and len(bundles[peer].letters) < MAX_LETTERS:
                bundles[peer].letters.append(letter)
        return bundles
