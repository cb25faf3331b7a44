"""The site's pipelines, as its metrics show them."""

import math
from collections import defaultdict
from typing import cast, get_args

from narrows.algorithms.shedding.inference import Counts, Reading, Role, TaskReading
from narrows.backends.metrics import MetricSource
from narrows.model.names import fold
from narrows.model.shedding import Sheds, task_id

_CORES, _AGE, _TASK = "narrows_pipeline_cores", "narrows_pipeline_age_seconds", "narrows_task_info"
_DELAYS = "narrows_pipeline_delay_seconds_count", "narrows_pipeline_delay_seconds_sum"
_QUEUED, _CHANNEL = "narrows_task_queued_seconds", "narrows_task_sent_rows_total"
# In the order of Counts.
_COUNTS = [
    f"narrows_task_{name}_total"
    for name in (
        *("rows_in", "dropped_rows", "rows_out", "busy_seconds", "work_seconds", "cpu_seconds"),
        *("offered_rows", "offered_seconds"),
    )
]
_LABELS = "pipeline", "task", "number", "run", "role", "sheds", "to"


async def read_pipelines(source: MetricSource) -> tuple[dict[str, Reading], float]:
    """By folded name, and the cores that they may use. A figure that is missing is NaN."""
    metrics = [_CORES, _AGE, _TASK, _QUEUED, _CHANNEL, *_DELAYS, *_COUNTS]
    found = await source.snapshot(metrics, _LABELS)

    def value(metric: str, *labels: str) -> float:
        return found[metric].get((*labels, *[""] * (len(_LABELS) - len(labels))), math.nan)

    sent = defaultdict[tuple[str, ...], dict[str, float]](dict)
    for (*task, _, _, _, to), rows in found[_CHANNEL].items():
        sent[tuple(task)][to] = rows
    tasks = defaultdict[str, dict[str, TaskReading]](dict)
    for pipeline, box, number, _, role, sheds, _ in found[_TASK]:
        if role in get_args(Role) and sheds in get_args(Sheds):
            own = pipeline, box, number
            counts = Counts(*(value(metric, *own) for metric in _COUNTS))
            tasks[pipeline][task_id(box, number)] = TaskReading(
                box, cast(Role, role), cast(Sheds, sheds), counts, value(_QUEUED, *own), sent[own]
            )
    readings = {
        fold(name): Reading(run, age_s, tasks[name], *(value(one, name) for one in _DELAYS))
        for (name, _, _, run, *_), age_s in found[_AGE].items()
    }
    return readings, cores if (cores := value(_CORES)) > 0 else math.inf
