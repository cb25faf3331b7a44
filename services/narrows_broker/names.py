"""Who may use which name in the tree. No I/O happens here.

A name belongs to the branch that was connected under it first. The site that sees two claims bars
the later one, and each site on the way passes the bar down, to the parent of the site that made it.
"""

from collections.abc import Callable, Mapping, Sequence

from narrows.model.names import fold
from narrows_broker.greeting import MAX_BARS, Descendant


class Names:
    def __init__(self, site: str, has_link_token: Callable[[str], bool]) -> None:
        self.above: list[str] = []
        """The sites above this one, from the top, while the uplink is connected."""
        self.barred_above: dict[str, str] = {}
        self.bars: dict[str, dict[str, str]] = {}
        """By connected child, and then by name, why it may not have that site. Keys are folded."""
        self._site = site
        self._has_link_token = has_link_token
        self._holders: dict[str, tuple[str, str]] = {}

    def is_held(self, name: str) -> bool:
        return fold(name) in self._holders

    def objection(self, name: str, via: str) -> str | None:
        """Why no site of this name may be, or be below, the child whose folded name is `via`."""
        key = fold(name)
        if key == fold(self._site) == via:
            return f"The name {name!r} is the parent's own. Give another --site."
        if key in map(fold, [*self.above, self._site]):
            path = " > ".join(map(repr, [*self.above, self._site][-4:]))
            return (
                f"A site named {name!r} would be below itself: it is at or above the end of "
                f"{path}. Correct the --parent that makes the cycle, or rename one of the two."
            )
        if key != via and self._has_link_token(key):
            return (
                f"The name {name!r} has a link token of its own at {self._site!r}, so it cannot "
                "be further below. Revoke that, or give this one another --site."
            )
        holder, parent = self._holders.get(key, (via, ""))
        return self.barred_above.get(key) if holder == via else in_use(name, parent)

    def review(self, branches: Mapping[str, Sequence[Descendant]]) -> None:
        """`branches` has, by connected child, that child and the sites below it."""
        claims = {
            via: {fold(site.name): site for site in sites if site.connected}
            for via, sites in branches.items()
        }
        self._holders = {
            key: held for key, held in self._holders.items() if key in claims.get(held[0], ())
        }
        bars: dict[str, dict[str, str]] = {}
        for via, claimed in claims.items():
            bars[via] = {}
            # A bar outlasts the claim for as long as its cause does, or the site would come back.
            for key in dict.fromkeys([*claimed, *self.bars.get(via, ())]):
                site = claimed.get(key)
                if reason := self.objection(site.name if site else key, via):
                    if site or len(bars[via]) < MAX_BARS:
                        bars[via][key] = self._kept(via, key, reason)
                elif site:
                    self._holders[key] = via, site.parent
        self.bars = bars

    def _kept(self, via: str, key: str, reason: str) -> str:
        """The earlier words, if only the spelling of the name differs."""
        earlier = self.bars.get(via, {}).get(key, "")
        return earlier if fold(earlier) == fold(reason) else reason


def in_use(name: str, parent: str) -> str:
    return (
        f"A site named {name!r} is already connected to {parent!r}. Give this one another --site."
    )
