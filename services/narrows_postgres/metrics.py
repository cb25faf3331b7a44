"""The postgres service's metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"narrows_postgres_{name}", meaning, registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"narrows_postgres_{name}", meaning, labels, registry=registry)

        self.connections = gauge("connections", "Clients that are logged in.")
        self.held_bytes = gauge("held_bytes", "Answers that clients have yet to read.")
        self.logins = counter("logins", "Logins that have succeeded.")
        self.errors = counter("errors", "Refused logins and statements.", "sqlstate")
