"""The topk service's metrics."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from narrows.model.errors import FAILURES, NarrowsError, failure_of
from narrows_topk.coordinator import Outcome


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"narrows_topk_{name}", meaning, labels, registry=registry)

        self.running = Gauge("narrows_topk_running", "Top-ks under way.", registry=registry)
        self._runs = counter("runs", "Top-ks, asked directly or by a query.", "outcome")
        self._link_bytes = counter("link_bytes", "What those that were answered put on the links.")
        self._rounds = Histogram(
            "narrows_topk_rounds", "The rounds they took.", buckets=(1, 2, 3, 4), registry=registry
        )
        self._seconds = Histogram("narrows_topk_seconds", "The time they took.", registry=registry)
        for outcome in ("exact", "approximate", "partial", *FAILURES):
            self._runs.labels(outcome)

    @contextmanager
    def counting_failures(self) -> Iterator[None]:
        try:
            yield
        except NarrowsError as error:
            self._runs.labels(failure_of(error)).inc()
            raise

    def count(self, outcome: Outcome, started: float) -> None:
        """`started` is on the performance counter."""
        proof = "exact" if outcome.ranking.highs is None else "approximate"
        self._runs.labels("partial" if outcome.progress.missing else proof).inc()
        self._link_bytes.inc(outcome.progress.link_bytes)
        self._rounds.observe(outcome.progress.rounds)
        self._seconds.observe(time.perf_counter() - started)
