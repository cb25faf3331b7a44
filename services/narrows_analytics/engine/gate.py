"""Runs a task's operator on the rows that the plan leaves, and that it has time for."""

import time
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import Progress
from narrows.algorithms.shedding.guard import Cost, allowed_s
from narrows.model.pipelines import KEPT
from narrows_analytics.engine.aggregate import Aggregate
from narrows_analytics.engine.arrows import Trail
from narrows_analytics.engine.batch import KEY, Batch, hashes, joined, with_kept
from narrows_analytics.engine.chain import Chain
from narrows_analytics.engine.node import Node
from narrows_analytics.engine.operator import Operator
from narrows_analytics.engine.sieve import Sieve
from narrows_analytics.engine.source import Reader
from narrows_analytics.engine.time_windows import TimeWindows
from narrows_analytics.messages import Pace, TaskFigures

# A row that was sure to stay must still tell its window that others have gone.
_NEARLY_ALL = 0.999999


class Gate:
    """One for each task. It counts into the figures of the epoch."""

    def __init__(self, node: Node, operator: Operator, random: np.random.Generator) -> None:
        self.trail = Trail()
        """Of the batch in hand."""
        self._node, self._operator, self._cost = node, operator, Cost()
        self._planned, self._guarding = (
            [Sieve(operator.bench, choice, random) for choice in node.dropping.choices]
            for _ in range(2)
        )
        self._rested_since = time.monotonic()

    def read(self, reader: Reader, keep: float, before: Progress, figures: TaskFigures) -> Batch:
        """Every row moves the watermark. Reading it is no waste, as no policy could save that."""
        batch, self.trail = reader.process([], before, before), Trail()
        figures.rows_in = len(batch.rows)
        return self._sift(self._planned, [batch], keep, before, figures)[0] if keep < 1 else batch

    def process(
        self,
        batches: Sequence[Batch],
        keep: float,
        pace: Pace | None,
        marks: tuple[Progress, Progress],
        figures: TaskFigures,
    ) -> Batch:
        """`marks` is the inputs' progress without and with the batches."""
        before, figures.rows_in = marks[0], _count(batches)
        if pace is None:
            return self._call(batches, marks, figures)
        began = time.monotonic()
        batches = self._sift(self._planned, batches, keep, before, figures)
        rested_s = began - self._rested_since
        within_s = allowed_s(pace.delay_s, began - pace.arrived_at, pace.span_s, rested_s)
        made = []
        while (size := self._cost.to_try(_count(batches), within_s, began)) < _count(batches):
            tried, batches = _split(batches, size)
            made.append(self._call(tried, (before, before), figures))
        left_s = max(within_s / 2, within_s - figures.work_s)
        if (share := self._cost.share_within(_count(batches), left_s)) < 1:
            planned = figures.dropped
            batches = self._sift(self._guarding, batches, share, before, figures)
            figures.dropped_unplanned = figures.dropped - planned
        made.append(self._call(batches, marks, figures))
        self._rested_since = time.monotonic()
        return _in_turn(made)

    def _sift(
        self,
        sieves: Sequence[Sieve],
        batches: Sequence[Batch],
        keep: float,
        before: Progress,
        figures: TaskFigures,
    ) -> list[Batch]:
        sifted = []
        for sieve, batch in zip(sieves, batches, strict=True):
            rows, self.trail = sieve.sift(batch.rows, keep, self.trail, before.watermark)
            sifted.append(batch._replace(rows=rows))
        if dropped := _count(batches) - _count(sifted):
            earlier_s = self.trail.work_s - figures.work_s
            wasted_s = earlier_s * dropped / (figures.rows_in - figures.dropped)
            self.trail = self.trail._replace(work_s=self.trail.work_s - wasted_s)
            figures.dropped += dropped
            figures.wasted_s += wasted_s
        return sifted

    def _call(
        self, batches: Sequence[Batch], marks: tuple[Progress, Progress], figures: TaskFigures
    ) -> Batch:
        operator, began = self._operator, time.monotonic()
        if isinstance(operator, TimeWindows):
            operator.cut(self.trail.cuts)
        batch = operator.process(list(map(self._fitted, batches, self._node.bound)), *marks)
        if self._node.dropping.sheds == "never":
            return batch
        now = time.monotonic()
        work_s = self._cost.note(_count(batches), now - began, now)
        self.trail = self.trail._replace(work_s=self.trail.work_s + work_s)
        figures.work_s += work_s
        return batch

    def _fitted(self, batch: Batch, bound: pa.Schema) -> Batch:
        """Without the columns that came only to choose the rows by."""
        rows, operator = batch.rows, self._operator
        if self._node.dropping.sheds == "never" or isinstance(operator, Chain):
            return batch
        rows = rows.select([name for name in rows.column_names if name in (KEY, *bound.names)])
        if self.trail.is_shed and isinstance(operator, Aggregate):
            rows = with_kept(rows, np.minimum(np.asarray(rows[KEPT]), _NEARLY_ALL))
        return batch._replace(rows=rows)


def _count(batches: Sequence[Batch]) -> int:
    return sum(len(batch.rows) for batch in batches)


def _split(batches: Sequence[Batch], size: int) -> tuple[list[Batch], list[Batch]]:
    """The first rows, with all retractions, and the rest."""
    first, rest = [], []
    for batch in batches:
        first.append(batch._replace(rows=batch.rows[:size]))
        rest.append(Batch(batch.rows[size:]))
        size -= len(first[-1].rows)
    return first, rest


def _in_turn(made: Sequence[Batch]) -> Batch:
    """As one batch, whose retractions go before its rows."""
    whole, *later = made
    for batch in later:
        rows = whole.rows
        if len(batch.retracted):
            rows = rows.filter(~np.isin(hashes(rows), hashes(batch.retracted)))
        retracted = joined([whole.retracted, batch.retracted])
        whole = Batch(joined([rows, batch.rows]), retracted, batch.progress)
    return whole
