"""The metrics of elastic workers. Those of a pipeline's views are added to its own."""

import time
from collections import defaultdict
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from narrows_analytics.elastic.agency import Workers
from narrows_analytics.elastic.foreman import Foreman, shown_state

_STATES = "starting", "ready", "backing off", "leaving"
_Family = type[CounterMetricFamily] | type[GaugeMetricFamily]
_Counter, _Gauge = CounterMetricFamily, GaugeMetricFamily
_FAMILIES: dict[str, tuple[_Family, tuple[str, ...], str]] = {
    "workers": (_Gauge, ("box", "state"), "A box's workers."),
    "worker_queued_rows": (_Gauge, ("box",), "The rows that wait for them, also in streams."),
    "worker_rows": (_Counter, ("box",), "The rows that they have answered."),
    "worker_cpu_seconds": (_Counter, ("box",), "The processor time that those took."),
    "worker_crashes": (_Counter, ("box",), "Workers that have ended unasked, or did not start."),
    "scaling_decisions": (_Counter, ("box", "action"), "What the policy has ordered."),
    "scaling_hosts": (_Gauge, ("host",), "1 while the host is leased."),
    "scaling_paid_units": (_Counter, ("host",), "The billing units that have begun there."),
}


class WorkerMetrics(Collector):
    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    def collect(self) -> Iterator[Metric]:
        totals = {name: defaultdict[tuple[str, ...], float](float) for name in _FAMILIES}
        for foreman in self._workers.foremen:
            for name, labels, value in _samples(foreman):
                totals[name][foreman.name, *labels] += value
        for name, (family, names, meaning) in _FAMILIES.items():
            metric = family(f"narrows_{name}", meaning, labels=["pipeline", *names])
            for labels, value in totals[name].items():
                metric.add_metric(labels, value)
            yield metric


def _samples(foreman: Foreman) -> Iterator[tuple[str, tuple[str, ...], float]]:
    """It may run in another thread than the loop's, so it copies what it goes through."""
    for box, post in list(foreman.posts.items()):
        states = [shown_state(seat) for seat in list(post.team.seats)]
        yield from (("workers", (box, state), states.count(state)) for state in _STATES)
        yield "worker_queued_rows", (box,), post.gauge.queued
        yield "worker_rows", (box,), post.team.rows
        yield "worker_cpu_seconds", (box,), post.team.cpu_s
        yield "worker_crashes", (box,), post.team.crashes
    for labels, count in list(foreman.decisions.items()):
        yield "scaling_decisions", labels, count
    paid = foreman.leases.paid(time.monotonic())
    for host in foreman.hosts:
        yield "scaling_hosts", (host,), host in foreman.leases.since
        yield "scaling_paid_units", (host,), paid[host]
