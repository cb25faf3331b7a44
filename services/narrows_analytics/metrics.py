"""The analytics service's metrics."""

import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from narrows_analytics.passing import Passing
from narrows_analytics.supervisor import Supervisor

_Family = type[CounterMetricFamily] | type[GaugeMetricFamily]

_OF_TASKS: dict[str, tuple[_Family, str, str]] = {
    "rows_in": (CounterMetricFamily, "rows_in", "Rows that a task has taken."),
    "rows_out": (CounterMetricFamily, "rows_out", "Rows that it has given."),
    "busy_seconds": (CounterMetricFamily, "busy_s", "The time that it has worked."),
    "blocked_seconds": (CounterMetricFamily, "blocked_s", "The time it has waited for a queue."),
    "queued_batches": (GaugeMetricFamily, "queued", "The batches in its fullest input queue."),
    "state_bytes": (GaugeMetricFamily, "state_bytes", "The memory of its state."),
}


class Metrics(Collector):
    def __init__(self, supervisor: Supervisor, passing: Passing) -> None:
        self._supervisor, self._passing = supervisor, passing

    def collect(self) -> Iterator[Metric]:
        running = list(self._supervisor.running.values())
        for name, (family, member, meaning) in _OF_TASKS.items():
            labels = ["pipeline", "task", "number"]
            metric = family(f"narrows_task_{name}", meaning, labels=labels)
            for one in running:
                for task in list(one.run.figures.values()):
                    metric.add_metric(
                        [one.name, task.task, str(task.instance)], getattr(task, member)
                    )
            yield metric

        labels = ["pipeline"]
        up = GaugeMetricFamily("narrows_pipeline_up", "1 unless it has stopped.", labels=labels)
        meaning = "How long ago it had last committed all of its sources' rows."
        lag = GaugeMetricFamily("narrows_pipeline_lag_seconds", meaning, labels=labels)
        labels = ["pipeline", "output", "sink"]
        rows = CounterMetricFamily("narrows_output_rows", "Rows delivered.", labels=labels)
        meaning = "What is yet to be delivered."
        backlog = GaugeMetricFamily("narrows_output_backlog_bytes", meaning, labels=labels)
        for one in running:
            up.add_metric([one.name], not one.run.error)
            lag.add_metric([one.name], time.time() - one.run.caught_up_at)
            for each in one.deliveries:
                rows.add_metric([one.name, each.output, each.kind], each.delivered)
                backlog.add_metric([one.name, each.output, each.kind], each.backlog)
        yield from (up, lag, rows, backlog)
        meaning = "Views and ad hoc queries that someone is attached to."
        yield GaugeMetricFamily("narrows_pipelines_passing", meaning, len(self._passing.running))
