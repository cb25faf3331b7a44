"""The analytics service's metrics."""

import os
from collections.abc import Iterator, Sequence

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from narrows_analytics.passing import Passing
from narrows_analytics.running import Running
from narrows_analytics.supervisor import Supervisor

_Family = type[CounterMetricFamily] | type[GaugeMetricFamily]
_Counter, _Gauge = CounterMetricFamily, GaugeMetricFamily

_TASK = ["pipeline", "task", "number"]
_OF_TASKS: dict[str, tuple[_Family, str, str]] = {
    "rows_in": (_Counter, "rows_in", "Rows that have come to a task."),
    "rows_out": (_Counter, "rows_out", "Rows that it has given."),
    "busy_seconds": (_Counter, "busy_s", "The time that it has worked."),
    "work_seconds": (_Counter, "work_s", "If it may drop, the part that grows with rows."),
    "cpu_seconds": (_Counter, "cpu_s", "The processor time that it has used."),
    "blocked_seconds": (_Counter, "blocked_s", "The time it has waited for a queue."),
    "queued_batches": (_Gauge, "queued", "The batches in its fullest input queue."),
    "queued_seconds": (_Gauge, "queued_s", "How long its last batch waited for it."),
    "state_bytes": (_Gauge, "state_bytes", "The memory of its state."),
    "dropped_rows": (_Counter, "dropped", "Rows that it has shed."),
    "unplanned_dropped_rows": (_Counter, "dropped_unplanned", "Those shed to protect itself."),
    "wasted_seconds": (_Counter, "wasted_s", "The work of earlier tasks on the rows it shed."),
    "offered_rows": (_Counter, "offered", "Rows that a source, a window or a join had to give."),
    "offered_seconds": (_Counter, "offered_s", "The time that those came in."),
}
_SPARED_CORES = 0.5


class Metrics(Collector):
    def __init__(self, supervisor: Supervisor, passing: Passing) -> None:
        self._supervisor, self._passing = supervisor, passing

    def collect(self) -> Iterator[Metric]:
        running = list(self._supervisor.running.values())
        yield from _of_tasks(running)
        yield from _of_pipelines(running)
        yield from _of_outputs(running)
        meaning = "Views and ad hoc queries that someone is attached to."
        yield _Gauge("narrows_pipelines_passing", meaning, len(self._passing.running))
        given = self._supervisor.means.context.settings.pipeline_cores
        cores = given or (os.cpu_count() or 1) - _SPARED_CORES
        yield _Gauge("narrows_pipeline_cores", "What all may use before any sheds.", cores)


def _of_tasks(running: Sequence[Running]) -> Iterator[Metric]:
    tasks = [
        ([one.name, task.task, str(task.instance)], task)
        for one in running
        for task in one.run.figures.tasks.values()
    ]
    for name, (family, member, meaning) in _OF_TASKS.items():
        metric = family(f"narrows_task_{name}", meaning, labels=_TASK)
        for labels, task in tasks:
            metric.add_metric(labels, getattr(task, member))
        yield metric
    meaning = "Its part in the graph, and what it may drop rows for."
    info = _Gauge("narrows_task_info", meaning, labels=[*_TASK, "role", "sheds"])
    sent = _Counter("narrows_task_sent_rows", "Rows on one channel.", labels=[*_TASK, "to"])
    for labels, task in tasks:
        info.add_metric([*labels, task.role, task.sheds], 1)
        for to, rows in task.sent.items():
            sent.add_metric([*labels, to], rows)
    yield from (info, sent)


def _of_pipelines(running: Sequence[Running]) -> Iterator[Metric]:
    labels = ["pipeline"]
    up = _Gauge("narrows_pipeline_up", "1 unless it has stopped.", labels=labels)
    meaning = "How long ago it had last committed all of its sources' rows."
    lag = _Gauge("narrows_pipeline_lag_seconds", meaning, labels=labels)
    meaning = "From the arrival of a batch's oldest row to the commit of its results."
    delay = HistogramMetricFamily("narrows_pipeline_delay_seconds", meaning, labels=labels)
    meaning = "How long this version has run."
    age = _Gauge("narrows_pipeline_age_seconds", meaning, labels=[*labels, "run"])
    for one in running:
        figures = one.run.figures
        up.add_metric([one.name], not one.run.error)
        lag.add_metric([one.name], one.run.lag_s)
        delay.add_metric([one.name], figures.delay_buckets, figures.delays_s)
        age.add_metric([one.name, figures.run], figures.age_s)
    yield from (up, lag, delay, age)


def _of_outputs(running: Sequence[Running]) -> Iterator[Metric]:
    labels = ["pipeline", "output", "sink"]
    rows = _Counter("narrows_output_rows", "Rows delivered.", labels=labels)
    backlog = _Gauge("narrows_output_backlog_bytes", "What is yet to be delivered.", labels=labels)
    for one in running:
        for each in one.deliveries:
            rows.add_metric([one.name, each.output, each.kind], each.delivered)
            backlog.add_metric([one.name, each.output, each.kind], each.backlog)
    yield from (rows, backlog)
