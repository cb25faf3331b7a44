"""Runs fragments on every child that they concern, and accounts for those that cannot answer."""

import asyncio
from collections.abc import Sequence

from narrows.model.errors import NarrowsError, TooCostly, Unavailable
from narrows.model.link import Site
from narrows_datastore.fragment import Fragment
from narrows_datastore.query.assembly import FromBelow, assemble
from narrows_datastore.query.branches import (
    Branch,
    branches,
    from_replicas,
    if_fresh,
    with_forgotten,
)
from narrows_datastore.query.children import Children
from narrows_datastore.query.terms import Contribution, PastAllowance, Terms, ViewOutdated
from narrows_datastore.view import View

_Outcome = Contribution | ViewOutdated | PastAllowance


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
            fresh := if_fresh(view, branch, children.freshness, terms.max_staleness_s)
        ):
            given[name] = fresh
    lost = [s for name, b in concerned.items() if name not in given for s in b.sites if s in down]
    if lost and not terms.allow_partial:
        raise unreachable(lost, "")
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
        assemble, children, view, sites, fragments, concerned, given, terms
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
        # An export asks for less instead of doing without a slow site.
        if terms.allow_partial and (lost or (slow and not terms.bulk)):
            return from_replicas(view, branch, branch.sites)
        if lost and "missing_sites" not in error.facts:
            raise unreachable(branch.sites, f" {error.detail}") from error
        if "site" in error.facts or lost:
            raise
        raise type(error)(f"At site {name!r}: {error.detail}", **error.facts, site=name) from error


def unreachable(sites: Sequence[str], reason: str) -> Unavailable:
    return Unavailable(
        f"The query needs sites that are out of reach: {', '.join(sorted(sites))}.{reason} "
        "Try again later, or set allow_partial.",
        missing_sites=sorted(sites),
    )
