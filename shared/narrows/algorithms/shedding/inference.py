"""From two readings of a pipeline's counters to a graph of rates and capacities."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple

from narrows.algorithms.shedding.flows import Graph, Task
from narrows.model.shedding import Sheds

_NOISE, _MOST_AVERAGED = 0.08, 5

Role = Literal["source", "rows", "window", "join", "output"]
BARRIERS = "window", "join"
"""Their output is not in proportion to their input."""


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

    @property
    def is_possible(self) -> bool:
        is_part = self.dropped <= self.rows_in and self.offered <= max(self.rows_in, self.rows_out)
        return is_part and self.work_s <= self.busy_s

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
        try:
            named = set(TopologicalSorter(self._channels()).static_order())
        except CycleError:
            return False
        numbers = [*self.counters(), *(task.queued_s for task in self.tasks.values())]
        is_possible = all(task.counts.is_possible for task in self.tasks.values())
        is_whole = named == self.tasks.keys() and all(0 <= one < math.inf for one in numbers)
        return is_whole and is_possible

    def follows(self, before: "Reading") -> bool:
        """Whether the same counters have only grown."""
        if (self.run, self._channels()) != (before.run, before._channels()):
            return False
        pairs = zip(self.counters(), before.counters(), strict=True)
        return all(now >= then for now, then in pairs)

    def _channels(self) -> dict[str, set[str]]:
        return {name: set(task.sent) for name, task in self.tasks.items()}

    def counters(self) -> Iterator[float]:
        yield from (self.age_s, self.delays, self.delays_s)
        for _, task in sorted(self.tasks.items()):
            yield from task.counts
            yield from (rows for _, rows in sorted(task.sent.items()))


class Level:
    """A figure that follows a large change at once, and is averaged over small ones."""

    def __init__(self, value: float = 0) -> None:
        self.value, self._averaged = value, 0

    def note(self, value: float) -> None:
        is_noise = abs(value - self.value) <= _NOISE * self.value
        self._averaged = min(self._averaged + 1, _MOST_AVERAGED) if is_noise else 1
        self.value = value + (self.value - value) * (1 - 1 / self._averaged)


class Estimate:
    """Of one task. What an interval without rows cannot tell stays as it was."""

    def __init__(self) -> None:
        self.row_s, self.row_cpu_s, self.other_cores = Level(), Level(), Level()
        self.offered, self.admitted, self.selectivity = Level(), Level(), Level(1)
        self.shares = defaultdict[str, Level](Level)
        self._due_in_s = self._rows = self._rows_s = 0.0

    def update(self, now: TaskReading, before: TaskReading, elapsed_s: float) -> None:
        grown = now.counts.since(before.counts)
        row_cpu_s = grown.cpu_s * min(1, grown.work_s / grown.busy_s) if grown.busy_s else 0
        self.other_cores.note(min(1, (grown.cpu_s - row_cpu_s) / elapsed_s))
        if (admitted := grown.rows_in - grown.dropped) > 0:
            self.admitted.note(admitted / elapsed_s)
            self.row_s.note(grown.work_s / admitted)
            self.row_cpu_s.note(row_cpu_s / admitted)
            self.selectivity.note(grown.rows_out / admitted)
        for to, rows in now.sent.items() if grown.rows_out else ():
            self.shares[to].note((rows - before.sent[to]) / grown.rows_out)
        self._note_offered(grown, now.role, elapsed_s)

    def _note_offered(self, grown: Counts, role: Role, elapsed_s: float) -> None:
        self._rows, self._rows_s = self._rows + grown.offered, self._rows_s + grown.offered_s
        # Two batches that come together say nothing of the rate.
        if self._rows_s >= elapsed_s / 2:
            self.offered.note(self._rows / self._rows_s)
            self._due_in_s, self._rows, self._rows_s = 2 * self._rows_s, 0, 0
        # Rows that move without being counted as offered are of a backlog.
        elif not (grown.rows_in if role == "source" else grown.rows_out):
            self._due_in_s -= elapsed_s
            if self._due_in_s <= 0:
                self.offered.note(0)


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
            capacity = usable / known.row_s.value if known.row_s.value else math.inf
            if task.role == "join" and capacity < math.inf:
                # Its work grows with the square of its rows.
                capacity = math.sqrt(capacity * known.admitted.value)
            if task.role == "source":
                tasks[name] = Task(input=known.offered.value, sheds=task.sheds)
            else:
                tasks[name] = Task(capacity, 0, known.selectivity.value, task.sheds)
            if task.role in BARRIERS:
                tasks[sender := f"after {name}"] = Task(input=known.offered.value, sheds="never")
            edges += [(sender, to, share.value) for to, share in known.shares.items()]
        return Graph(tasks, edges)
