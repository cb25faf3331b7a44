"""Which faults come when. The same arguments give the same schedule."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import NamedTuple

from narrows_loadgen.faults.layout import SPLIT, TIERS

MAX_EPISODE_FAULTS = 10

_SPACING_S = 0.6


class Kind(NamedTuple):
    weight: int
    takes: tuple[str, ...]
    """The parts of a site that no other fault may have meanwhile."""
    sites: tuple[str, ...] = TIERS


KINDS = {
    "kill": Kind(7, ("processes",)),
    "power-cut": Kind(10, ("processes",)),
    "stop": Kind(1, ("processes",)),
    "freeze": Kind(3, ("processes",)),
    "kill-workers": Kind(1, ("processes",)),
    "cut": Kind(5, ("uplink",), TIERS[1:]),
    "slow": Kind(4, ("uplink",), TIERS[1:]),
    "half-open": Kind(3, ("uplink",), TIERS[1:]),
    "full-disk": Kind(5, ("disk",)),
    "clock": Kind(5, ("clock",)),
    "damage-cache": Kind(4, ("processes", "disk"), TIERS[:-1]),
    "damage-data": Kind(4, ("processes", "disk")),
    "kafka": Kind(1, ("kafka",), (SPLIT,)),
    "redis": Kind(2, ("redis",), (SPLIT,)),
}
_RESTARTED = {"processes", "kafka", "redis"}


@dataclass(frozen=True)
class Fault:
    kind: str
    site: str
    begin_s: float
    end_s: float
    """Both count from the start of its episode."""
    seed: int
    """For its details: which process, which file, how far."""


Episode = tuple[Fault, ...]
"""Faults that may overlap. The fleet has to recover before the next."""


def plan(seed: int, faults: int, kinds: Collection[str]) -> list[Episode]:
    """Every kind is drawn once before any is drawn again."""
    pick = Random(seed)
    waiting, episodes = list(islice(_draw(pick, sorted(kinds)), faults)), []
    while waiting:
        size, episode = pick.choice([2, *[MAX_EPISODE_FAULTS] * 4]), list[Fault]()
        drawn, waiting, put_off = waiting[:size], waiting[size:], []
        for name in drawn:
            begin_s = round(pick.uniform(0, size * _SPACING_S), 2)
            end_s = round(begin_s + pick.uniform(0.3, 4), 2)
            details = pick.getrandbits(32)
            options = (Fault(name, site, begin_s, end_s, details) for site in KINDS[name].sites)
            if free := [one for one in options if not any(clash(one, o) for o in episode)]:
                episode.append(pick.choice(free))
            else:
                put_off.append(name)
        waiting = put_off + waiting
        episodes.append(tuple(episode))
    return episodes


def clash(one: Fault, other: Fault) -> bool:
    shared = set(KINDS[one.kind].takes) & set(KINDS[other.kind].takes)
    overlap = one.begin_s <= other.end_s and other.begin_s <= one.end_s
    # What has been restarted may not be up again before the episode ends.
    return one.site == other.site and bool(shared if overlap else shared & _RESTARTED)


def steps(episode: Episode) -> list[tuple[float, Fault]]:
    """Each fault twice: when it begins, and when it ends."""
    moments = [(at_s, fault) for fault in episode for at_s in (fault.begin_s, fault.end_s)]
    return sorted(moments, key=lambda step: step[0])


def _draw(pick: Random, kinds: Sequence[str]) -> Iterator[str]:
    yield from pick.sample(kinds, len(kinds))
    deck = [name for name in kinds for _ in range(KINDS[name].weight)]
    while True:
        yield from pick.sample(deck, len(deck))
