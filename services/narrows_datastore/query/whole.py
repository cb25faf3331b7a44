"""Fragments with a step need each site's rows in one place: at that site if it can be, else here.

It cannot be where the site is not heard, or where some of its rows survive only as replicas. For
those sites the fragment's scans are asked for as plain rows, and the step runs on them here.
So it does for all sites if the step would spare no row, since plain rows use and earn replicas.
"""

from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import replace

from narrows.model.link import Site
from narrows.model.names import TIME, fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import Input
from narrows_datastore.replication.replica import Held
from narrows_datastore.steps import Windows
from narrows_datastore.view import View


def computed_here(view: View, sites: Sequence[Site], fragment: Fragment) -> set[str]:
    """The sites below for which this one runs the fragment's step, as far as is known yet."""
    archived = {site for scan in fragment.scans for site in view.schemas(fold(scan.stream)).kept}
    spares_none = _keeps_every_row(fragment)
    return archived | {
        site.name
        for site in sites
        if spares_none
        or not site.connected
        or all(_is_replicated(view, site.name, scan) for scan in fragment.scans)
    }


def spread(view: View, sites: Sequence[Site], fragments: Sequence[Fragment]) -> list[Fragment]:
    """What to ask for: each fragment, followed by its scans if it has a step."""
    asked = []
    for fragment in fragments:
        if fragment.step is None:
            asked.append(fragment)
        else:
            here = computed_here(view, sites, fragment)
            others = {site.name for site in sites} - here
            asked += [fragment.without(here), *(scan.without(others) for scan in fragment.scans)]
    return asked


def for_unheard(
    view: View, sites: Sequence[Site], asked: Sequence[Fragment], unheard: Set[str]
) -> list[Fragment]:
    """In the places of `asked`, what to ask for where sites have turned out not to run a step.

    It is empty if none did.
    """
    archived = (site for one in asked for site in view.schemas(fold(one.stream)).kept)
    everyone = {view.site, *(site.name for site in sites), *archived, *(s for s, _ in view.held)}
    again = [fragment.without(everyone) for fragment in asked]
    needed = False
    for number, fragment in enumerate(asked):
        if fragment.step and (late := unheard - set(fragment.skip)):
            needed = True
            for place, scan in enumerate(fragment.scans, number + 1):
                again[place] = scan.without(everyone - late)
    return again if needed else []


def joined(first: Input, second: Input) -> Input:
    return replace(
        first,
        sources=first.sources + second.sources,
        payloads=first.payloads + second.payloads,
        notes=first.notes + second.notes,
    )


def gathered(inputs: Collection[Input]) -> Iterator[Input]:
    """The inverse of `spread`: one input for each of the plan's fragments."""
    rest = iter(inputs)
    for one in rest:
        scans = one.fragment.scans if one.fragment.step else ()
        yield replace(one, parts=tuple(next(rest) for _ in scans))


def _keeps_every_row(fragment: Fragment) -> bool:
    """Whether its result has a row for each row that its scan gives."""
    if fragment.step is None:
        return True
    reduces = fragment.filters or fragment.grouped or fragment.limit is not None
    only_adds_columns = isinstance(fragment.step, Windows) and not reduces
    return only_adds_columns and all(map(_keeps_every_row, fragment.inputs))


def _is_replicated(view: View, site: str, scan: Fragment) -> bool:
    """Whether the replicas here had all of the scan's time range, when last checked."""
    until = view.held.get((site, fold(scan.stream)), Held()).complete_for(scan.reads)
    ends = (bound.high for bound in scan.bounds if bound.column == TIME)
    return until is not None and any(isinstance(end, int) and end <= until for end in ends)
