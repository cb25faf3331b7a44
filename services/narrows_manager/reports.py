"""The key metrics of every site below, as each last reported them."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.link import MAX_SITES, REPORT, LinkBytes, Site
from narrows.runtime.folder import write_durably
from narrows.runtime.remote import Remote
from narrows_manager.key_metrics import FORWARDING, KEY_METRICS, bounded, to_digits

log = logging.getLogger(__name__)

_ANSWER_WITHIN_S = 30
_MAX_ANSWER_BYTES = 4 * 2**20
_SAVE_EVERY_S = 300

Figure = Annotated[int, Field(ge=0, lt=2**63)]


class SiteReport(BaseModel):
    site: str
    age_s: Figure = 0
    metrics: dict[str, dict[str, Figure]]
    children: list[Site] = Field([], max_length=MAX_SITES)
    """What only it knows of its direct children."""


class Answer(BaseModel):
    reports: list[SiteReport] = Field(max_length=MAX_SITES + 1)


_HELD = TypeAdapter(dict[str, tuple[float, SiteReport]])


class Reports(Collector):
    def __init__(self, remote: Remote, interval_s: float) -> None:
        self._remote = remote
        self._interval_s = interval_s
        self._sites: dict[str, Site] = {}
        self._metered: list[Site] = []
        # By site, when its report was made. Replaced on each change, as scrapes run in threads.
        self._held: dict[str, tuple[float, SiteReport]] = {}

    def held(self) -> list[SiteReport]:
        now = time.time()
        return [
            report.model_copy(update={"age_s": max(0, int(now - made_at))})
            for _, (made_at, report) in sorted(self._held.items())
        ]

    def forwarding_bytes(self) -> dict[str, int]:
        return forwarding_bytes(self._sites, self.held())

    async def children(self) -> list[Site]:
        """Rounded, so that they read the same from one report to the next."""
        try:
            tree = await self._remote.sites(suspect=True)
        except Unavailable:
            return []
        return [_steady(site) for site in tree.sites if site.via == site.name]

    async def keep_in(self, path: Path) -> None:
        """So that a site that is away keeps its last figures across a restart."""
        with suppress(OSError, ValidationError):
            self._held = _HELD.validate_json(await asyncio.to_thread(path.read_bytes)) | self._held
        saved = self._held
        try:
            while True:
                await asyncio.sleep(_SAVE_EVERY_S)
                if saved != (saved := self._held):
                    await asyncio.to_thread(_save, path, saved)
        finally:
            if saved != self._held:
                await asyncio.to_thread(_save, path, self._held)

    async def run(self) -> None:
        asking = dict[str, asyncio.Task[None]]()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_reading_meters())
            async for tree, _ in self._remote.trees():
                self._metered = tree.sites
                self._sites = {site.name: site for site in tree.sites}
                self._held = {name: one for name, one in self._held.items() if name in self._sites}
                children = {one.name for one in tree.sites if one.via == one.name and one.connected}
                for child in set(asking) - children:
                    asking.pop(child).cancel()
                for child in children - set(asking):
                    asking[child] = group.create_task(self._keep_asking(child))

    def collect(self) -> Iterator[Metric]:
        reports = self.held()
        ages = GaugeMetricFamily(
            "narrows_site_report_age_seconds", "The age of a site's figures.", labels=["site"]
        )
        for report in reports:
            ages.add_metric([report.site], report.age_s)
        yield ages
        for metric in KEY_METRICS:
            kind = CounterMetricFamily if metric.name.endswith("_total") else GaugeMetricFamily
            labels = ["site", *filter(None, [metric.renamed or metric.label])]
            family = kind(f"narrows_site_{metric.name}", metric.meaning, labels=labels)
            for report in reports:
                for label, value in report.metrics.get(metric.name, {}).items():
                    family.add_metric([report.site, label][: len(labels)], value)
            yield family
        saved = GaugeMetricFamily(
            "narrows_site_saved_bytes",
            "What forwarding all rows over a site's uplink would have cost, less what it carried.",
            labels=["site"],
        )
        for site, size in saved_bytes(self._sites, self._metered, reports).items():
            saved.add_metric([site], size)
        yield saved

    async def _keep_reading_meters(self) -> None:
        while True:
            await asyncio.sleep(self._interval_s)
            with suppress(Unavailable):
                self._metered = (await self._remote.sites()).sites

    async def _keep_asking(self, child: str) -> None:
        while True:
            try:
                await self._ask(child)
            except (NarrowsError, ValidationError) as error:
                log.debug("Site %r gave no report: %s", child, error)
            await asyncio.sleep(self._interval_s)

    async def _ask(self, child: str) -> None:
        async with self._remote.call(child, REPORT, b"", timeout_s=_ANSWER_WITHIN_S) as reply:
            content = await reply.read(_MAX_ANSWER_BYTES)
        answer, now = await asyncio.to_thread(Answer.model_validate_json, content), time.time()
        self._held = self._held | {
            report.site: (
                now - report.age_s,
                report.model_copy(update={"metrics": bounded(report.metrics)}),
            )
            for report in answer.reports
            if report.site in self._sites and self._sites[report.site].via == child
        }


def forwarding_bytes(tree: Mapping[str, Site], reports: list[SiteReport]) -> dict[str, int]:
    """By site: what forwarding its rows, and all those below it, would cost on its uplink."""
    forwarding = Counter[str]()
    for report in reports:
        if (own := report.metrics.get(FORWARDING.name, {}).get("")) is None:
            continue
        name, path = report.site, set[str]()
        while name in tree and name not in path:
            path.add(name)
            name = tree[name].parent
        forwarding.update(dict.fromkeys(path, own))
    return forwarding


def saved_bytes(
    tree: Mapping[str, Site], metered: Iterable[Site], reports: list[SiteReport]
) -> dict[str, int]:
    """By site: its `forwarding_bytes`, less the meter of its uplink."""
    forwarding = forwarding_bytes(tree, reports)
    deeper = [
        child
        for report in reports
        for child in report.children
        if child.name in tree and tree[child.name].parent == report.site
    ]
    return {
        site.name: forwarding[site.name] - site.link_bytes.total
        for site in [*deeper, *metered]
        if site.link_bytes and site.name in forwarding
    }


def _steady(site: Site) -> Site:
    meter = (site.link_bytes or LinkBytes()).model_dump()
    # An older parent cannot read this purpose, so it is named only where it is in use.
    unused = set() if any(counts.get("pipeline") for counts in meter.values()) else {"pipeline"}
    rounded = {
        way: {k: to_digits(v, 2) for k, v in counts.items() if k not in unused}
        for way, counts in meter.items()
    }
    return Site(
        **site.model_dump(include={"name", "parent", "via", "connected", "version"}),
        stopped=[purpose for purpose in site.stopped if purpose not in unused],
        last_contact=None if site.connected else site.last_contact,
        clock_skew_s=None if site.clock_skew_s is None else round(site.clock_skew_s),
        link_bytes=LinkBytes.model_validate(rounded),
    )


def _save(path: Path, held: dict[str, tuple[float, SiteReport]]) -> None:
    with suppress(OSError):
        write_durably(path, _HELD.dump_json(held, exclude_defaults=True))
