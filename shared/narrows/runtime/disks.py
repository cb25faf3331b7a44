"""The room on the disk of each service's folder."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector


class DiskMetrics(Collector):
    def __init__(self, folders: Mapping[str, Path]) -> None:
        self._folders = folders

    def collect(self) -> Iterator[Metric]:
        free = GaugeMetricFamily("narrows_disk_free_bytes", "Room left.", labels=["service"])
        size = GaugeMetricFamily("narrows_disk_size_bytes", "The disk's size.", labels=["service"])
        for service, folder in self._folders.items():
            with suppress(OSError):
                usage = shutil.disk_usage(folder)
                free.add_metric([service], usage.free)
                size.add_metric([service], usage.total)
        yield from (free, size)
