"""The aggregates, for Prometheus."""

import time
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from narrows_gossip.figures import Figures, Shown

_AGGREGATES = "count", "sum", "avg", "min", "max", "stddev"


class GossipMetrics(Collector):
    """It is read in another thread, so it has a copy."""

    def __init__(self, figures: Figures) -> None:
        self._figures, self._sites, self._shown = figures, 1, list[Shown]()

    def refresh(self) -> None:
        self._sites = len(self._figures.sites)
        self._shown = [*self._figures.shown(time.time()).values()]

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "narrows_gossip_sites", "Sites that are heard, with this one.", self._sites
        )
        values = GaugeMetricFamily(
            "narrows_gossip_value", "An aggregate of the fleet.", labels=["name", "aggregate"]
        )
        ages = GaugeMetricFamily(
            "narrows_gossip_age_seconds", "The age of a figure's oldest value.", labels=["name"]
        )
        for one in self._shown:
            ages.add_metric([one.name], one.age_s or 0)
            for aggregate in _AGGREGATES:
                values.add_metric([one.name, aggregate], getattr(one, aggregate))
        yield from (values, ages)
