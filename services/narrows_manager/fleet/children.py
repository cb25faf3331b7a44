"""This site's direct children, each with its labels and what the plan wants of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from narrows.model.fleet import Orders, Plan, SiteState, Standing, digest_of
from narrows.model.link import Site, Sites
from narrows.model.names import fold
from narrows.model.requirements import Need
from narrows.model.sites import Labels, SiteRecord
from narrows_manager.fleet.plans import orders_for


@dataclass(frozen=True)
class Child:
    site: Site
    labels: Labels
    below: list[Site]
    orders: Orders
    needs: list[Need]
    needs_digest: str

    def state(self, standing: Standing, **more: Any) -> SiteState:
        facts = {"site": self.site.name, "connected": self.site.connected, "labels": self.labels}
        return SiteState(**(standing.model_dump() | facts | more))


def children_of(
    tree: Sites, records: Mapping[str, Mapping[str, Any]], plan: Plan, needs: Sequence[Need]
) -> dict[str, Child]:
    """By folded name. One that has joined and has yet to connect counts, and a retired one not."""
    known = {fold(name): SiteRecord(**spec) for name, spec in records.items()}
    sites = {
        fold(name): Site(name=name, parent=tree.site, via=name, connected=False) for name in records
    } | {fold(site.name): site for site in tree.sites}
    branches = defaultdict[str, list[Site]](list)
    for site in tree.sites:
        if site.via != site.name:
            branches[site.via].append(site)
    children = {}
    for key, site in sorted(sites.items()):
        record = known.get(key, SiteRecord())
        if site.via == site.name and not record.retired:
            below = branches[site.name]
            orders = orders_for(plan, site.name, record.labels, [each.name for each in below])
            theirs = needs_for(needs, site.name, record.labels, below)
            digest = digest_of([need.model_dump_json(exclude_defaults=True) for need in theirs])
            children[key] = Child(site, record.labels, below, orders, theirs, digest)
    return children


def needs_for(
    needs: Sequence[Need], site: str, labels: Labels, below: Sequence[Site]
) -> list[Need]:
    """Those that may be for a child's branch, as it gets them."""
    theirs = []
    for need in needs:
        select = need.requirement.select
        here, onward = select.selects(site, labels), any(select.may_select(s.name) for s in below)
        if here or onward:
            theirs.append(need.model_copy(update={"here": here, "onward": onward}))
    return theirs
