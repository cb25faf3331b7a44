"""Runs fragments on every child that they concern, and accounts for those that cannot answer."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from narrows.model.errors import NarrowsError, TooCostly, Unavailable
from narrows.model.link import Site
from narrows.model.names import fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.messages import Schemas
from narrows_datastore.query.children import Children
from narrows_datastore.query.inputs import Sources, replica_sources
from narrows_datastore.query.terms import Contribution, Terms, ViewOutdated, Vouched
from narrows_datastore.replication.replica import Held, Origin, Replica
from narrows_datastore.view import View


@dataclass(frozen=True)
class FromBelow:
    """The children's payloads for each fragment, and the replicas that complete them."""

    payloads: list[list[bytes]]
    vouched: dict[Origin, Vouched]
    sources: list[Sources]
    """For each fragment, the replicas that no origin has vouched for. These are never offered."""
    missing: dict[str, int | None]


@dataclass(frozen=True)
class Branch:
    """A child, the sites wanted in its subtree, and the fragments for them by number."""

    child: Site
    sites: list[str]
    fragments: dict[int, Fragment]


def branches(view: View, sites: Sequence[Site], fragments: Sequence[Fragment]) -> list[Branch]:
    subtrees: dict[str, set[str]] = {}
    for site in sites:
        subtrees.setdefault(site.via, set()).add(site.name)
    found, listed = [], {site.name for site in sites}
    for child in (site for site in sites if site.via == site.name):
        subtree, wanted, own = subtrees[child.name], set(), {}
        for number, fragment in enumerate(fragments):
            known = _known(view, child.name, fold(fragment.stream))
            # A child still remembers a site that has moved to another, and must not answer for it.
            remembered = subtree.union(known.sites, known.kept)
            if needed := subtree.union(known.kept.keys() - listed).difference(fragment.skip):
                wanted |= needed & subtree or {child.name}
                own[number] = fragment.model_copy(
                    update={"skip": tuple(sorted(remembered - needed))}
                )
        if own:
            found.append(Branch(child, sorted(wanted), own))
    return found


async def fan_out(
    children: Children,
    view: View,
    sites: Sequence[Site],
    fragments: Sequence[Fragment],
    terms: Terms,
) -> FromBelow:
    """Raises Unavailable with `missing_sites`, unless the terms allow a partial answer."""
    asked = branches(view, sites, fragments)
    down = {site.name for site in sites if not site.connected}
    if not terms.allow_partial and (missing := [s for b in asked for s in b.sites if s in down]):
        raise _unreachable(missing, "")

    async def ask(branch: Branch) -> Contribution | ViewOutdated:
        name = branch.child.name
        if name in down:
            return _from_replicas(view, branch, branch.sites)
        try:
            own = list(branch.fragments.values())
            given = await children.run(view, branch.child, branch.sites, own, terms)
            return _with_forgotten(view, branch, given, down)
        except ViewOutdated as changed:
            return changed  # The other children may have news too, so they are heard out.
        except NarrowsError as error:
            lost = isinstance(error, Unavailable)
            slow = isinstance(error, TooCostly) and error.facts.get("limit") == "time"
            if terms.allow_partial and (lost or slow):
                return _from_replicas(view, branch, branch.sites)
            if lost and "missing_sites" not in error.facts:
                raise _unreachable(branch.sites, f" {error.detail}") from error
            if "site" in error.facts or lost:
                raise
            raise type(error)(
                f"At site {name!r}: {error.detail}", **error.facts, site=name
            ) from error

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(ask(branch)) for branch in asked]
    except* NarrowsError as failures:
        raise failures.exceptions[0] from None

    outcomes = [task.result() for task in tasks]
    return await asyncio.to_thread(_assemble, children, view, sites, fragments, asked, outcomes)


def _assemble(
    children: Children,
    view: View,
    sites: Sequence[Site],
    fragments: Sequence[Fragment],
    asked: Sequence[Branch],
    outcomes: Sequence[Contribution | ViewOutdated],
) -> FromBelow:
    below = FromBelow([[] for _ in fragments], {}, [[] for _ in fragments], {})
    unvouched: dict[Origin, Sequence[Replica]] = {}
    archives: dict[Origin, Sequence[Replica]] = {}
    for branch, given in zip(asked, outcomes, strict=True):
        if isinstance(given, ViewOutdated):
            raise given
        below.missing.update(given.missing)
        below.vouched.update(given.vouched)
        unvouched |= given.unvouched
        archives |= given.archives
        for number, payload in zip(branch.fragments, given.payloads, strict=True):
            below.payloads[number] += [payload] if payload else []

    damaged, listed = False, {site.name for site in sites}
    caches = {origin: one.replicas for origin, one in below.vouched.items()}
    for number, fragment in enumerate(fragments):
        key = fold(fragment.stream)
        for (site, stream), replicas in (caches | unvouched).items():
            if stream == key:
                sources = replica_sources(fragment, site, replicas)
                damaged |= children.discard_damaged((site, key), sources)
                below.sources[number] += sources if (site, key) in unvouched else []
        for site, held in view.held_of(key).items():
            gone = site not in listed and not _is_kept_below(view, site, key)
            only_here = [*archives.get((site, key), held.archive), *(held.live if gone else ())]
            for source in replica_sources(fragment, site, only_here):
                children.files.verify(source.partition)
                below.sources[number].append(source)
    if damaged:
        raise ViewOutdated("Replicas keep failing their checksums. Check this site's disk.")
    return below


def _known(view: View, child: str, key: str) -> Schemas:
    return view.below.get(child, {}).get(key) or Schemas()


def _is_kept_below(view: View, site: str, key: str) -> bool:
    return any(site in _known(view, child, key).kept for child in view.below)


def _from_replicas(view: View, branch: Branch, sites: Sequence[str]) -> Contribution:
    keys = {fold(fragment.stream) for fragment in branch.fragments.values()}
    given = Contribution([b""] * len(branch.fragments))
    for site in sites:
        held = {(site, key): view.held.get((site, key), Held()) for key in keys}
        marks = [one.complete_until if one.live else None for one in held.values()]
        given.missing[site] = None if None in marks else min(m for m in marks if m is not None)
        given.unvouched.update({origin: one.live for origin, one in held.items()})
    return given


def _with_forgotten(
    view: View, branch: Branch, given: Contribution, down: set[str]
) -> Contribution:
    """A child on a new box knows nothing of the sites that were below it, until they return."""
    heard = {*given.missing, *(site for site, _ in given.vouched)}
    for fragment in branch.fragments.values():
        known = _known(view, branch.child.name, fold(fragment.stream))
        heard.update(known.sites, known.kept)
    instead = _from_replicas(view, branch, [s for s in branch.sites if s in down - heard])
    return replace(given, unvouched=instead.unvouched, missing=given.missing | instead.missing)


def _unreachable(sites: Sequence[str], reason: str) -> Unavailable:
    return Unavailable(
        f"The query needs sites that are out of reach: {', '.join(sorted(sites))}.{reason} "
        "Try again later, or set allow_partial.",
        missing_sites=sorted(sites),
    )
