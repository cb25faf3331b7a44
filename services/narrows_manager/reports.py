"""The key metrics of every site below, as each last reported them."""

import asyncio
import logging
import time
from collections.abc import Iterator
from typing import Annotated

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field, ValidationError

from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.link import MAX_SITES, REPORT, Site
from narrows.runtime.remote import Remote
from narrows_manager.key_metrics import KEY_METRICS, KeyFigures, bounded

log = logging.getLogger(__name__)

_ANSWER_WITHIN_S = 30
_MAX_ANSWER_BYTES = 4 * 2**20
_RETRY_S = 1

Figure = Annotated[int, Field(ge=0, lt=2**63)]


class SiteReport(BaseModel):
    site: str
    age_s: Figure = 0
    metrics: dict[str, dict[str, Figure]]


class Answer(BaseModel):
    reports: list[SiteReport] = Field(max_length=MAX_SITES + 1)


class Reports(Collector):
    def __init__(self, remote: Remote, interval_s: float) -> None:
        self._remote = remote
        self._interval_s = interval_s
        self._sites: dict[str, Site] = {}
        # By site, when its figures were read. Replaced on each change, as scrapes run in threads.
        self._held: dict[str, tuple[float, KeyFigures]] = {}

    def held(self) -> list[SiteReport]:
        now = time.monotonic()
        return [
            SiteReport(site=site, age_s=int(now - read_at), metrics=figures)
            for site, (read_at, figures) in sorted(self._held.items())
        ]

    async def run(self) -> None:
        version, asking = None, dict[str, asyncio.Task[None]]()
        async with asyncio.TaskGroup() as group:
            while True:
                try:
                    tree = await self._remote.sites(version, wait_s=300)
                except Unavailable:
                    version = None
                    await asyncio.sleep(_RETRY_S)
                    continue
                version, self._sites = tree.version, {site.name: site for site in tree.sites}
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
        answer, now = await asyncio.to_thread(Answer.model_validate_json, content), time.monotonic()
        self._held = self._held | {
            report.site: (now - report.age_s, bounded(report.metrics))
            for report in answer.reports
            if report.site in self._sites and self._sites[report.site].via == child
        }
