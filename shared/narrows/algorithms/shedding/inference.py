"""From two readings of a pipeline's counters to a graph of rates and capacities."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple

from narrows.algorithms.shedding.flows import Graph, Task
from narrows.model.shedding import Sheds

# An estimate follows a larger change at once, and is averaged over smaller ones.
_NOISE, _KEPT_WEIGHT = 0.08, 0.5

Role = Literal["source", "rows", "barrier", "output"]
"""A barrier's output is not in proportion to its input, as a window's or a join's is not."""


class Counts(NamedTuple):
    rows_in: float = 0
    dropped: float = 0
    rows_out: float = 0
    busy_s: float = 0
    work_s: float = 0
    """The part of `busy_s` that grows with the rows."""
    cpu_s: float = 0
    offered: float = 0
    offered_s: float = 0
    """Of a source or a barrier: the rows that it had to give, and the time that they came in."""

    def since(self, before: "Counts") -> "Counts":
        return Counts(*(now - then for now, then in zip(self, before, strict=True)))


class TaskReading(NamedTuple):
    box: str
    role: Role
    sheds: Sheds
    counts: Counts
    queued_s: float = 0
    sent: Mapping[str, float] = {}
    """The rows on its channel to each task."""


class Reading(NamedTuple):
    """Of one pipeline at one moment."""

    run: str
    age_s: float
    tasks: Mapping[str, TaskReading]
    delays: float = 0
    delays_s: float = 0
    """The number and the sum of its batches' delays."""

    @property
    def is_sound(self) -> bool:
        arrows = {name: task.sent.keys() for name, task in self.tasks.items()}
        try:
            named = set(TopologicalSorter(arrows).static_order())
        except CycleError:
            return False
        numbers = [*self.counters(), *(task.queued_s for task in self.tasks.values())]
        return named == self.tasks.keys() and all(0 <= one < math.inf for one in numbers)

    def follows(self, before: "Reading") -> bool:
        """Whether the same counters have only grown."""
        shapes = (
            {name: task.sent.keys() for name, task in one.tasks.items()} for one in (self, before)
        )
        if self.run != before.run or next(shapes) != next(shapes):
            return False
        pairs = zip(self.counters(), before.counters(), strict=True)
        return all(now >= then for now, then in pairs)

    def counters(self) -> Iterator[float]:
        yield from (self.age_s, self.delays, self.delays_s)
        for _, task in sorted(self.tasks.items()):
            yield from task.counts
            yield from (rows for _, rows in sorted(task.sent.items()))


@dataclass
class Estimate:
    """Of one task. What an interval without rows cannot tell stays as it was."""

    row_s: float = 0
    row_cpu_s: float = 0
    other_cores: float = 0
    selectivity: float = 1
    shares: dict[str, float] = field(default_factory=dict)
    offered: float = 0
    due_in_s: float = 0
    """How much longer the rows can stay away before they are taken to have stopped."""

    def update(self, now: TaskReading, before: TaskReading, elapsed_s: float) -> None:
        grown = now.counts.since(before.counts)
        row_cpu_s = grown.cpu_s * min(1, grown.work_s / grown.busy_s) if grown.busy_s else 0
        self.other_cores = _blend(self.other_cores, min(1, (grown.cpu_s - row_cpu_s) / elapsed_s))
        if (admitted := grown.rows_in - grown.dropped) > 0:
            self.row_s = _blend(self.row_s, grown.work_s / admitted)
            self.row_cpu_s = _blend(self.row_cpu_s, row_cpu_s / admitted)
            self.selectivity = _blend(self.selectivity, grown.rows_out / admitted)
        for to, rows in now.sent.items() if grown.rows_out else ():
            share = (rows - before.sent[to]) / grown.rows_out
            self.shares[to] = _blend(self.shares.get(to, 0), share)
        if grown.offered_s:
            self.offered = _blend(self.offered, grown.offered / grown.offered_s)
            self.due_in_s = 2 * grown.offered_s
        else:
            self.due_in_s -= elapsed_s
            self.offered *= self.due_in_s > 0


class Picture:
    """What is known of one run of a pipeline."""

    def __init__(self, first: Reading) -> None:
        self.latest = first
        self.estimates = {name: Estimate() for name in first.tasks}
        self.delay_s = 0.0

    def update(self, reading: Reading) -> None:
        """It must follow the latest, and be newer."""
        before, self.latest = self.latest, reading
        for name, task in reading.tasks.items():
            self.estimates[name].update(task, before.tasks[name], reading.age_s - before.age_s)
        delays = reading.delays - before.delays
        self.delay_s = delays and (reading.delays_s - before.delays_s) / delays

    def graph(self, usable: float) -> Graph:
        """A barrier is two tasks: one takes its rows, and one gives what it was seen to give."""
        tasks, edges = dict[str, Task](), list[tuple[str, str, float]]()
        for name, task in self.latest.tasks.items():
            known, sender = self.estimates[name], name
            capacity = usable / known.row_s if known.row_s else math.inf
            if task.role == "source":
                tasks[name] = Task(input=known.offered, sheds=task.sheds)
            else:
                tasks[name] = Task(capacity, 0, known.selectivity, task.sheds)
            if task.role == "barrier":
                tasks[sender := f"after {name}"] = Task(input=known.offered, sheds="never")
            edges += [(sender, to, share) for to, share in known.shares.items()]
        return Graph(tasks, edges)


def _blend(before: float, now: float) -> float:
    is_noise = abs(now - before) <= _NOISE * before
    return _KEPT_WEIGHT * before + (1 - _KEPT_WEIGHT) * now if is_noise else now
