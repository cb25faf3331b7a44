"""The embedded runner: a graph's tasks as threads. DuckDB lets them compute at the same time."""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from narrows.formats.ipc import pack
from narrows.model.errors import TooCostly
from narrows_analytics.engine.assembly import Assembly
from narrows_analytics.engine.batch import joined
from narrows_analytics.engine.chain import Chain
from narrows_analytics.engine.checkpoints import restore
from narrows_analytics.engine.crossing import Outlet
from narrows_analytics.engine.identities import salt
from narrows_analytics.engine.task import Done, Task
from narrows_analytics.entries import addressed, entries_of
from narrows_analytics.messages import Commit, Entry, Epoch, SavedBox, State


class Runner:
    """An error in a task goes to `threading.excepthook`, and nothing is committed after it."""

    def __init__(
        self, assembly: Assembly, state: State, chunks: Mapping[str, pa.Table], max_bytes: int
    ) -> None:
        self._design, self._tasks, self._max_bytes = assembly.design, assembly.tasks, max_bytes
        self.chunks = {name: chunks[name] for name in state.chunks}
        """Those of the last state."""
        self._digest = f"{salt(self._design.pipeline.model_dump_json()):x}"
        is_update, restarted = self._digest != state.digest, []
        for place, tasks in self._tasks.items():
            if not _has_state(tasks):
                for task in tasks:
                    task.progress = self._tasks[task.node.inputs[0]][0].progress
            elif saved := state.boxes.get(place):
                operators = [task.operator for task in tasks]
                progress, is_carried = restore(operators, saved, chunks, is_update=is_update)
                restarted += [] if is_carried else [place]
                for task in tasks:
                    task.progress = progress
        self.layout = replace(assembly.layout, restarted=tuple(restarted))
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
        known = self.chunks
        self.chunks = {chunk.name: chunk.rows for one in done.values() for chunk in one.chunks}
        fresh = {name: pack(rows, "lz4") for name, rows in self.chunks.items() if name not in known}
        return Commit(self._state(done), fresh, entries, [one.figures for one in done.values()])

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
