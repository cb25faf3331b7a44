"""The metrics of arrows between sites."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from narrows_analytics.journal import LINK
from narrows_analytics.spread.branches import Branches
from narrows_analytics.spread.notes import UP


class ArrowMetrics(Collector):
    def __init__(self, branches: Branches) -> None:
        self._branches = branches

    def collect(self) -> Iterator[Metric]:
        labels = ["pipeline", "child"]
        up = GaugeMetricFamily(
            "narrows_arrow_up", "1 while a child's rows can come.", labels=labels
        )
        rows = CounterMetricFamily("narrows_arrow_rows", "Rows that have come.", labels=labels)
        size = CounterMetricFamily(
            "narrows_arrow_link_bytes", "Its bytes on the link.", labels=labels
        )
        backlog = GaugeMetricFamily(
            "narrows_arrow_backlog_bytes", "What the parent has yet to take.", labels=labels[:1]
        )
        for branch in list(self._branches.by_key.values()):
            if UP in branch.journal.cursors:
                backlog.add_metric([branch.name], branch.journal.backlog(UP, LINK))
            for child, carrier in list(branch.carriers.items()):
                up.add_metric([branch.name, child], carrier.silent_s is None)
                rows.add_metric([branch.name, child], carrier.rows)
                size.add_metric([branch.name, child], carrier.link_bytes)
        yield from (up, rows, size, backlog)
