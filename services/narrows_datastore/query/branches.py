"""Which children a query concerns, and what stands in for one that is not heard."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from narrows.model.link import Site
from narrows.model.names import fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.query.terms import Contribution
from narrows_datastore.replication.freshness import Freshness
from narrows_datastore.replication.replica import Held
from narrows_datastore.view import View


@dataclass(frozen=True)
class Branch:
    """A child, the sites wanted in its subtree, and the fragments for them by number."""

    child: Site
    sites: list[str]
    fragments: dict[int, Fragment]

    @property
    def scans(self) -> list[Fragment]:
        return [scan for fragment in self.fragments.values() for scan in fragment.scans]


def branches(view: View, sites: Sequence[Site], fragments: Sequence[Fragment]) -> list[Branch]:
    subtrees: dict[str, set[str]] = {}
    for site in sites:
        subtrees.setdefault(site.via, set()).add(site.name)
    found, listed = [], {site.name for site in sites}
    skips = [set(fragment.skip) for fragment in fragments]
    for child in (site for site in sites if site.via == site.name):
        subtree, wanted, own = subtrees[child.name], set(), {}
        for number, fragment in enumerate(fragments):
            known = view.known_of(child.name, fold(fragment.stream))
            # A child still remembers a site that has moved to another, and must not answer for it.
            remembered = subtree.union(known.sites, known.kept)
            if needed := subtree.union(set(known.kept) - listed) - skips[number]:
                wanted |= needed & subtree or {child.name}
                own[number] = fragment.model_copy(
                    update={"skip": tuple(sorted(remembered - needed))}
                )
        if own:
            found.append(Branch(child, sorted(wanted), own))
    return found


def from_replicas(view: View, branch: Branch, sites: Sequence[str]) -> Contribution:
    """A partial answer for sites that are out of reach."""
    given = Contribution([b""] * len(branch.fragments))
    for site in sites:
        marks = []
        for fragment in branch.scans:
            held = view.held.get((site, fold(fragment.stream)), Held())
            marks.append(held.complete_for(fragment.reads))
        given.missing[site] = None if None in marks else min(m for m in marks if m is not None)
    return given


def with_forgotten(view: View, branch: Branch, given: Contribution, down: set[str]) -> Contribution:
    """A child on a new box knows nothing of the sites that were below it, until they return."""
    heard = {*given.missing, *(site for site, _ in given.vouched)}
    for fragment in branch.scans:
        known = view.known_of(branch.child.name, fold(fragment.stream))
        heard.update(known.sites, known.kept)
    instead = from_replicas(view, branch, [s for s in branch.sites if s in down - heard])
    return replace(given, missing=given.missing | instead.missing)


def if_fresh(
    view: View, branch: Branch, freshness: Freshness, max_staleness_s: float
) -> Contribution | None:
    """The whole answer from replicas, if they were complete for it that recently."""
    moments = list(_complete_at(view, branch, freshness))
    as_of = min(filter(None, moments), default=0)
    if None in moments or as_of < time.time() - max_staleness_s:
        return None
    return Contribution([b""] * len(branch.fragments), as_of=as_of)


def _complete_at(view: View, branch: Branch, freshness: Freshness) -> Iterator[float | None]:
    for fragment in branch.scans:
        known = view.known_of(branch.child.name, key := fold(fragment.stream))
        if known.kept.keys() - set(fragment.skip):
            yield None
        for site in set(branch.sites).difference(fragment.skip):
            if site in known.sites or (site, key) in view.held:
                yield freshness.as_of((site, key), view.held.get((site, key), Held()), fragment)
            else:
                yield freshness.absent_at.get((site, key))
