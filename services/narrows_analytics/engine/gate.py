"""Runs a task's operator on the rows that the plan leaves, and that it has time for."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import Progress
from narrows.algorithms.shedding.guard import Cost, allowed_s
from narrows_analytics.engine.arrows import Trail
from narrows_analytics.engine.batch import KEY, Batch, hashes, joined
from narrows_analytics.engine.chain import Chain
from narrows_analytics.engine.node import Node
from narrows_analytics.engine.operator import Operator
from narrows_analytics.engine.sieve import RowSieve, Shares, WindowSieve
from narrows_analytics.engine.source import Reading
from narrows_analytics.engine.time_windows import TimeWindows
from narrows_analytics.messages import Pace, TaskFigures

_MOST_TRIES = 12
_LEAST_PIECE_S, _LEAST_PIECE_ROWS = 2, 128

_Sifting = Callable[[RowSieve | WindowSieve, pa.Table], tuple[pa.Table, Trail]]


class Gate:
    """One for each task. It counts into the figures of the epoch."""

    def __init__(self, node: Node, operator: Operator, random: np.random.Generator) -> None:
        self.keep = Shares()
        self.trail = Trail()
        """Of the batch in hand."""
        self._operator, self._bound, self._cost = operator, node.bound, Cost()
        bench, self._rested_since = operator.bench, time.monotonic()
        self._sieves = [
            WindowSieve(bench, choice) if choice.windows else RowSieve(bench, choice, random)
            for choice in node.dropping.choices
        ]

    def read(
        self, reader: Reading, pace: Pace | None, before: Progress, figures: TaskFigures
    ) -> Batch:
        """Every row moves the watermark. Reading it is no waste, as no policy could save that."""
        batch, self.trail = reader.process([], before, before), Trail()
        figures.rows_in = len(batch.rows)
        return self._as_planned([batch], before, figures)[0] if pace and self._sieves else batch

    def process(
        self,
        batches: Sequence[Batch],
        pace: Pace | None,
        before: Progress,
        now: Progress,
        figures: TaskFigures,
    ) -> Batch:
        figures.rows_in, began = _count(batches), time.monotonic()
        if not self._sieves:
            return self._operator.process(batches, before, now)
        made = list[Batch]()
        if pace:
            batches = self._as_planned(batches, before, figures)
            rested_s, cost = began - self._rested_since, self._cost
            within_s = allowed_s(pace.delay_s, began - pace.arrived_at, pace.span_s, rested_s)
            self._operator.more_follows = True
            while len(made) < _MOST_TRIES and figures.work_s < within_s / 2:
                if (size := cost.to_try(_count(batches), within_s, began)) == _count(batches):
                    break
                tried, batches = _split(batches, size)
                made.append(self._call(tried, before, before, figures, _count(batches)))
            # A box may come to the end of its workers in the midst of a long batch.
            while self._is_spared and (size := self._piece(batches, pace)) < _count(batches):
                tried, batches = _split(batches, size)
                made.append(self._call(tried, before, before, figures, _count(batches)))
            self._operator.more_follows = False
            left_s = max(within_s / 2, within_s - figures.work_s)
            if (share := cost.share_within(_count(batches), left_s)) < 1 and not self._is_spared:
                batches = self._in_haste(batches, share, figures)
        made.append(self._call(batches, before, now, figures))
        cuts = {} if isinstance(self._operator, TimeWindows) else self.trail.cuts
        self.trail = Trail(self.trail.work_s + figures.work_s, self._note_loss(), cuts)
        self._rested_since = time.monotonic()
        return _in_turn(made)

    @property
    def _is_spared(self) -> bool:
        return isinstance(self._operator, Chain) and self._operator.is_spared

    @property
    def _stalls(self) -> int:
        return self._operator.stalls if isinstance(self._operator, Chain) else 0

    def _piece(self, batches: Sequence[Batch], pace: Pace) -> int:
        """The rows to run before asking again whether any must be dropped."""
        share = self._cost.share_within(_count(batches), max(pace.delay_s / 2, _LEAST_PIECE_S))
        return max(_LEAST_PIECE_ROWS, int(share * _count(batches)))

    def _as_planned(
        self, batches: Sequence[Batch], before: Progress, figures: TaskFigures
    ) -> list[Batch]:
        def sifting(sieve: RowSieve | WindowSieve, rows: pa.Table) -> tuple[pa.Table, Trail]:
            return sieve.planned(rows, self.keep, self.trail, before.watermark)

        return self._sift(batches, sifting, figures)

    def _in_haste(
        self, batches: Sequence[Batch], share: float, figures: TaskFigures
    ) -> list[Batch]:
        left = self._sift(batches, lambda one, rows: one.further(rows, share, self.trail), figures)
        figures.dropped_unplanned = _count(batches) - _count(left)
        return left

    def _sift(
        self, batches: Sequence[Batch], sifting: _Sifting, figures: TaskFigures
    ) -> list[Batch]:
        left = []
        for sieve, batch in zip(self._sieves, batches, strict=True):
            rows, self.trail = sifting(sieve, batch.rows)
            left.append(batch._replace(rows=rows))
        if dropped := _count(batches) - _count(left):
            wasted_s = self.trail.work_s * dropped / (figures.rows_in - figures.dropped)
            self.trail = self.trail._replace(work_s=self.trail.work_s - wasted_s)
            figures.dropped += dropped
            figures.wasted_s += wasted_s
        return left

    def _call(
        self,
        batches: Sequence[Batch],
        before: Progress,
        now: Progress,
        figures: TaskFigures,
        following: int = 0,
    ) -> Batch:
        operator, began = self._operator, time.monotonic()
        self._note_loss()
        if isinstance(operator, TimeWindows):
            operator.cut(self.trail.cuts)
        if isinstance(operator, Chain):
            operator.note_following(following)
        else:
            batches = list(map(_fitted, batches, self._bound))
        stalls = self._stalls
        batch, ended = operator.process(batches, before, now), time.monotonic()
        if self._stalls == stalls:
            figures.work_s += self._cost.note(_count(batches), ended - began, ended)
        return batch

    def _note_loss(self) -> tuple[int, int]:
        first, last = self.trail.lost
        return self._operator.note_loss(first, last) if first <= last else (first, last)


def _fitted(batch: Batch, bound: pa.Schema) -> Batch:
    """Without the columns that came only to choose the rows by."""
    names = [name for name in batch.rows.column_names if name in (KEY, *bound.names)]
    return batch._replace(rows=batch.rows.select(names))


def _count(batches: Sequence[Batch]) -> int:
    return sum(len(batch.rows) for batch in batches)


def _split(batches: Sequence[Batch], size: int) -> tuple[list[Batch], list[Batch]]:
    """The first rows, and the rest. A retraction goes with the first row that replaces it."""
    heads, first, rest = list[pa.Table](), [], []
    for batch in batches:
        heads.append(batch.rows[: size - sum(map(len, heads))])
    # A union's inputs may have the same ids.
    ids = np.concatenate(list(map(hashes, heads)))
    for head, (rows, retracted, progress) in zip(heads, batches, strict=True):
        is_first = np.isin(hashes(retracted), ids)
        first.append(Batch(head, retracted.filter(is_first), progress))
        rest.append(Batch(rows[len(head) :], retracted.filter(~is_first), progress))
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
