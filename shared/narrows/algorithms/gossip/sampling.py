"""The bottom level: how a site comes by peers, at random."""

from collections.abc import Callable, Collection, Iterable, Set
from dataclasses import dataclass
from random import Random
from typing import Annotated

from pydantic import Field

from narrows.algorithms.gossip.roster import Name, Roster

MAX_VIEW = 256
_DIAL_EPOCHS, _GROWTH = 15, 4


@dataclass(slots=True)
class Shuffle:
    sites: Annotated[list[Name], Field(max_length=MAX_VIEW)]
    is_answer: bool = False


class View:
    """Jelasity's peer sampling, in which two sites swap halves of their views.

    The partner leaves the view as it is asked, and a site gives out its own name each time. So the
    name of one that is gone dies out.
    """

    def __init__(self, site: str, size: int, random: Random) -> None:
        self.sites: list[str] = []
        self._site, self._size, self._random = site, size, random
        self._passed: list[str] = []

    def meet(self, sites: Iterable[str]) -> None:
        """Those that were last given away make room."""
        held = {self._site, *self.sites}
        fresh = [site for site in dict.fromkeys(sites) if site not in held]
        self.sites = (self.sites + fresh)[-self._size :]
        self._passed += fresh

    def shuffle(self) -> list[tuple[str, Shuffle]]:
        half = self._half()
        return [(self.sites.pop(), Shuffle(half))] if self.sites else []

    def receive(self, shuffle: Shuffle) -> Shuffle | None:
        answer = None if shuffle.is_answer else Shuffle(self._half(), is_answer=True)
        self.meet(shuffle.sites)
        return answer

    def samples(self, most: int | None) -> list[str]:
        """So many from the view, or else every site that has been in it since the last call."""
        passed, self._passed = self._passed, []
        if most is None:
            return list(dict.fromkeys(passed + self.sites))
        return self._random.sample(self.sites, min(most, len(self.sites)))

    def _half(self) -> list[str]:
        draw = self._random.random
        self.sites.sort(key=lambda _: draw())
        return [self._site, *self.sites[: self._size // 2 - 1]]


@dataclass(slots=True)
class _Dial:
    among: int
    """How many sites were known when it was drawn."""
    heard: int


class Dialling:
    """Which sites to keep links to, beside those that the operator has named.

    A roster has every site, so it is sampled with no shuffles. Random links keep any two sites few
    hops apart, so one that was drawn from a much shorter roster is drawn again. Now and then a site
    that is out of reach is tried too, which ends a partition.
    """

    def __init__(self, wanted: int, random: Random, may_dial: Callable[[str], bool]) -> None:
        self._wanted, self._random, self._may_dial = wanted, random, may_dial
        self._epoch = random.randrange(_DIAL_EPOCHS)
        self._dials: dict[str, _Dial] = {}

    def tick(self, roster: Roster, heard: Set[str]) -> Collection[str]:
        """Each of the sites has an entry with a URL."""
        self._epoch += 1
        dials = self._dials
        for site, dial in list(dials.items()):
            dial.heard = self._epoch if site in heard else dial.heard
            if self._epoch - dial.heard >= _DIAL_EPOCHS or not self._can_dial(roster, site):
                del dials[site]
        oldest = next(iter(dials), None)
        if len(dials) < self._wanted:
            self._add(roster, heard, list(roster.sites))
        elif oldest and len(roster.sites) >= _GROWTH * dials[oldest].among:
            if self._add(roster, heard, list(roster.sites)):
                del dials[oldest]
        elif len(dials) < 2 * self._wanted and not self._epoch % _DIAL_EPOCHS:
            self._add(roster, heard, sorted(roster.sites - roster.ways().keys()))
        return dials.keys()

    def _add(self, roster: Roster, heard: Set[str], sites: list[str]) -> bool:
        first = self._random.randrange(len(sites) or 1)
        for site in sites[first:] + sites[:first]:
            is_new = site != roster.site and site not in heard and site not in self._dials
            if is_new and self._can_dial(roster, site):
                self._dials[site] = _Dial(len(roster.sites), self._epoch)
                return True
        return False

    def _can_dial(self, roster: Roster, site: str) -> bool:
        return bool((entry := roster.get(site)) and entry.url and self._may_dial(entry.url))
