"""The broker's Prometheus metrics, read from its meters at each scrape."""

import math
from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from narrows.model.link import Purpose
from narrows_broker.accounts import Accounts
from narrows_broker.peer_links import PeerLinks
from narrows_broker.tree import Tree
from narrows_broker.uplink import Dialler


class LinkMetrics(Collector):
    """A link is labelled with the site at its lower end, so both ends report the same series."""

    def __init__(self, tree: Tree, accounts: Accounts, dialler: Dialler | None) -> None:
        self._tree = tree
        self._accounts = accounts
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
        yield from (metered, connected, calls, *self._budgets(), *self._terms(), *self._sites())

    def _budgets(self) -> Iterator[Metric]:
        def by_period(name: str, meaning: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"narrows_link_{name}", meaning, labels=["site", "period"])

        counted = CounterMetricFamily(
            "narrows_link_socket_bytes", "Bytes on a link's socket, with headers.", labels=["site"]
        )
        stopped = GaugeMetricFamily(
            "narrows_link_stopped", "Whether a purpose is held back.", labels=["site", "purpose"]
        )
        limit = by_period("budget_bytes", "A link's budget, with its allowances.")
        used = by_period("budget_used_bytes", "What a link has used since its budget was reset.")
        lasts = by_period("budget_lasts_seconds", "Until a budget runs out; +Inf if it will not.")
        children = (self._accounts.find(child.name) for child in self._tree.children())
        for account in filter(None, [self._accounts.uplink, *children]):
            site, budget = account.site, account.budget()
            counted.add_metric([site], budget.socket_bytes)
            for purpose in get_args(Purpose):
                stopped.add_metric([site, purpose], purpose in account.stopped)
            for period in budget.periods:
                labels, end = [site, period.name], period.exhausted_at
                limit.add_metric(labels, period.limit_bytes)
                used.add_metric(labels, period.used_bytes)
                left_s = max(0, (end - account.now()).total_seconds()) if end else math.inf
                lasts.add_metric(labels, left_s)
        yield from (counted, stopped, limit, used, lasts)

    def _terms(self) -> Iterator[Metric]:
        unmetered = GaugeMetricFamily(
            "narrows_link_unmetered", "Whether a child's link is unmetered.", labels=["site"]
        )
        limit = GaugeMetricFamily(
            "narrows_link_rate_limit_bytes_per_second", "A child's rate limit.", labels=["site"]
        )
        for child in self._tree.children():
            if account := self._accounts.find(child.name):
                unmetered.add_metric([account.site], account.policy.unmetered)
                if account.bytes_per_s:
                    limit.add_metric([account.site], account.bytes_per_s)
        yield from (unmetered, limit)

    def _sites(self) -> Iterator[Metric]:
        connected = GaugeMetricFamily(
            "narrows_site_connected", "Whether a site below can be reached.", labels=["site"]
        )
        heard = GaugeMetricFamily(
            "narrows_site_last_contact_timestamp_seconds",
            "When a child was last heard.",
            labels=["site"],
        )
        skew = GaugeMetricFamily(
            "narrows_site_clock_skew_seconds", "A child's clock minus this site's.", labels=["site"]
        )
        for site in self._tree.sites():
            if site.clock_skew_s is not None:
                skew.add_metric([site.name], site.clock_skew_s)
            connected.add_metric([site.name], site.connected)
            if site.last_contact:
                heard.add_metric([site.name], site.last_contact.timestamp())
        yield from (connected, heard, skew)


class PeerMetrics(Collector):
    def __init__(self, links: PeerLinks) -> None:
        self._links = links

    def collect(self) -> Iterator[Metric]:
        metered = CounterMetricFamily(
            "narrows_peer_bytes",
            "Bytes on the links to a peer, framing included.",
            labels=["peer", "direction"],
        )
        connected = GaugeMetricFamily(
            "narrows_peer_connected", "Whether a peer is linked.", labels=["peer"]
        )
        for peer in self._links.peers():
            metered.add_metric([peer.name, "sent"], peer.sent_bytes)
            metered.add_metric([peer.name, "received"], peer.received_bytes)
            connected.add_metric([peer.name], peer.connected)
        yield from (metered, connected)
