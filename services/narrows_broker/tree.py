"""The sites below this one: which exist, which are connected, and which may join."""

import secrets

from narrows.model.link import MAX_SITES, Site
from narrows.model.names import fold
from narrows.runtime.tasks import Signal
from narrows_broker.greeting import Descendant, Hello, Refused
from narrows_broker.link import Link
from narrows_broker.memory import Child, Memory


class Tree:
    def __init__(self, site: str, memory: Memory, max_children: int) -> None:
        self.site = site
        self._changed = Signal()
        self._memory = memory
        self._children = memory.state.children
        self._max_children = max_children
        self._links: dict[str, Link] = {}
        self._tokens: dict[str, str | None] = {}
        self._retired: set[str] = set()
        self._run = secrets.token_hex(6)
        self._changes = 0

    @property
    def version(self) -> str:
        return f"{self._run}-{self._changes}"

    async def changed_since(self, version: str, wait_s: float | None) -> None:
        """Wait until the version differs from `version`, for at most `wait_s`."""
        await self._changed.until(lambda: self.version != version, wait_s)

    def link(self, name: str) -> Link | None:
        """The link to a direct child, if it is connected."""
        return self._links.get(fold(name))

    def children(self) -> list[Child]:
        return [child for key, child in self._children.items() if key not in self._retired]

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

    async def enrol(self, hello: Hello) -> Child:
        """The record of the child that says `hello`. A new one is saved before this returns."""
        key = fold(hello.site)
        if key == fold(self.site):
            raise Refused(f"The name {hello.site!r} is the parent's own. Give another --site.")
        if key in self._retired:
            raise Refused(f"The site {hello.site!r} is retired at {self.site!r}.")
        self._refuse_cycle(hello.site, hello.sites)
        for site in self.sites():
            if fold(site.name) == key and site.connected and site.via != site.name:
                raise name_in_use(hello.site, site.parent)
        if key not in self._children:
            if len(self.children()) >= self._max_children:
                raise Refused(
                    f"Site {self.site!r} has its limit of {self._max_children} children. "
                    "Raise its max_children, or give another --parent."
                )
            self._children[key] = Child(name=hello.site, identity=hello.identity, sites=hello.sites)
            await self._memory.save()
        return self._children[key]

    def connect(self, child: Child, hello: Hello, link: Link, token: str | None) -> None:
        if hello.identity != child.identity:
            child.unseen = [*child.sites, *child.unseen][:MAX_SITES]
        self._tokens[fold(child.name)] = token
        child.name, child.identity, child.sites = hello.site, hello.identity, hello.sites
        self._links[fold(child.name)] = link
        self.note_change()

    def disconnect(self, child: Child, link: Link) -> None:
        """Does nothing if a newer link has taken the place of `link`."""
        if self.link(child.name) is link:
            del self._links[fold(child.name)]
            self.note_change()

    def replace_subtree(self, child: Child, sites: list[Descendant]) -> None:
        self._refuse_cycle(child.name, sites)
        child.sites = sites
        self.note_change()

    def retire(self, names: set[str]) -> None:
        self._retired = names
        for key in names & set(self._links):
            self._links.pop(key).close("The site is retired.")
        self.note_change()

    def note_change(self) -> None:
        for child in self._children.values():
            seen = {fold(site.name) for site in child.sites}
            child.unseen = [site for site in child.unseen if fold(site.name) not in seen]
        self._changes += 1
        self._memory.sites_changed = True
        self._changed.notify()

    def _branch(self, child: Child) -> list[Site]:
        up = self.link(child.name) is not None
        direct = Site(
            name=child.name,
            parent=self.site,
            via=child.name,
            connected=up,
            last_contact=child.meter.last_contact,
            link_bytes=child.meter.link_bytes,
            token=self._tokens.get(fold(child.name)) if up else None,
        )
        below = [*child.sites, *(site._replace(connected=False) for site in child.unseen)]
        return [direct] + [
            Site(name=name, parent=parent, via=child.name, connected=up and connected)
            for name, parent, connected in below
            if (up and connected) or fold(name) not in self._retired
        ]

    def _refuse_cycle(self, child: str, sites: list[Descendant]) -> None:
        if any(site.connected and fold(site.name) == fold(self.site) for site in sites):
            raise Refused(
                f"A site named {self.site!r} is both above and below {child!r}. "
                "Correct the --parent that makes the cycle, or rename one of the two."
            )


def name_in_use(name: str, parent: str) -> Refused:
    return Refused(
        f"A site named {name!r} is already connected to {parent!r}. Give this one another --site."
    )
