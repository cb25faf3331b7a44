"""One instance of a node, on a thread of its own, between bounded queues."""

import time
from collections.abc import Sequence
from itertools import pairwise
from queue import Queue
from typing import NamedTuple

import pyarrow as pa

from narrows.algorithms.pipelines.progress import NEVER, Progress, merged
from narrows_analytics.engine.batch import NO_RETRACTIONS, Batch, conformed, joined
from narrows_analytics.engine.chain import Chain
from narrows_analytics.engine.checkpoints import share_of
from narrows_analytics.engine.graph import Node
from narrows_analytics.engine.identities import keyed
from narrows_analytics.engine.operator import Operator
from narrows_analytics.engine.source import Reader
from narrows_analytics.engine.store import Chunk
from narrows_analytics.messages import Epoch, SavedTask, TaskFigures

QUEUED_BATCHES = 2


class Arrow(NamedTuple):
    """From one task to each task of a node."""

    schema: pa.Schema
    by: Sequence[str]
    queues: Sequence[Queue[Batch]]


class Done(NamedTuple):
    """One task's part in an epoch."""

    saved: SavedTask
    chunks: list[Chunk]
    rows: pa.Table | None
    """If it is an output's."""
    letters: list[pa.Table]
    figures: TaskFigures


class Task:
    def __init__(self, node: Node, instance: int, operator: Operator) -> None:
        self.node, self.operator = node, operator
        self.progress = Progress()
        self.inputs: list[list[Queue[Batch]]] = [[] for _ in node.inputs]
        self.arrows: list[Arrow] = []
        self.epochs: Queue[Epoch | None] = Queue()
        self.done: Queue[Done | None] = Queue()
        self._instance, self._turn = instance, instance

    @property
    def name(self) -> str:
        return "+".join(self.node.specs) if self.arrows else self.node.place

    def run(self) -> None:
        while epoch := self.epochs.get():
            self.done.put(self._handle(epoch))
        self.done.put(None)

    def _handle(self, epoch: Epoch) -> Done:
        operator, bench = self.operator, self.operator.bench
        parts = [[queue.get() for queue in queues] for queues in self.inputs]
        started, before = time.perf_counter(), self.progress
        bench.now_s = epoch.now_s
        bench.tables.update(epoch.tables)
        if isinstance(operator, Reader):
            operator.page = epoch.pages[self.node.name]
            self.progress = (batch := operator.process([], before, before)).progress
        else:
            self.progress = merged(before, [part.progress for some in parts for part in some])
            batch = operator.process(list(map(_together, parts)), before, self.progress)
        shares = [pair for arrow in self.arrows for pair in self._shared_out(batch, arrow)]
        worked = time.perf_counter()
        for queue, share in shares:
            queue.put(share)

        stores = {name: list(store.chunks) for name, store in operator.stores.items()}
        chunks = [chunk for some in stores.values() for chunk in some]
        figures = TaskFigures(
            task=self.name,
            instance=self._instance,
            rows_in=sum(len(part.rows) for some in parts for part in some)
            if parts
            else len(batch.rows),
            rows_out=len(batch.rows),
            busy_s=worked - started,
            blocked_s=time.perf_counter() - worked,
            queued=max((queue.qsize() for queues in self.inputs for queue in queues), default=0),
            state_bytes=sum(chunk.size for chunk in chunks),
            watermark=self.progress.watermark if self.progress.watermark > NEVER // 2 else None,
            steps=operator.figures() if isinstance(operator, Chain) else [],
        )
        names = {name: [chunk.name for chunk in some] for name, some in stores.items()}
        saved = SavedTask(progress=self.progress, values=dict(operator.values), stores=names)
        letters, bench.letters = bench.letters, []
        return Done(saved, chunks, None if self.arrows else batch.rows, letters, figures)

    def _shared_out(self, batch: Batch, arrow: Arrow) -> list[tuple[Queue[Batch], Batch]]:
        rows, count = conformed(batch.rows, arrow.schema), len(arrow.queues)
        if count == 1:
            shares = [batch._replace(rows=rows)]
        elif arrow.by:
            tasks = share_of(rows := keyed(self.operator.bench, rows, arrow.by), count)
            shares = [batch._replace(rows=rows.filter(tasks == number)) for number in range(count)]
        else:
            # In runs, so that the rows keep their order. The odd ones go to each task in turn.
            self._turn = (self._turn + len(rows)) % count
            edges = [(number * len(rows) + self._turn) // count for number in range(count + 1)]
            shares = [
                Batch(
                    rows[first:end], NO_RETRACTIONS if number else batch.retracted, batch.progress
                )
                for number, (first, end) in enumerate(pairwise(edges))
            ]
        return list(zip(arrow.queues, shares, strict=True))


def _together(parts: Sequence[Batch]) -> Batch:
    return Batch(joined([one.rows for one in parts]), joined([one.retracted for one in parts]))
