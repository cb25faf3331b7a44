"""One instance of a node, on a thread of its own, between bounded queues."""

import os
import sys
import time
from collections.abc import Sequence
from functools import reduce
from queue import Queue
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import NEVER, Progress, merged
from narrows.algorithms.shedding.utility import MOST_URGENT
from narrows.model.shedding import task_id
from narrows_analytics.engine.arrows import Arrow, Parcel, Trail
from narrows_analytics.engine.batch import Batch, joined
from narrows_analytics.engine.chain import Chain
from narrows_analytics.engine.gate import Gate
from narrows_analytics.engine.loans import Lent
from narrows_analytics.engine.node import Node
from narrows_analytics.engine.operator import Operator
from narrows_analytics.engine.sieve import Shares
from narrows_analytics.engine.source import Reading
from narrows_analytics.engine.store import Chunk
from narrows_analytics.messages import Epoch, SavedTask, TaskFigures


class Done(NamedTuple):
    """One task's part in an epoch."""

    saved: SavedTask
    chunks: list[Chunk]
    rows: pa.Table | None
    """If it is an output's."""
    letters: list[pa.Table]
    figures: TaskFigures


class Task:
    def __init__(
        self, node: Node, instance: int, operator: Operator, random: np.random.Generator
    ) -> None:
        self.node, self.instance, self.operator = node, instance, operator
        self.id = task_id(node.task, instance)
        self.progress = Progress()
        self.inputs: list[list[Queue[Parcel]]] = [[] for _ in node.inputs]
        self.arrows: list[Arrow] = []
        self._epochs: Queue[Epoch | None] = Queue()
        self.done: Queue[Done | None] = Queue()
        self._gate = Gate(node, Lent(node, operator) if node.is_lent else operator, random)

    def push(self, epoch: Epoch | None) -> None:
        """Its plan holds at once, for the epochs that wait too."""
        if epoch and epoch.pace:
            shares = epoch.pace.keep, epoch.pace.lasting
            self._gate.keep = Shares(*(one.get(self.id, 1) for one in shares))
        self._epochs.put(epoch)

    def run(self) -> None:
        if sys.platform == "linux":  # Elsewhere, a thread has no priority of its own.
            os.nice(MOST_URGENT - self.node.dropping.urgency)
        while epoch := self._epochs.get():
            self.done.put(self._handle(epoch))
        self.done.put(None)

    def _handle(self, epoch: Epoch) -> Done:
        node, operator, bench = self.node, self.operator, self.operator.bench
        parts = [[queue.get() for queue in queues] for queues in self.inputs]
        started, cpu_before = time.monotonic(), time.thread_time()
        bench.now_s = epoch.now_s
        bench.tables.update(epoch.tables)
        figures = TaskFigures(
            task=node.task, instance=self.instance, role=node.role, sheds=node.dropping.sheds
        )
        batch = self._work(epoch, parts, figures)
        parcels = self._parcels(batch, figures)
        worked, figures.cpu_s = time.monotonic(), time.thread_time() - cpu_before
        for queue, share, trail in parcels:
            queue.put(Parcel(share, trail, worked))

        stores = {name: list(store.chunks) for name, store in operator.stores.items()}
        chunks = [chunk for some in stores.values() for chunk in some]
        figures.rows_out, figures.state_bytes = len(batch.rows), sum(one.size for one in chunks)
        figures.busy_s, figures.blocked_s = worked - started, time.monotonic() - worked
        figures.queued = max((one.qsize() for some in self.inputs for one in some), default=0)
        complete_at = max((part.sent_at for some in parts for part in some), default=started)
        figures.queued_s = started - complete_at
        watermark = self.progress.watermark
        figures.watermark = watermark if watermark > NEVER // 2 else None
        figures.steps = operator.figures() if isinstance(operator, Chain) else []
        names = {name: [chunk.name for chunk in some] for name, some in stores.items()}
        saved = SavedTask(progress=self.progress, values=dict(operator.values), stores=names)
        letters, bench.letters = bench.letters, []
        return Done(saved, chunks, None if self.arrows else batch.rows, letters, figures)

    def _work(self, epoch: Epoch, parts: list[list[Parcel]], figures: TaskFigures) -> Batch:
        gate, before = self._gate, self.progress
        if isinstance(reader := self.operator, Reading):
            reader.page = epoch.pages[self.node.name]
            self.progress = (batch := gate.read(reader, epoch.pace, before, figures)).progress
            return batch
        every = [part for some in parts for part in some]
        gate.trail = reduce(Trail.beside, (part.trail for part in every))
        self.progress = merged(before, [part.batch.progress for part in every])
        return gate.process(list(map(_together, parts)), epoch.pace, before, self.progress, figures)

    def _parcels(
        self, batch: Batch, figures: TaskFigures
    ) -> list[tuple[Queue[Parcel], Batch, Trail]]:
        parcels, trail = [], self._gate.trail
        # The work on a row that also goes another way is not wasted by one drop.
        row_s = trail.work_s / max(1, len(batch.rows)) if len(self.arrows) == 1 else 0
        for arrow in self.arrows:
            shares = arrow.shared_out(self.operator.bench, batch)
            for (to, queue), share in zip(arrow.queues.items(), shares, strict=True):
                figures.sent[to] = figures.sent.get(to, 0) + len(share.rows)
                parcels.append((queue, share, trail._replace(work_s=row_s * len(share.rows))))
        return parcels


def _together(parts: Sequence[Parcel]) -> Batch:
    batches = [part.batch for part in parts]
    return Batch(joined([one.rows for one in batches]), joined([one.retracted for one in batches]))
