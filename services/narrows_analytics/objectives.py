"""Which boxes miss the response time or the queue length that they state."""

from collections import Counter

from narrows_analytics.run import Run
from narrows_analytics.sources import POLL_S


def missed(run: Run) -> dict[str, str]:
    """By box. All boxes commit together, so rows wait for each as long as for the slowest."""
    wait_s, came, found = max(0, run.lag_s - 2 * POLL_S), Counter[str](), {}
    for task in run.figures.tasks.values():
        came.update(dict.fromkeys(task.task.split("+"), task.rows_in))
    for name, box in run.pipeline.boxes.items():
        waiting = wait_s * came[name] / max(POLL_S, run.figures.age_s - wait_s)
        if box.response_time and wait_s > box.response_time:
            found[name] = f"Rows have waited {wait_s:.1f} s, past its response_time."
        elif box.queue_length and waiting > box.queue_length:
            found[name] = f"About {waiting:,.0f} rows wait, past its queue_length."
    return found
