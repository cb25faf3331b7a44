"""Runs fragments on every child that they concern, and accounts for those that cannot answer."""

import asyncio
from collections.abc import Sequence

from narrows.model.errors import NarrowsError, TooCostly, Unavailable
from narrows.model.limits import unreachable
from narrows.model.link import Site
from narrows_datastore.fragment import Fragment
from narrows_datastore.query.allowances import share_out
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

    async def ask(name: str, max_bytes: int) -> _Outcome:
        return await _ask(children, view, concerned[name], down, terms, max_bytes)

    given |= await share_out([name for name in concerned if name not in given], terms, ask)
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
