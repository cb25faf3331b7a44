"""This site's direct children, each with its labels and what the plan wants of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from narrows.model.fleet import Orders, Plan, SiteState, Standing
from narrows.model.link import Site, Sites
from narrows.model.names import fold
from narrows.model.sites import Labels, SiteRecord
from narrows_manager.fleet.plans import orders_for


@dataclass(frozen=True)
class Child:
    site: Site
    labels: Labels
    below: list[Site]
    orders: Orders

    def state(self, standing: Standing, **more: Any) -> SiteState:
        facts = {"site": self.site.name, "connected": self.site.connected, "labels": self.labels}
        return SiteState(**(standing.model_dump() | facts | more))


def children_of(
    tree: Sites, records: Mapping[str, Mapping[str, Any]], plan: Plan
) -> dict[str, Child]:
    """By folded name. One that has joined and has yet to connect counts, and a retired one not."""
    known = {fold(name): SiteRecord(**spec) for name, spec in records.items()}
    sites = {
        fold(name): Site(name=name, parent=tree.site, via=name, connected=False) for name in records
    } | {fold(site.name): site for site in tree.sites}
    children = {}
    for key, site in sorted(sites.items()):
        record = known.get(key, SiteRecord())
        if site.via == site.name and not record.retired:
            below = [other for other in tree.sites if other.via == site.name != other.name]
            orders = orders_for(plan, site.name, record.labels, [each.name for each in below])
            children[key] = Child(site, record.labels, below, orders)
    return children
