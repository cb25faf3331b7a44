"""What a run has done so far, as of its last commit."""

import math
import secrets
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from narrows.algorithms.shedding.inference import BARRIERS
from narrows.model.shedding import task_id
from narrows_analytics.messages import TaskFigures

_TOTALS = (
    *("rows_in", "rows_out", "dropped", "dropped_unplanned", "offered"),
    *("busy_s", "blocked_s", "work_s", "cpu_s", "wasted_s", "offered_s"),
)
_SHEDDING_FOR_S = 10
_DELAYS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 300)


class Figures:
    def __init__(self) -> None:
        self.run = secrets.token_hex(4)
        self.tasks: dict[str, TaskFigures] = {}
        """By id. A commit replaces the dictionary, so that a reader sees one moment."""
        self.delays_s = 0.0
        self._dropped_at = -math.inf
        self._delays = [0] * (len(_DELAYS_S) + 1)
        self._began = time.monotonic()
        self._unfinished, self._offered_at = Counter[str](), dict[str, float]()

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_shedding(self) -> bool:
        return time.monotonic() - self._dropped_at < _SHEDDING_FOR_S

    @property
    def delay_buckets(self) -> list[tuple[str, int]]:
        bounds = [*map(str, map(float, _DELAYS_S)), "+Inf"]
        return list(zip(bounds, accumulate(self._delays), strict=True))

    def resume(self) -> None:
        """The first rows that a new process reads have built up over some unknown time."""
        self._unfinished.clear()
        self._offered_at.clear()

    def add(
        self, epoch: Sequence[TaskFigures], delay_s: float | None, complete_at: float | None
    ) -> None:
        """`complete_at` is when its pages were read, if they held all that the sources had."""
        if delay_s is not None and any(one.rows_in for one in epoch if one.role == "source"):
            self._delays[bisect_left(_DELAYS_S, delay_s)] += 1
            self.delays_s += delay_s
        if any(one.dropped for one in epoch):
            self._dropped_at = time.monotonic()
        tasks = {task_id(one.task, one.instance): one for one in epoch}
        for name, one in tasks.items():
            if one.role in ("source", *BARRIERS):
                self._note_offered(name, one, complete_at)
            if before := self.tasks.get(name):
                for total in _TOTALS:
                    setattr(one, total, getattr(one, total) + getattr(before, total))
                one.sent = {to: rows + before.sent.get(to, 0) for to, rows in one.sent.items()}
        self.tasks = tasks

    def _note_offered(self, name: str, one: TaskFigures, complete_at: float | None) -> None:
        """Rows and their time move together, so a rate is right however seldom batches come."""
        self._unfinished[name] += one.rows_in if one.role == "source" else one.rows_out
        if complete_at is None:
            return
        rows, since = self._unfinished.pop(name), self._offered_at.get(name)
        if rows and since is not None:
            one.offered, one.offered_s = rows, complete_at - since
        if rows:
            self._offered_at[name] = complete_at
