"""Runs fragments on every child that they concern, and accounts for those that cannot answer."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from narrows.model.errors import NarrowsError, TooCostly, Unavailable
from narrows.model.link import Site
from narrows.model.names import fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.query.children import Children, Contribution, Terms, ViewOutdated
from narrows_datastore.query.inputs import Sources, replica_sources
from narrows_datastore.replication.replicas import Held
from narrows_datastore.view import View


@dataclass(frozen=True)
class FromBelow:
    """For each fragment, the children's payloads and the replicas that complete them."""

    payloads: list[list[bytes]]
    sources: list[Sources]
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
    found = []
    for child in (site for site in sites if site.via == site.name):
        subtree, wanted, own = subtrees[child.name], set(), {}
        for number, fragment in enumerate(fragments):
            # A child still remembers a site that has moved to another, and must not answer for it.
            known = view.below.get(child.name, {}).get(fold(fragment.stream))
            remembered = subtree.union(known.sites if known else ())
            if needed := subtree.difference(fragment.skip):
                wanted |= needed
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
            return _from_replicas(view, branch)
        try:
            return await children.run(view, name, list(branch.fragments.values()), terms)
        except ViewOutdated as changed:
            return changed  # The other children may have news too, so they are heard out.
        except NarrowsError as error:
            lost = isinstance(error, Unavailable)
            slow = isinstance(error, TooCostly) and error.facts.get("limit") == "time"
            if terms.allow_partial and (lost or slow):
                return _from_replicas(view, branch)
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
    return await asyncio.to_thread(_assemble, children, len(fragments), asked, outcomes)


def _assemble(
    children: Children,
    fragments: int,
    asked: Sequence[Branch],
    outcomes: Sequence[Contribution | ViewOutdated],
) -> FromBelow:
    below = FromBelow([[] for _ in range(fragments)], [[] for _ in range(fragments)], {})
    damaged = False
    for branch, given in zip(asked, outcomes, strict=True):
        if isinstance(given, ViewOutdated):
            raise given
        below.missing.update(given.missing)
        for (number, fragment), payload in zip(
            branch.fragments.items(), given.payloads, strict=True
        ):
            below.payloads[number] += [payload] if payload else []
            origin = child, key = branch.child.name, fold(fragment.stream)
            sources = replica_sources(fragment, child, given.replicas[key])
            below.sources[number] += sources
            damaged |= children.discard_damaged(origin, sources)
    if damaged:
        raise ViewOutdated("Replicas keep failing their checksums. Check this site's disk.")
    return below


def _from_replicas(view: View, branch: Branch) -> Contribution:
    name = branch.child.name
    keys = {fold(fragment.stream) for fragment in branch.fragments.values()}
    held = {key: view.held.get((name, key), Held()) for key in keys}
    marks = [one.complete_until if one.live else None for one in held.values()]
    until = None if None in marks else min(mark for mark in marks if mark is not None)
    return Contribution(
        [b""] * len(branch.fragments),
        {key: one.live for key, one in held.items()},
        {site: until if site == name else None for site in branch.sites},
    )


def _unreachable(sites: Sequence[str], reason: str) -> Unavailable:
    return Unavailable(
        f"The query needs sites that are out of reach: {', '.join(sorted(sites))}.{reason} "
        "Try again later, or set allow_partial.",
        missing_sites=sorted(sites),
    )
