"""The top level, with versions: a site gives each linked peer the entries that it lacks.

An entry replaces only an older one, so a repeat changes nothing. What a peer has not acknowledged
goes again. A site passes on the entries of others too, so news takes an epoch for each hop.
"""

from collections import deque
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from random import Random

from narrows.algorithms.gossip.pool import Class, Pool
from narrows.algorithms.gossip.roster import Count, Entry, Part, Reading, Roster
from narrows.model.gossip import Strategy

PATIENCE_EPOCHS = 15
SWEEP_EPOCHS = 1800
_RIVAL_CLAIMS, _RIVAL_EPOCHS = 3, 60


@dataclass(slots=True)
class News:
    """The changes between two of its sender's clocks. With `answers`, it says that they came."""

    token: Count
    """Its sender's. It changes when that may have lost entries, and then all are sent again."""
    since: Count
    upto: Count
    entries: list[Entry] = field(default_factory=list)
    answers: Count | None = None
    """The token of the news."""


@dataclass(slots=True)
class _Contact:
    token: int | None = None
    has: int = 0
    """Every change up to this clock of ours."""
    heard: int | None = None


class Versioned:
    """Set `url`, `values` and `parts` to new objects. The next `tick` publishes them."""

    def __init__(
        self,
        site: str,
        random: Random,
        *,
        first_version: int = 0,
        strategy: Strategy = "exploitation",
        sessions: int = 10,
    ) -> None:
        self.url: str | None = None
        self.values: Mapping[str, Reading] = {}
        self.parts: Mapping[str, Part] = {}
        self.roster = Roster(site)
        self._random, self._strategy, self._sessions = random, strategy, sessions
        self._token, self._epoch = self._drawn(), 0
        self._own = Entry(site, (first_version, self._drawn()))
        self._contacts: dict[str, _Contact] = {}
        self._outbid: int | None = None
        self._claims = deque[int](maxlen=_RIVAL_CLAIMS)
        self.roster.take([self._own])

    @property
    def heard(self) -> Set[str]:
        """The peers that were linked and answering at the last tick."""
        return self._own.links

    @property
    def has_rival(self) -> bool:
        """Whether another site that is running has this one's name."""
        return len(self._claims) == _RIVAL_CLAIMS and self._epoch - self._claims[0] < _RIVAL_EPOCHS

    def tick(self, linked: Set[str]) -> list[tuple[str, News]]:
        self._epoch += 1
        self._contacts = {peer: self._contacts.get(peer) or _Contact() for peer in sorted(linked)}
        self.publish()
        self.roster.welcome_back()
        if not self._epoch % SWEEP_EPOCHS and self.roster.sweep():
            self._token = self._drawn()
        return [(peer, self._news(self._contacts[peer])) for peer in self._chosen()]

    def publish(self) -> None:
        own, since = self._own, self._epoch - PATIENCE_EPOCHS
        contacts = self._contacts.items()
        links = frozenset(p for p, one in contacts if one.heard is not None and one.heard >= since)
        now = Entry(own.site, own.version, self.url, links, self.values, self.parts)
        if now != own or self._outbid is not None:
            version = max(own.version[0], self._outbid or 0) + 1, own.version[1]
            self._claims.extend([self._epoch] * (self._outbid is not None))
            self._own, self._outbid = replace(now, version=version), None
            self.roster.take([self._own])

    def receive(self, peer: str, news: News) -> News | None:
        """Returns any answer."""
        contact = self._contacts.setdefault(peer, _Contact())
        if contact.token != news.token:
            contact.token, contact.has = news.token, 0
        contact.heard = self._epoch
        if news.answers is not None:
            if news.answers == self._token and news.since <= contact.has:
                contact.has = max(contact.has, min(news.upto, self.roster.clock))
            return None
        own = self._own
        others = [entry for entry in news.entries if entry.site != own.site]
        if len(others) < len(news.entries):
            claimed = max(entry.version for entry in news.entries if entry.site == own.site)
            if claimed > own.version:
                self._outbid = max(claimed[0], self._outbid or 0)
        self.roster.take(others, news.token)
        return News(self._token, news.since, news.upto, answers=news.token)

    def _chosen(self) -> list[str]:
        """Those that lack something, and those that have been quiet for a while."""
        contacts = self._contacts
        self._random.shuffle(peers := list(contacts))
        if self._strategy == "random":
            chosen = peers[: self._sessions]
        else:
            pool = Pool(len(peers))
            for peer in sorted(peers, key=lambda peer: contacts[peer].has):
                pool.add(self._class_of(contacts[peer]), [peer])
            chosen = pool.take(self._strategy, self._sessions)
        since = self._epoch - PATIENCE_EPOCHS // 3
        quiet = (peer for peer in peers if (contacts[peer].heard or 0) <= since)
        return list(dict.fromkeys([*chosen, *quiet]))

    def _class_of(self, contact: _Contact) -> Class:
        if not contact.has:
            return "unexploited"
        return "outdated" if contact.has < self.roster.clock else "exploited"

    def _news(self, contact: _Contact) -> News:
        """One that has yet to answer, or has stopped, is only asked whether it is there."""
        if contact.heard is None or contact.heard < self._epoch - PATIENCE_EPOCHS:
            return News(self._token, contact.has, contact.has)
        entries, upto = self.roster.since(contact.has, contact.token)
        return News(self._token, contact.has, upto, entries)

    def _drawn(self) -> int:
        return self._random.getrandbits(48)
