"""The broker's Prometheus metrics, read from its meters at each scrape."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from narrows_broker.tree import Tree
from narrows_broker.uplink import Dialler


class LinkMetrics(Collector):
    """A link is labelled with the site at its lower end, so both ends report the same series."""

    def __init__(self, tree: Tree, dialler: Dialler | None) -> None:
        self._tree = tree
        self._dialler = dialler

    def collect(self) -> Iterator[Metric]:
        metered = CounterMetricFamily(
            "narrows_link_bytes",
            "Bytes on a link, framing included.",
            labels=["site", "direction", "purpose"],
        )
        connected = GaugeMetricFamily(
            "narrows_link_connected", "Whether a link is up.", labels=["site"]
        )
        calls = GaugeMetricFamily(
            "narrows_link_open_calls", "Calls in progress on a child's link.", labels=["site"]
        )
        links = []
        for child in self._tree.children():
            link = self._tree.link(child.name)
            links.append((child.name, link is not None, child.meter.link_bytes))
            calls.add_metric([child.name], link.open_calls if link else 0)
        if self._dialler:
            uplink = self._dialler.status()
            links.append((self._tree.site, uplink.connected, uplink.link_bytes))
        for site, is_up, link_bytes in links:
            connected.add_metric([site], is_up)
            for direction, counts in link_bytes.model_dump().items():
                for purpose, count in counts.items():
                    metered.add_metric([site, direction, purpose], count)
        yield from (metered, connected, calls, *self._sites())

    def _sites(self) -> Iterator[Metric]:
        connected = GaugeMetricFamily(
            "narrows_site_connected", "Whether a site below can be reached.", labels=["site"]
        )
        heard = GaugeMetricFamily(
            "narrows_site_last_contact_timestamp_seconds",
            "When a child was last heard.",
            labels=["site"],
        )
        for site in self._tree.sites():
            connected.add_metric([site.name], site.connected)
            if site.last_contact:
                heard.add_metric([site.name], site.last_contact.timestamp())
        yield from (connected, heard)
