"""The triggers' metrics. Each trigger's own figures are in its status."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"narrows_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"narrows_{name}", meaning, registry=registry)

        self.firings = counter("firings", "Firings and resolutions, by origin.", "origin")
        self.deliveries = counter("firing_deliveries", "Attempts to deliver.", "sink", "outcome")
        self.queued = gauge("firings_queued", "Deliveries that have yet to succeed.")
        self.firing = gauge("trigger_series_firing", "Series that are firing, over all triggers.")
        self.failed = gauge("triggers_failed", "Triggers that are judging no rows, for a fault.")
        self.late_rows = counter("trigger_late_rows", "Rows that came too late to change a state.")
        self.dead_letters = counter("trigger_dead_letters", "Dead letters of triggers.")
        self.lag = Histogram(
            "narrows_trigger_lag_seconds",
            "From a commit until its rows are judged and their firings stored.",
            registry=registry,
        )
        for origin in ("here", "below"):
            self.firings.labels(origin)
        for sink in ("webhook", "stream", "controller"):
            for outcome in ("done", "failed", "refused"):
                self.deliveries.labels(sink, outcome)
