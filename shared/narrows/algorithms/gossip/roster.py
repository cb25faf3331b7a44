"""The latest entry of every site, and which of those sites can be reached.

An entry lists its site's links. A site is present while a chain of links, each listed at both of
its ends, leads to it. So a departure or a partition needs no clock, and no message but the new
entries of the sites that noticed it. RFC 7787 finds its nodes in the same way.
"""

from bisect import bisect
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, islice
from typing import Annotated, NamedTuple

from pydantic import Field

from narrows.model.gossip import MAX_GOSSIPING_SITES, MAX_NAMES, MAX_PEERS, Value
from narrows.model.names import MAX_NAME_BYTES

Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]+$", max_length=MAX_NAME_BYTES)]
"""Of a site or a figure. It is folded, which can add bytes, so its limit is in characters."""
Count = Annotated[int, Field(ge=0, lt=2**53)]

BATCH_BYTES = 256 * 1024
_ITEM_BYTES = 48


class Reading(NamedTuple):
    value: Value
    at: Annotated[float, Field(ge=0, le=2**37)]
    """When its site last had it, in seconds since 1970."""


class Part(NamedTuple):
    """A site's, in a figure that is counted with Bloom filters."""

    tenure: Count
    """It changes when what others have counted of the site no longer holds."""
    has_value: bool


@dataclass(frozen=True)
class Entry:
    site: Name
    version: tuple[Count, Count]
    """A count, and a number that is drawn at each start."""
    url: Annotated[str, Field(max_length=2048)] | None = None
    links: Annotated[frozenset[Name], Field(max_length=MAX_PEERS)] = frozenset()
    values: Annotated[Mapping[Name, Reading], Field(max_length=MAX_NAMES)] = field(
        default_factory=dict
    )
    parts: Annotated[Mapping[Name, Part], Field(max_length=MAX_NAMES)] = field(default_factory=dict)

    @cached_property
    def size(self) -> int:
        """About that of its JSON."""
        texts = [self.site, self.url or "", *self.links, *self.values, *self.parts]
        return sum(len(text.encode()) + _ITEM_BYTES for text in texts)


class Roster:
    def __init__(self, site: str) -> None:
        self.site = site
        self.clock = 0
        """It counts the changes."""
        self.is_full = False
        """Whether an entry has been left out since any were last forgotten."""
        self._held: dict[str, tuple[Entry, int, int]] = {}
        """In the order of their changes, each with its clock and the token of who gave it."""
        self._strays: set[str] = set()
        """Out of reach at the last sweep. They are not passed on, or none would be forgotten."""
        self._ways: dict[str, str] | None = None

    @property
    def sites(self) -> Set[str]:
        return self._held.keys()

    def get(self, site: str) -> Entry | None:
        return one[0] if (one := self._held.get(site)) else None

    def present(self) -> list[Entry]:
        return [self._held[site][0] for site in self.ways()]

    def take(self, entries: Iterable[Entry], giver: int = -1) -> None:
        held = self._held
        for entry in entries:
            if (old := held.get(entry.site)) is None:
                if len(held) < MAX_GOSSIPING_SITES:
                    self._put(entry, giver)
                    self._ways = None
                else:
                    self.is_full = True
            elif (known := old[0]).version == entry.version:
                continue
            elif known.version < entry.version:
                self._put(entry, giver)
                if known.links != entry.links:
                    self._ways = None
            elif known.version[1] != entry.version[1]:
                # It may have started again with a lower count, and must hear of this one.
                self._put(known)

    def since(self, clock: int, taker: int | None) -> tuple[list[Entry], int]:
        """A batch of the changes that the taker did not give, and the clock that it reaches."""
        newest = islice(reversed(self._held.values()), self.clock - clock)
        found = [one for one in newest if one[1] > clock and one[2] != taker][::-1]
        entries, upto = [one[0] for one in found], self.clock
        most = bisect(list(accumulate([entry.size for entry in entries])), BATCH_BYTES) + 1
        if most < len(entries):
            entries, upto = entries[:most], found[most - 1][1]
        return [e for e in entries if e.site not in self._strays] if self._strays else entries, upto

    def ways(self) -> Mapping[str, str]:
        """By each site that is present, the first hop of a shortest way to it."""
        if self._ways is None:
            held, ways, seen = self._held, {self.site: self.site}, {self.site}
            for site in (queue := [self.site]):
                for other in held[site][0].links - seen:
                    if other in held and site in held[other][0].links:
                        ways[other] = other if site == self.site else ways[site]
                        seen.add(other)
                        queue.append(other)
            self._ways = ways
        return self._ways

    def welcome_back(self) -> None:
        for site in sorted(self._strays & self.ways().keys()) if self._strays else ():
            self._put(self._held[site][0])

    def sweep(self) -> bool:
        """Forget those that were out of reach the last time too. Returns whether there were any."""
        away = self._held.keys() - self.ways().keys()
        for site in (gone := away & self._strays):
            del self._held[site]
        self._strays, self.is_full = away - gone, self.is_full and not gone
        return bool(gone)

    def _put(self, entry: Entry, giver: int = -1) -> None:
        self.clock += 1
        self._held.pop(entry.site, None)
        self._held[entry.site] = entry, self.clock, giver
        self._strays.discard(entry.site)
