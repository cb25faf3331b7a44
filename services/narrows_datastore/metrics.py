"""The datastore's metrics. No label holds a name but a child's, so their number is bounded."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from narrows.model.errors import FAILURES
from narrows_datastore.replication.stalls import Stalls


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"narrows_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"narrows_{name}", meaning, registry=registry)

        self.rows_written = counter("rows_written", "Rows acknowledged.")
        self.log_syncs = counter("log_syncs", "Groups of writes committed, each with one sync.")
        self.writes_refused = counter("writes_refused", "Writes refused, in whole or part.", "why")
        self.rows_refused = counter(
            "rows_refused", "Lines of line protocol, and Prometheus's samples, that were refused."
        )
        self.write_letters = counter(
            "write_dead_letters", "Dead letters of those, and of unreadable bodies.", "outcome"
        )
        self.not_stored = counter(
            "remote_write_ignored", "What Prometheus sent that has no place here.", "what"
        )
        self.open_bytes = gauge("open_bytes", "Memory held by rows that are not sealed.")
        self.partitions = gauge("partitions", "This site's own partitions.")
        self.data_bytes = gauge("data_bytes", "Disk held by this site's own rows.")
        self.data_quota = gauge("data_quota_bytes", "The disk that they may hold, or 0.")
        self.steps = counter(
            "maintenance_steps", "Steps of the background work.", "step", "outcome"
        )
        self.queries = counter("queries", "Queries asked of this site.", "outcome")
        self.query_seconds = Histogram(
            "narrows_query_seconds", "The time that queries took.", registry=registry
        )
        self.query_workers = gauge("query_workers", "Query worker processes.")
        self.replica_bytes = gauge("replica_bytes", "Disk held by replicas.")
        self.replica_quota = gauge("replica_quota_bytes", "The disk that replicas may hold.")
        self.evictions = counter("replica_evictions", "Replicas evicted to keep within the quota.")
        self.copied = counter("replica_copied_bytes", "What copies from below have cost.")
        self.replica_saved = counter(
            "replica_saved_bytes", "Result bytes that replicas have spared."
        )
        self.unappraised = counter("replica_reads_unappraised", "Reads left out of those savings.")
        self.remembered_bytes = gauge("remembered_bytes", "Memory held by remembered aggregates.")
        self.topk_lists = counter("topk_lists", "Results that a top-k asked to hold.", "outcome")
        self.topk_held_bytes = gauge("topk_held_bytes", "Memory held by those.")
        self.transfers = counter("transfers", "Partitions fetched from below.", "outcome")
        self.tables = gauge("tables", "Reference tables at this site.")
        self.table_bytes = gauge("table_bytes", "Their size, as their limits count it.")
        self.tables_behind = gauge("tables_behind", "Handed-down tables that a site below lacks.")
        self.tables_sent = counter("tables_sent", "Tables sent to children.", "outcome")
        self.tables_sent_bytes = counter("tables_sent_bytes", "What those that arrived have cost.")
        self.stalls = Stalls()
        registry.register(self.stalls)
        # A series that first appears at 1 shows no increase, and so fires no alert.
        for why in ("bad_input", "unavailable"):
            self.writes_refused.labels(why)
        for outcome in ("kept", "cut", "lost"):
            self.write_letters.labels(outcome)
        for what in ("exemplars", "metadata"):
            self.not_stored.labels(what)
        for outcome in ("whole", "partial", *FAILURES):
            self.queries.labels(outcome)
        for outcome in ("held", "no_room"):
            self.topk_lists.labels(outcome)
        for outcome in ("done", "failed"):
            self.transfers.labels(outcome)
            self.tables_sent.labels(outcome)
            for step in ("seal", "compaction", "ageing", "merging", "rollup"):
                self.steps.labels(step, outcome)
