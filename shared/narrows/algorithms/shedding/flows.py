"""A graph of tasks, and the rows a second that flow through it."""

import math
from collections.abc import Callable, Iterable, Mapping
from graphlib import TopologicalSorter
from typing import NamedTuple

from narrows.model.shedding import Sheds


class Task(NamedTuple):
    capacity: float = math.inf
    input: float = 0
    """What comes to it from outside the graph."""
    selectivity: float = 1
    sheds: Sheds = "any"


class Flow(NamedTuple):
    inflow: dict[str, float]
    admitted: dict[str, float]

    def kept(self, task: str) -> float:
        return self.admitted[task] / self.inflow[task] if self.inflow[task] else 1


class Graph:
    """An edge, one to a pair, has its share of a task's output. Raises graphlib.CycleError."""

    def __init__(self, tasks: Mapping[str, Task], edges: Iterable[tuple[str, str, float]]) -> None:
        self.tasks, self.edges = dict(tasks), [edge for edge in edges if edge[2]]
        self.children: dict[str, dict[str, float]] = {name: {} for name in tasks}
        self.parents: dict[str, dict[str, float]] = {name: {} for name in tasks}
        """Both have the rows that the child gets for each that the parent admits."""
        for parent, child, share in self.edges:
            gain = share * tasks[parent].selectivity
            self.children[parent][child] = self.parents[child][parent] = gain
        self.order = list(TopologicalSorter(self.parents).static_order())

    def limited(self, capacities: Mapping[str, float]) -> "Graph":
        """The same, with no more than these capacities."""
        tasks = {
            name: task._replace(capacity=min(task.capacity, capacities.get(name, math.inf)))
            for name, task in self.tasks.items()
        }
        return Graph(tasks, self.edges)

    def flow(self, admit: Callable[[str, float], float] = lambda _, inflow: inflow) -> Flow:
        """Each task admits what `admit` makes of its inflow, within its capacity."""
        return self._flow(lambda name, rows: min(admit(name, rows), self.tasks[name].capacity))

    def demand(self) -> dict[str, float]:
        """What each task would get if none had a limit."""
        return self._flow(lambda _, inflow: inflow).inflow

    def output(self, flow: Flow) -> float:
        ends = (name for name in self.order if not self.children[name])
        return sum(flow.admitted[name] * self.tasks[name].selectivity for name in ends)

    def wasted_s(self, flow: Flow) -> float:
        """The seconds of work, each second, on rows that a later task drops."""
        lost: dict[str, float] = {}
        for name in reversed(self.order):
            gains = self.children[name]
            dropped = sum(g * (1 - flow.kept(c) * (1 - lost[c])) for c, g in gains.items())
            lost[name] = dropped and dropped / sum(gains.values())
        working = (name for name in self.order if flow.admitted[name])
        return sum(lost[name] * flow.admitted[name] / self.tasks[name].capacity for name in working)

    def _flow(self, admit: Callable[[str, float], float]) -> Flow:
        flow = Flow({}, {})
        for name in self.order:
            passed = sum(gain * flow.admitted[one] for one, gain in self.parents[name].items())
            flow.inflow[name] = inflow = self.tasks[name].input + passed
            flow.admitted[name] = max(0.0, min(admit(name, inflow), inflow))
        return flow
