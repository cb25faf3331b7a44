"""Runs fragments on every child that they concern, and accounts for those that cannot answer."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from narrows.model.coverage import Ranges
from narrows.model.errors import NarrowsError, TooCostly, Unavailable
from narrows.model.link import Site
from narrows.model.names import fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import Payload
from narrows_datastore.query.branches import (
    Branch,
    branches,
    from_replicas,
    if_fresh,
    known_of,
    with_forgotten,
)
from narrows_datastore.query.children import Children
from narrows_datastore.query.inputs import Sources, replica_sources
from narrows_datastore.query.terms import Contribution, PastAllowance, Terms, ViewOutdated, Vouched
from narrows_datastore.replication.appraiser import Spared
from narrows_datastore.replication.replica import Origin, Replica, holding
from narrows_datastore.view import View

_Outcome = Contribution | ViewOutdated | PastAllowance


@dataclass
class FromBelow:
    """The children's payloads for each fragment, and the replicas that complete them."""

    payloads: list[list[Payload]]
    sources: list[Sources]
    """For each fragment, the replicas that no origin has vouched for. These are never offered."""
    vouched: dict[Origin, Vouched] = field(default_factory=dict)
    missing: dict[str, int | None] = field(default_factory=dict)
    as_of: float | None = None
    """If any child was not asked, since when its replicas are known to be complete."""
    spared: list[Spared] = field(default_factory=list)


async def fan_out(
    children: Children,
    view: View,
    sites: Sequence[Site],
    fragments: Sequence[Fragment],
    terms: Terms,
) -> FromBelow:
    """Raises Unavailable with `missing_sites`, unless the terms allow a partial answer."""
    concerned = {branch.child.name: branch for branch in branches(view, sites, fragments)}
    down, given = {site.name for site in sites if not site.connected}, dict[str, Contribution]()
    for name, branch in concerned.items():
        if terms.max_staleness_s and (
            fresh := if_fresh(view, branch, down, children.freshness, terms.max_staleness_s)
        ):
            given[name] = fresh
    lost = [s for name, b in concerned.items() if name not in given for s in b.sites if s in down]
    if lost and not terms.allow_partial:
        raise _unreachable(lost, "")
    for name in down.intersection(concerned).difference(given):
        given[name] = from_replicas(view, concerned[name], concerned[name].sites)

    # Each child may send an equal share of the limit. Those that need more say how much, and are
    # asked again only if all of that fits.
    needs = {name: 0 for name in concerned if name not in given}
    while needs:
        if (spare := terms.max_link_bytes - terms.tally.drawn_bytes - sum(needs.values())) < 0:
            raise terms.past_link_limit(terms.max_link_bytes - spare)
        shares = {name: size + spare // len(needs) for name, size in needs.items()}
        try:
            async with asyncio.TaskGroup() as group:
                tasks = {
                    name: group.create_task(
                        _ask(children, view, concerned[name], down, terms, size)
                    )
                    for name, size in shares.items()
                }
        except* NarrowsError as failures:
            raise failures.exceptions[0] from None
        needs = {}
        for name, task in tasks.items():
            if isinstance(outcome := task.result(), ViewOutdated):
                raise outcome
            if isinstance(outcome, PastAllowance):
                needs[name] = max(outcome.needs, shares[name] + 1)
            else:
                given[name] = outcome
    return await asyncio.to_thread(
        _assemble, children, view, sites, fragments, concerned, given, terms
    )


async def _ask(
    children: Children, view: View, branch: Branch, down: set[str], terms: Terms, max_bytes: int
) -> _Outcome:
    name, own = branch.child.name, list(branch.fragments.values())
    try:
        given = await children.run(view, branch.child, branch.sites, own, terms, max_bytes)
        return with_forgotten(view, branch, given, down)
    except (ViewOutdated, PastAllowance) as news:
        return news  # The other children may have news too, so they are heard out.
    except NarrowsError as error:
        lost = isinstance(error, Unavailable)
        slow = isinstance(error, TooCostly) and error.facts.get("limit") == "time"
        if terms.allow_partial and (lost or slow):
            return from_replicas(view, branch, branch.sites)
        if lost and "missing_sites" not in error.facts:
            raise _unreachable(branch.sites, f" {error.detail}") from error
        if "site" in error.facts or lost:
            raise
        raise type(error)(f"At site {name!r}: {error.detail}", **error.facts, site=name) from error


def _assemble(
    children: Children,
    view: View,
    sites: Sequence[Site],
    fragments: Sequence[Fragment],
    concerned: Mapping[str, Branch],
    given: Mapping[str, Contribution],
    terms: Terms,
) -> FromBelow:
    below = FromBelow([[] for _ in fragments], [[] for _ in fragments])
    below.as_of = min((one.as_of for one in given.values() if one.as_of), default=None)
    archives: dict[Origin, Sequence[Replica]] = {}
    damaged, listed = False, {site.name for site in sites}
    for child, branch in concerned.items():
        one = given[child]
        below.missing |= one.missing
        below.vouched |= one.vouched
        archives |= one.archives
        caches = {origin: vouched.replicas for origin, vouched in one.vouched.items()}
        for (number, fragment), payload in zip(branch.fragments.items(), one.payloads, strict=True):
            below.payloads[number] += [payload] if len(payload) else []
            for origin, replicas in (caches | one.unvouched).items():
                if origin[1] != fold(fragment.stream):
                    continue
                sources = replica_sources(fragment, origin[0], holding(replicas, fragment.reads))
                damaged |= children.discard_damaged(origin, sources)
                below.sources[number] += sources if origin in one.unvouched else []
                read = Ranges.union(source.partition.ranges for source in sources)
                above = (held.holding(fragment.reads) for held in terms.above.get(origin, ()))
                if read := read - Ranges.union(above):
                    below.spared.append(Spared(child, origin, fragment, read))
    if damaged:
        raise ViewOutdated("Replicas keep failing their checksums. Check this site's disk.")

    for number, fragment in enumerate(fragments):
        for site, held in view.held_of(key := fold(fragment.stream)).items():
            gone = site not in listed and not _is_kept_below(view, site, key)
            only_here = [*archives.get((site, key), held.archive), *(held.live if gone else ())]
            for source in replica_sources(fragment, site, only_here):
                children.files.verify(source.partition)
                below.sources[number].append(source)
    return below


def _is_kept_below(view: View, site: str, key: str) -> bool:
    return any(site in known_of(view, child, key).kept for child in view.below)


def _unreachable(sites: Sequence[str], reason: str) -> Unavailable:
    return Unavailable(
        f"The query needs sites that are out of reach: {', '.join(sorted(sites))}.{reason} "
        "Try again later, or set allow_partial.",
        missing_sites=sorted(sites),
    )
