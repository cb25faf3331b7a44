"""The sites below this one: which exist, which are connected, and which may join."""

import re
import secrets
import time
from collections import deque
from collections.abc import Callable

from narrows.model.link import MAX_SITES, Site
from narrows.model.names import fold
from narrows.runtime.tasks import Signal
from narrows_broker.greeting import MAX_BARS, MAX_TIERS, Descendant, Hello, Refused
from narrows_broker.link import Link
from narrows_broker.memory import Child, Memory
from narrows_broker.names import Names

# A new child that is barred from above this soon was never a part of the tree.
_ON_TRIAL_S = 60
# A listing costs in proportion to the sites. Paced by that, listings take a fixed share of a core.
PAUSE_PER_SITE_S, _LONGEST_PAUSE_S = 0.01, 10


class Tree:
    def __init__(
        self, site: str, memory: Memory, max_children: int, has_link_token: Callable[[str], bool]
    ) -> None:
        self.site = site
        self.names = Names(site, has_link_token)
        self.disowned = deque[str](maxlen=MAX_BARS)
        """Newcomers that were barred and forgotten, until one of that name is let in."""
        self.notices = Signal()
        """Notified when a child may have to be told something new."""
        self._changed = Signal()
        self._pressing = Signal()
        self._memory = memory
        self._children = memory.state.children
        self._max_children = max_children
        self._links: dict[str, Link] = {}
        self._tokens: dict[str, str | None] = {}
        self._on_trial_until: dict[str, float] = {}
        self._retired: set[str] = set()
        self._run = secrets.token_hex(6)
        self._changes = 0
        self._last_pressing = 0

    @property
    def version(self) -> str:
        return f"{self._run}-{self._changes}"

    async def changed_since(self, version: str, wait_s: float | None) -> None:
        """Wait until the version differs from `version`, for at most `wait_s`."""
        await self._changed.until(lambda: self.version != version, wait_s)

    async def worth_listing(self, version: str, wait_s: float) -> None:
        """As `changed_since`, but sites that arrive in quick succession are gathered.

        Any other change ends the wait at once, so that no link is lost and made again unseen.
        """
        began, (run, _, number) = time.monotonic(), version.partition("-")
        seen = int(number) if run == self._run and re.fullmatch("[0-9]{1,18}", number) else -1
        await self.changed_since(version, wait_s)
        sites = sum(1 + len(child.sites) for child in self._children.values())
        pause_s = min(PAUSE_PER_SITE_S * sites, _LONGEST_PAUSE_S, wait_s)
        if (left_s := began + pause_s - time.monotonic()) > 0:
            await self._pressing.until(lambda: self._last_pressing > seen, left_s)

    def link(self, name: str) -> Link | None:
        """The link to a direct child, if it is connected."""
        return self._links.get(fold(name))

    def children(self) -> list[Child]:
        return [child for key, child in list(self._children.items()) if key not in self._retired]

    def sites(self) -> list[Site]:
        """Each name once. A site that has moved is listed where it is connected."""
        candidates = [site for child in self.children() for site in self._branch(child)]
        chosen: dict[str, Site] = {}
        for site in sorted(candidates, key=lambda s: (not s.connected, s.via != s.name)):
            chosen.setdefault(fold(site.name), site)
        chosen.pop(fold(self.site), None)
        return [chosen[key] for key in sorted(chosen)]

    def subtree(self) -> list[Descendant]:
        return [Descendant(site.name, site.parent, site.connected) for site in self.sites()]

    def check(self, name: str) -> None:
        """Raises Refused unless a child of this name may connect."""
        if fold(name) in self._retired:
            raise Refused(
                f"The site {name!r} is retired at {self.site!r}. To bring it back, set `retired` "
                "to false in its site record there."
            )
        if objection := self.names.objection(name, fold(name)):
            raise Refused(objection)
        if len(self.names.above) + 1 >= MAX_TIERS:
            raise Refused(f"A tree has at most {MAX_TIERS} tiers. Give another --parent.")

    async def enrol(self, hello: Hello) -> Child:
        """The record of the child that says `hello`. A new one is saved before this returns."""
        key = fold(hello.site)
        self.check(hello.site)
        if child := self._children.get(key):
            return child
        if len(self.children()) >= self._max_children:
            raise Refused(
                f"Site {self.site!r} has its limit of {self._max_children} children. "
                "Raise its max_children, or give another --parent."
            )
        if key in self.disowned:
            self.disowned.remove(key)
        child = Child(name=hello.site, identity=hello.identity, sites=hello.sites)
        self._children[key], self._on_trial_until[key] = child, time.monotonic() + _ON_TRIAL_S
        await self._memory.save()
        return child

    def connect(self, child: Child, hello: Hello, link: Link, token: str | None) -> None:
        key = fold(hello.site)
        if hello.identity != child.identity:
            child.unseen = [*child.sites, *child.unseen][:MAX_SITES]
        child.name, child.identity, child.sites = hello.site, hello.identity, hello.sites
        child.version = hello.version
        self._children[key], self._links[key], self._tokens[key] = child, link, token
        self._note_own_change(arrival=True)

    def disconnect(self, child: Child, link: Link) -> None:
        """Does nothing if a newer link has taken the place of `link`."""
        if self.link(child.name) is link:
            del self._links[fold(child.name)]
            self._note_own_change(arrival=False)

    def replace_subtree(self, child: Child, sites: list[Descendant]) -> None:
        kept = {site for site in child.sites if site.connected} <= set(sites)
        child.sites = sites
        self._note_own_change(arrival=kept)

    def heed(self, above: list[str], barred: dict[str, str]) -> None:
        """Take what the parent says of the rest of the tree."""
        self.names.above, self.names.barred_above = above, barred
        self.note_change()

    def retire(self, names: set[str]) -> None:
        self._retired = names
        for key in names & set(self._links):
            self._links.pop(key).close("The site is retired.")
        self.note_change()

    def note_change(self) -> None:
        self._note_own_change(arrival=False)
        self.notices.notify()

    def _note_own_change(self, *, arrival: bool) -> None:
        """In one child's branch, which is news to the other children only if it moves a bar."""
        before, links = self._bars(), len(self._links)
        self._settle_names()
        if barred := self._bars() != before or len(self._links) != links:
            self.notices.notify()
        for child in self._children.values():
            if child.unseen:
                listed = {fold(site.name) for site in child.sites}
                child.unseen = [
                    site
                    for site in child.unseen
                    if fold(site.name) not in listed and not self.names.is_held(site.name)
                ]
        self._changes += 1
        self._memory.sites_changed = True
        self._changed.notify()
        if barred or not arrival:
            self._last_pressing = self._changes
            self._pressing.notify()

    def _bars(self) -> dict[str, dict[str, str]]:
        return {via: bars for via, bars in self.names.bars.items() if bars}

    def _settle_names(self) -> None:
        """End the link of each child whose own name is barred. It learns why when it redials."""
        linked = {key: self._children[key] for key in self._links}
        self.names.review(
            {key: [Descendant(c.name, self.site, True), *c.sites] for key, c in linked.items()}
        )
        if barred := {key: bars[key] for key, bars in self.names.bars.items() if key in bars}:
            for key, reason in barred.items():
                self._links.pop(key).close(reason)
                if time.monotonic() < self._on_trial_until.pop(key, 0):
                    del self._children[key]
                    self.disowned.append(key)
            self._settle_names()

    def _branch(self, child: Child) -> list[Site]:
        key = fold(child.name)
        up, bars = key in self._links, self.names.bars.get(key, {})
        direct = Site(
            name=child.name,
            parent=self.site,
            via=child.name,
            connected=up,
            last_contact=child.meter.last_contact,
            link_bytes=child.meter.link_bytes,
            token=self._tokens.get(key) if up else None,
            version=child.version,
            clock_skew_s=child.clock_skew_s,
        )
        reached = {site.name for site in child.sites if up and site.connected}
        reached -= {name for name in reached if fold(name) in bars}
        below = [
            Site(name=name, parent=parent, via=child.name, connected=name in reached)
            for name, parent, _ in child.sites
        ]
        unseen = [
            Site(name=name, parent=parent, via=child.name, connected=False, unseen=True)
            for name, parent, _ in child.unseen
        ]
        return [direct, *below, *self._without_retired(unseen)]

    def _without_retired(self, sites: list[Site]) -> list[Site]:
        gone = self._retired
        while gone := {fold(s.name) for s in sites if {fold(s.name), fold(s.parent)} & gone}:
            sites = [site for site in sites if fold(site.name) not in gone]
        return sites
