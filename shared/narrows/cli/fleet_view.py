"""The part of `narrows status` that has a line for each site."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from rich.filesize import decimal

from narrows.model.link import Budget, Site, Sites

WORDS = ["Site", "Parent", "State", "Version", "Last contact"]
FIGURES = ["Clock", "Lag", "Disk free", "Only there"]

_SPANS = ((86_400, "d"), (3600, "h"), (60, "min"))

Report = Mapping[str, Any]


def completed(tree: Sites, reports: Sequence[Report]) -> list[Site]:
    """Each site below, with what only its own parent knows of it."""
    told = {(r["site"], one["name"]): one for r in reports for one in r.get("children", ())}
    return [
        site
        if site.via == site.name
        else Site.model_validate(
            {**told.get((site.parent, site.name), {}), **site.model_dump(exclude_defaults=True)}
        )
        for site in tree.sites
    ]


def site_rows(sites: Sequence[Site], reports: Sequence[Report]) -> Iterator[list[str]]:
    by_site = {report["site"]: report["metrics"] for report in reports}
    for site in sites:
        figures = by_site.get(site.name, {})
        lag_s = figures.get("replication_lag_seconds", {}).get("")
        only = figures.get("uncopied_bytes", {}).get("")
        yield [
            site.name,
            site.parent,
            _state(site, figures),
            site.version or "",
            _last_contact(site),
            "" if site.clock_skew_s is None else f"{round(site.clock_skew_s, 1) + 0:+} s",
            "" if lag_s is None else span(lag_s),
            _disk(figures),
            "" if only is None else decimal(only),
        ]


def budget_rows(budgets: Sequence[tuple[str, Budget | None]]) -> Iterator[list[str]]:
    for name, budget in budgets:
        for period in budget.periods if budget else ():
            runs_out = f"{period.exhausted_at:%Y-%m-%d %H:%M %Z}" if period.exhausted_at else ""
            sizes = map(decimal, (period.used_bytes, period.limit_bytes))
            yield [name, period.name, f"{period.resets_at:%Y-%m-%d %H:%M %Z}", runs_out, *sizes]


def span(seconds: float) -> str:
    size, unit = next(((size, unit) for size, unit in _SPANS if seconds >= 2 * size), (1, "s"))
    return f"{max(0, seconds) / size:.0f} {unit}"


def _state(site: Site, figures: Mapping[str, Mapping[str, int]]) -> str:
    degraded = [name for name, flag in figures.get("degraded", {}).items() if flag]
    notes = ["connected" if site.connected else "down"]
    notes += [f"{_listed(site.stopped)} held back"] if site.stopped else []
    notes += [f"degraded: {', '.join(degraded)}"] if degraded and site.connected else []
    return "; ".join(notes)


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _last_contact(site: Site) -> str:
    if site.last_contact is None:
        return "now" if site.connected else ""
    return f"{span((datetime.now(UTC) - site.last_contact).total_seconds())} ago"


def _disk(figures: Mapping[str, Mapping[str, int]]) -> str:
    """The fullest of its disks."""
    sizes = figures.get("disk_size_bytes", {})
    disks = [
        (free / sizes[name], free)
        for name, free in figures.get("disk_free_bytes", {}).items()
        if sizes.get(name)
    ]
    return f"{decimal(min(disks)[1])} ({min(disks)[0]:.0%})" if disks else ""
