"""Gathers, from the catalogs of a whole subtree, what scans would read and ship. No row moves."""

import asyncio
from collections.abc import Sequence

from narrows.algorithms.slicing import coarsened
from narrows.model.coverage import Coverage
from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.limits import unreachable
from narrows.model.link import Site
from narrows.model.names import fold
from narrows_datastore.messages import MAX_SPANS, ScanAsk, Survey, SurveyAsk
from narrows_datastore.query.branches import Branch, branches
from narrows_datastore.query.children import Children
from narrows_datastore.query.estimate import estimate
from narrows_datastore.query.terms import Terms
from narrows_datastore.view import View


async def survey(
    children: Children,
    view: View,
    sites: Sequence[Site],
    scans: Sequence[ScanAsk],
    terms: Terms,
    *,
    for_parent: bool,
) -> Survey:
    """Raises Unavailable with `missing_sites`, unless the terms allow a partial answer."""
    concerned = branches(view, sites, [one.scan for one in scans])
    down = {site.name for site in sites if not site.connected}
    lost = [site for branch in concerned for site in branch.sites if site in down]
    if lost and not terms.allow_partial:
        raise unreachable(lost, "")
    try:
        async with asyncio.TaskGroup() as group:
            tasks = {
                branch.child.name: group.create_task(_ask(children, view, branch, scans, terms))
                for branch in concerned
            }
    except* NarrowsError as failures:
        raise failures.exceptions[0] from None

    whole = Survey(stopped=[b.child.name for b in concerned if "replication" in b.child.stopped])
    for one in scans:
        above = one.held if for_parent else None
        found = await asyncio.to_thread(estimate, view, children.files, one.scan, above)
        whole.spans += found.spans
        whole.size += round(found.size)
    whole.rows_here = sum(span.rows for span in whole.spans)
    for child, task in tasks.items():
        part = task.result()
        whole.size += part.size
        whole.links |= {**part.links, child: part.size}
        whole.spans += part.spans
        whole.missing += part.missing
        whole.stopped += part.stopped
    whole.spans = await asyncio.to_thread(coarsened, whole.spans, MAX_SPANS)
    return whole


async def _ask(
    children: Children, view: View, branch: Branch, scans: Sequence[ScanAsk], terms: Terms
) -> Survey:
    def claims(one: ScanAsk, site: str) -> list[Coverage]:
        held = view.held.get((site, fold(one.scan.stream)))
        own = [held.coverage] if held and held.coverage and one.reuses else []
        return [*own, *one.held.get(site, ())]

    if not branch.child.connected:
        return Survey(missing=branch.sites)
    asked = [
        ScanAsk(
            scan=scan,
            held={site: held for site in branch.sites if (held := claims(scans[number], site))},
            reuses=scans[number].reuses,
        )
        for number, scan in branch.fragments.items()
    ]
    ask = SurveyAsk(scans=asked, allow_partial=terms.allow_partial, timeout_s=terms.child_s())
    try:
        return await children.survey(branch.child.name, ask, terms)
    except Unavailable as error:
        if terms.allow_partial:
            return Survey(missing=branch.sites)
        if "missing_sites" in error.facts:
            raise
        raise unreachable(branch.sites, f" {error.detail}") from error
