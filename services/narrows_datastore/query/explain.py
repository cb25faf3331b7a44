"""EXPLAIN: what runs where."""

from collections.abc import Sequence

from narrows.model.batch import MAX_TIME_US, MIN_TIME_US, rfc3339
from narrows.model.link import Site
from narrows.model.names import TIME, fold, sql_text
from narrows.model.topk import Opening
from narrows.model.wording import counted
from narrows_datastore.fragment import Bound, Fragment
from narrows_datastore.jobs import Plan
from narrows_datastore.query.inputs import readable, replica_sources
from narrows_datastore.query.whole import computed_here
from narrows_datastore.replication.replica import Held
from narrows_datastore.view import View


def explain(plan: Plan, view: View, sites: Sequence[Site]) -> str:
    """A query whose rows are the steps: each one's name, its places and its SQL."""
    steps = []
    for number, (fragment, sql) in enumerate(
        zip(plan.fragments, plan.explained or (), strict=True)
    ):
        here = computed_here(view, sites, fragment) if fragment.step else set()
        wanted = (site for site in sites if site.name not in fragment.skip)
        places = [_place(site, fragment, view, here=site.name in here) for site in wanted]
        if view.own(fold(fragment.stream)) and view.site not in fragment.skip:
            places.insert(0, view.site)
        if fragment.latest_by is not None:
            sql += "  -- reads the index of latest rows"
        elif bounds := fragment.scans[0].bounds:
            sql += f"  -- reads only files with {' and '.join(map(_bound, bounds))}"
        steps.append((f"fragment {number}", ", ".join(places) or "no site", sql))
        if fragment.ranking and any(site.name not in fragment.skip for site in sites):
            steps.append((f"top-k {number}", view.site, _ranking(fragment.ranking)))
    steps.append(("final", view.site, plan.final))
    return "VALUES " + ", ".join(f"({', '.join(map(sql_text, step))})" for step in steps)


def _ranking(opening: Opening) -> str:
    return (
        f"-- topk service, {opening.algorithm}, k = {opening.k}: a site with {opening.min_keys} "
        "groups or more sends only those that may lead"
    )


def _place(site: Site, fragment: Fragment, view: View, *, here: bool) -> str:
    held = view.held.get((site.name, fold(fragment.stream)), Held())
    notes = [] if site.connected else ["out of reach"]
    usable = [] if fragment.is_whole else readable(fragment, held.live)
    if here:
        notes.append(f"computed at {view.site}, from rows")
    elif replicas := len(replica_sources(fragment, site.name, usable)):
        notes.append(f"{counted(replicas, 'replicated file')} read at {view.site}")
    return f"{site.name} ({'; '.join(notes)})" if notes else site.name


def _bound(bound: Bound) -> str:
    def shown(value: float | str) -> str:
        if bound.column == TIME and isinstance(value, int) and MIN_TIME_US <= value <= MAX_TIME_US:
            return rfc3339(value)
        return repr(value) if isinstance(value, str) else f"{value:.10g}"

    low = [] if bound.low is None else [shown(bound.low)]
    high = [] if bound.high is None else [shown(bound.high)]
    return " <= ".join([*low, bound.column, *high])
