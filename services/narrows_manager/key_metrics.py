"""The few metrics that a site reports to its parent, whose Prometheus cannot reach it."""

import asyncio
import math
from dataclasses import dataclass

from narrows.backends.metrics import MetricSource
from narrows.model.names import MAX_NAME_BYTES

Series = dict[str, int]
"""By the value of the metric's one label, or under "" if it has none."""
KeyFigures = dict[str, Series]

MAX_SERIES = 16


@dataclass(frozen=True)
class KeyMetric:
    name: str
    """After `narrows_` at the site itself, and after `narrows_site_` above it."""
    meaning: str
    label: str | None = None
    renamed: str | None = None
    """What the label is called above, where `site` is the site that reports."""
    is_flag: bool = False
    digits: int | None = None
    """The significant digits worth sending. A figure that stays the same compresses to nothing."""


FORWARDING = KeyMetric(
    "forwarding_bytes_total", "What forwarding the site's own rows would have cost.", digits=4
)
KEY_METRICS = [
    KeyMetric("rows_written_total", "Rows acknowledged."),
    FORWARDING,
    KeyMetric("writes_refused_total", "Writes refused, in whole or part.", "why"),
    KeyMetric("queries_total", "Queries asked of the site.", "outcome"),
    KeyMetric("open_bytes", "Memory held by rows that are not sealed.", digits=2),
    KeyMetric("partitions", "The site's own partitions."),
    KeyMetric("replica_bytes", "Disk held by replicas.", digits=3),
    KeyMetric("uncopied_rows", "The site's rows that its parent does not hold.", digits=2),
    KeyMetric("uncopied_bytes", "What those rows take there.", digits=2),
    KeyMetric(
        "replication_lag_seconds", "The age of the oldest partition due to be copied.", digits=2
    ),
    KeyMetric("disk_free_bytes", "Room left on a service's disk.", "service", digits=4),
    KeyMetric("disk_size_bytes", "The size of a service's disk.", "service", digits=4),
    KeyMetric("degraded", "1 while a component is out of use.", "component", is_flag=True),
    KeyMetric("transfer_stalled_seconds", "How long a copy has not advanced.", "site", "child"),
    KeyMetric("bus_backlog", "What is yet to be published on the bus.", "topic"),
]


async def read_key_figures(source: MetricSource) -> KeyFigures:
    async def read(metric: KeyMetric) -> Series:
        found = await source.values(
            f"narrows_{metric.name}", [metric.label] if metric.label else []
        )
        return {"".join(labels): _rounded(metric, value) for labels, value in found.items()}

    found = await asyncio.gather(*map(read, KEY_METRICS))
    return bounded({metric.name: series for metric, series in zip(KEY_METRICS, found, strict=True)})


def bounded(figures: KeyFigures) -> KeyFigures:
    """Only known metrics, and the largest series of each, so no child can flood its parent."""
    kept = {}
    for metric in KEY_METRICS:
        series = {
            label: value
            for label, value in figures.get(metric.name, {}).items()
            if bool(label) == bool(metric.label) and len(label) <= MAX_NAME_BYTES
        }
        if largest := sorted(series, key=lambda label: (-series[label], label))[:MAX_SERIES]:
            kept[metric.name] = {label: series[label] for label in sorted(largest)}
    return kept


def _rounded(metric: KeyMetric, value: float) -> int:
    if metric.is_flag or not math.isfinite(value):
        return int(value > 0)
    return to_digits(value, metric.digits) if metric.digits else round(value)


def to_digits(value: float, digits: int) -> int:
    return round(float(f"{value:.{digits}g}"))
