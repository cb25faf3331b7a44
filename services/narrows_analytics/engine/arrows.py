"""How a task's rows reach the tasks of the next box."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from queue import Queue
from typing import NamedTuple

import pyarrow as pa

from narrows.algorithms.pipelines.progress import EVER, NEVER
from narrows_analytics.engine.batch import NO_RETRACTIONS, Batch, conformed
from narrows_analytics.engine.checkpoints import share_of
from narrows_analytics.engine.identities import keyed
from narrows_analytics.engine.workbench import Workbench

QUEUED_BATCHES = 2


class Trail(NamedTuple):
    """What has been done to an epoch's rows on their way."""

    work_s: float = 0
    """It is wasted if they are dropped."""
    lost: tuple[int, int] = EVER, NEVER
    """The times of the first and the last row that may be missing."""
    cuts: Mapping[int, float] = {}
    """Where windows are dropped whole: by its start, the share of a window's keys that stays."""

    def beside(self, other: "Trail") -> "Trail":
        starts = self.cuts.keys() | other.cuts.keys()
        cuts = {at: min(self.cuts.get(at, 1), other.cuts.get(at, 1)) for at in starts}
        lost = min(self.lost[0], other.lost[0]), max(self.lost[1], other.lost[1])
        return Trail(self.work_s + other.work_s, lost, cuts)


class Parcel(NamedTuple):
    batch: Batch
    trail: Trail
    sent_at: float


class Arrow:
    """From one task to some tasks of a node, by their ids."""

    def __init__(self, schema: pa.Schema, by: Sequence[str], to: Sequence[str], turn: int) -> None:
        self.queues = {task: Queue[Parcel](QUEUED_BATCHES) for task in to}
        self._schema, self._by, self._turn = schema, by, turn

    def shared_out(self, bench: Workbench, batch: Batch) -> list[Batch]:
        """One for each queue."""
        rows, count = conformed(batch.rows, self._schema), len(self.queues)
        if count == 1:
            return [batch._replace(rows=rows)]
        if self._by:
            tasks = share_of(rows := keyed(bench, rows, self._by), count)
            return [batch._replace(rows=rows.filter(tasks == number)) for number in range(count)]
        # In runs, so that the rows keep their order. The odd ones go to each task in turn.
        self._turn = (self._turn + len(rows)) % count
        edges = [(number * len(rows) + self._turn) // count for number in range(count + 1)]
        return [
            Batch(rows[first:end], NO_RETRACTIONS if number else batch.retracted, batch.progress)
            for number, (first, end) in enumerate(pairwise(edges))
        ]
