"""The drops for a site's pipelines, from what is known of each."""

from collections.abc import Mapping
from typing import NamedTuple

from narrows.algorithms.shedding.flows import Graph
from narrows.algorithms.shedding.inference import Picture
from narrows.algorithms.shedding.policies import POLICIES, two_pass
from narrows.algorithms.shedding.utility import LEAST_KEPT, End, Loads, thinned
from narrows.model.shedding import Curve, Drops, Shedding

# Of the delay that a pipeline can bear. At the default, a queue is saturated at a second.
_SATURATED, _LATE = 0.2, 0.5
_CATCHING_UP = 0.5
_LEAST_SHEDDABLE_CORES = 0.1
_ALL = 1 - 1e-9


class Aims(NamedTuple):
    shedding: Shedding
    delay_s: float
    curves: Mapping[str, Curve | None]
    """Over the share dropped, by the box of each output."""


class _Case:
    """One pipeline that may shed."""

    def __init__(self, picture: Picture, aims: Aims) -> None:
        self.picture, self.aims, self.tasks = picture, aims, picture.latest.tasks
        self.graph = picture.graph(1 - aims.shedding.headroom)
        self.flow, self._demand = two_pass(self.graph), self.graph.demand()
        self._ends = self._ends_fed()

    def loads(self) -> tuple[Loads, Mapping[str, End]]:
        loads, ends = dict[frozenset[str], float](), dict[str, End]()
        for name, fed in self._ends.items():
            loads[fed] = loads.get(fed, 0) + self._row_cores(name)
        for box in frozenset[str]().union(*loads):
            names = [name for name, task in self.tasks.items() if task.box == box]
            demand = sum(self._demand[name] for name in names)
            kept = sum(self.flow.admitted[name] for name in names) / demand if demand else 1
            ends[box] = End(kept, [self.aims.curves.get(one) for one in self._outputs_of(names)])
        return loads, ends

    def other_cores(self) -> float:
        """Those that no drop would save."""
        fixed = sum(one.other_cores.value for one in self.picture.estimates.values())
        return fixed + sum(map(self._row_cores, self.tasks.keys() - self._ends.keys()))

    def drops(self, steady: Mapping[str, float], catching_up: Mapping[str, float]) -> Drops:
        """Each has the share that the cores leave to each end."""
        strained, reason = self._strained()
        if min((steady if strained else catching_up).values(), default=1) < 1:
            reason = "The pipelines need more than pipeline_cores."
        halved = {name: _CATCHING_UP * self.flow.admitted[name] for name in strained}
        return Drops(
            run=self.picture.latest.run,
            keep=self._shares(self.graph.limited(self._within(steady))),
            catching_up=self._shares(self.graph.limited(self._within(catching_up)).limited(halved)),
            reason=reason,
        )

    def _row_cores(self, name: str) -> float:
        return self.picture.estimates[name].row_cpu_s.value * self.flow.admitted[name]

    def _strained(self) -> tuple[list[str], str]:
        """The tasks that have no time to work off a queue, and why."""
        reached = self.graph.flow().inflow
        loads = {
            name: reached[name] / self.graph.tasks[name].capacity
            for name, task in self.tasks.items()
            if task.sheds != "never" and task.role != "source"
        }
        if over := [name for name, load in loads.items() if load > 1]:
            worst = max(over, key=loads.__getitem__)
            able = self.graph.tasks[worst].capacity
            return (
                over,
                f"{worst} gets {reached[worst]:,.0f} rows a second, and can take {able:,.0f}.",
            )
        # A light task's queue fills only since another holds it up.
        heavy = [name for name, load in loads.items() if load > _CATCHING_UP]
        full = [n for n in heavy if self.tasks[n].queued_s > _SATURATED * self.aims.delay_s]
        if full:
            worst = max(full, key=loads.__getitem__)
            return [worst], f"Rows queue for {self.tasks[worst].queued_s:.1f} s at {worst}."
        if heavy and self.picture.delay_s > _LATE * self.aims.delay_s:
            worst = max(heavy, key=loads.__getitem__)
            return [worst], f"Rows take {self.picture.delay_s:.1f} s, and {worst} is the busiest."
        return [], ""

    def _within(self, kept: Mapping[str, float]) -> dict[str, float]:
        shares = {name: max(kept[end] for end in fed) for name, fed in self._ends.items()}
        return {
            name: share * self.flow.admitted[name]
            for name, share in shares.items()
            if share < 1 and self.tasks[name].role != "source"
        }

    def _shares(self, graph: Graph) -> dict[str, float]:
        flow = POLICIES[self.aims.shedding.policy](graph)
        dropping = (name for name, task in self.tasks.items() if task.sheds != "never")
        return {
            name: max(LEAST_KEPT, round(flow.kept(name), 4))
            for name in dropping
            if flow.kept(name) < _ALL
        }

    def _ends_fed(self) -> dict[str, frozenset[str]]:
        """For each task that may drop, the last boxes that it may drop for."""
        ends: dict[str, frozenset[str]] = {}
        for name in reversed(self.graph.order):
            if (sheds := self.graph.tasks[name].sheds) != "never":
                children = self.graph.children[name] if sheds == "any" else ()
                fed = frozenset[str]().union(*(ends.get(one, ()) for one in children))
                ends[name] = fed or frozenset([self.tasks[name].box])
        return ends

    def _outputs_of(self, names: list[str]) -> set[str]:
        reached, pending = set(names), list(names)
        while pending:
            further = self.tasks[pending.pop()].sent.keys() - reached
            reached, pending = reached | further, [*pending, *further]
        return {self.tasks[name].box for name in reached if self.tasks[name].role == "output"}


def planned(
    pictures: Mapping[str, Picture], aims: Mapping[str, Aims], cores: float
) -> dict[str, Drops]:
    """For the pipelines that have `aims`. The others only use some of the cores."""
    cases = {name: _Case(one, aims[name]) for name, one in pictures.items() if name in aims}
    others = (one for name, one in pictures.items() if name not in aims)
    taken = sum(task.other_cores.value for one in others for task in one.estimates.values())
    # One that reads a backlog takes all that it can, and must not starve the rest.
    ours = max(cores - taken, cores * len(cases) / max(1, len(pictures)))
    room = ours - sum(case.other_cores() for case in cases.values())
    room = max(room, _LEAST_SHEDDABLE_CORES * cores)
    loads = {name: case.loads() for name, case in cases.items()}
    steady = catching_up = thinned(loads, room)
    if any(share < 1 for ends in steady.values() for share in ends.values()):
        catching_up = thinned(loads, _CATCHING_UP * room)
    return {name: case.drops(steady[name], catching_up[name]) for name, case in cases.items()}
