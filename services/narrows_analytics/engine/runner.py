"""The embedded runner: a graph's tasks as threads. DuckDB lets them compute at the same time."""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from narrows.backends.sql.confined import Connection
from narrows.backends.sql.functions import Functions
from narrows.formats.ipc import pack, unpack
from narrows.model.errors import TooCostly
from narrows_analytics.engine.arrows import Arrow
from narrows_analytics.engine.batch import joined
from narrows_analytics.engine.chain import Chain
from narrows_analytics.engine.checkpoints import restore
from narrows_analytics.engine.crossing import Outlet
from narrows_analytics.engine.errands import Errands
from narrows_analytics.engine.graph import compiled, operator_of
from narrows_analytics.engine.identities import salt
from narrows_analytics.engine.merging import Join
from narrows_analytics.engine.task import Done, Task
from narrows_analytics.engine.workbench import Workbench
from narrows_analytics.entries import addressed, entries_of
from narrows_analytics.messages import (
    Commit,
    Entry,
    Epoch,
    SavedBox,
    Start,
    State,
)


class Runner:
    """An error in a task goes to `threading.excepthook`, and nothing is committed after it."""

    def __init__(
        self,
        db: Connection,
        functions: Functions,
        start: Start,
        max_bytes: int,
        random: np.random.Generator,
        errands: Errands | None = None,
        preloaded: Mapping[str, pa.Table] | None = None,
    ) -> None:
        design, restarted = start.design, []
        self._design, self._saved, self._max_bytes = design, start.state, max_bytes
        self._digest = f"{salt(design.pipeline.model_dump_json()):x}"
        is_update = self._digest != start.state.digest
        nodes, layout = compiled(design, Workbench(db, functions, design))
        chunks = {name: unpack(content) for name, content in start.chunks.items()}
        chunks |= preloaded or {}
        self._tasks: dict[str, list[Task]] = {}
        for node in nodes:
            benches = (Workbench(db, functions, design, n, errands) for n in range(node.parallel))
            operators = [operator_of(node, design, bench) for bench in benches]
            tasks = [Task(node, *pair, *random.spawn(1)) for pair in enumerate(operators)]
            self._tasks[node.place] = tasks
            self._connect(tasks)
            if (saved := start.state.boxes.get(node.place)) and _has_state(tasks):
                progress, is_carried = restore(operators, saved, chunks, is_update=is_update)
                restarted += [] if is_carried else [node.place]
                for task in tasks:
                    task.progress = progress
            elif not _has_state(tasks):
                for task in tasks:
                    task.progress = self._tasks[node.inputs[0]][0].progress
        self.layout = replace(layout, restarted=tuple(restarted))
        self._all = [task for tasks in self._tasks.values() for task in tasks]
        for task in self._all:
            threading.Thread(target=task.run, name=task.id, daemon=True).start()

    def push(self, epoch: Epoch | None) -> None:
        """None ends the tasks, once they have handled the rest."""
        for task in self._all:
            task.push(epoch)

    def commit(self) -> Commit | None:
        """Waits for the end of the next epoch."""
        done = {task: one for task in self._all if (one := task.done.get())}
        if not done:
            return None
        self._check_size(done)
        entries = [entry for task, one in done.items() for entry in _entries(task, one)]
        if letters := [letter for one in done.values() for letter in one.letters]:
            entries += addressed(joined(letters), self._design)
        state, known = self._state(done), self._saved.chunks
        fresh = (chunk for one in done.values() for chunk in one.chunks if chunk.name not in known)
        self._saved, chunks = state, {chunk.name: pack(chunk.rows, "lz4") for chunk in fresh}
        return Commit(state, chunks, entries, [one.figures for one in done.values()])

    def _connect(self, tasks: Sequence[Task]) -> None:
        node, operator = tasks[0].node, tasks[0].operator
        for number, (place, schema) in enumerate(zip(node.inputs, node.given, strict=True)):
            by = operator.right_by if number and isinstance(operator, Join) else operator.by
            for sender in self._tasks[place]:
                # Rows that are shared out evenly already need no second shuffle.
                is_paired = not (by or sender.operator.by) and sender.node.parallel == node.parallel
                takers = [tasks[sender.instance]] if is_paired else tasks
                arrow = Arrow(schema, by, [task.id for task in takers], sender.instance)
                sender.arrows.append(arrow)
                for task in takers:
                    task.inputs[number].append(arrow.queues[task.id])

    def _state(self, done: Mapping[Task, Done]) -> State:
        return State(
            boxes={
                place: SavedBox(shape=tasks[0].operator.shape, tasks=[done[t].saved for t in tasks])
                for place, tasks in self._tasks.items()
                if _has_state(tasks)
            },
            digest=self._digest,
        )

    def _check_size(self, done: dict[Task, Done]) -> None:
        if sum(one.figures.state_bytes for one in done.values()) > self._max_bytes:
            largest = max(done, key=lambda task: done[task].figures.state_bytes)
            raise TooCostly(
                f"Its state is past the limit of {self._max_bytes} bytes, and {largest.node.place} "
                "has the most. Shorten `history`, or raise pipeline_memory_bytes."
            )


def _has_state(tasks: Sequence[Task]) -> bool:
    return not isinstance(tasks[0].operator, Chain)


def _entries(task: Task, done: Done) -> Iterable[Entry]:
    if isinstance(task.operator, Outlet):
        return task.operator.entries(done.rows, done.saved.progress, time.time())
    return () if done.rows is None else entries_of(task.node.name, done.rows)
