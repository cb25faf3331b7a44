"""Where to drop rows, so that no task gets more than its capacity.

>>> from narrows.algorithms.shedding.flows import Task
>>> tasks = {"a": Task(20, input=100), "b": Task(input=100), "c": Task(120)}
>>> graph = Graph(tasks, [("a", "c", 1), ("b", "c", 1)])
>>> graph.output(mera(graph)), graph.output(two_pass(graph))
(80.0, 120.0)
"""

from collections.abc import Callable, Mapping

import numpy as np

from narrows.algorithms.shedding.flows import Flow, Graph
from narrows.model.shedding import Policy


def backpressure(graph: Graph) -> Flow:
    """Nothing is dropped. The inputs that lead to a full task are all held back alike."""
    inputs = [name for name in graph.order if graph.tasks[name].input]
    loads: dict[str, np.ndarray] = {}
    for name in graph.order:
        own = graph.tasks[name].input * np.array([name == one for one in inputs], float)
        loads[name] = own + sum(gain * loads[one] for one, gain in graph.parents[name].items())
    by_task = np.array(list(loads.values()))
    capacities = np.array([graph.tasks[name].capacity for name in loads], float)
    shares, rising = np.zeros(len(inputs)), np.ones(len(inputs), bool)
    while rising.any():
        room, growth = capacities - by_task @ (shares * ~rising), by_task @ rising
        levels = np.divide(room, growth, out=np.full(len(room), np.inf), where=growth > 0)
        shares[rising] = np.clip(levels.min(), 0, 1)
        rising &= (by_task[levels.argmin()] == 0) & (levels.min() < 1)
    rates = dict(zip(loads, map(float, by_task @ shares), strict=True))
    return Flow(rates, rates)


def local(graph: Graph) -> Flow:
    """Each bottleneck drops its own excess."""
    return graph.flow()


def source(graph: Graph) -> Flow:
    """The first tasks that may drop do so for the worst bottleneck after them (equation 7.6)."""
    demand, shares = graph.demand(), dict[str, float]()
    for name in reversed(graph.order):
        task = graph.tasks[name]
        own = min(1, task.capacity / demand[name]) if demand[name] else 1
        shares[name] = min([own, *(shares[one] for one in _relieved_by(graph, name))])
    return graph.flow(lambda name, _: shares[name] * demand[name])


def mera(graph: Graph) -> Flow:
    """A task takes over the drops that all its children have in common (equation 7.5).

    It drops too much where bottlenecks lie in series or meet.
    """
    demand, drops = graph.demand(), dict[str, float]()
    for name in reversed(graph.order):
        shares = (drops[one] / demand[one] for one in _relieved_by(graph, name) if demand[one])
        common = min(shares, default=0) * demand[name]
        drops[name] = max(demand[name] - graph.tasks[name].capacity, common)

    def admit(name: str, inflow: float) -> float:
        taken_over = sum(gain * drops[one] for one, gain in graph.parents[name].items())
        return inflow - max(0, drops[name] - taken_over)

    return graph.flow(admit)


def two_pass(graph: Graph) -> Flow:
    """The greatest output, with each drop as early as it can be without lessening that."""
    flow = graph.flow()
    for name in reversed(graph.order):
        flow.admitted[name] *= max(map(flow.kept, _relieved_by(graph, name)), default=1)
    return graph.flow(lambda name, _: flow.admitted[name])


POLICIES: Mapping[Policy, Callable[[Graph], Flow]] = {
    "none": backpressure,
    "source": source,
    "local": local,
    "mera": mera,
    "two-pass": two_pass,
}


def _relieved_by(graph: Graph, name: str) -> Mapping[str, float]:
    return graph.children[name] if graph.tasks[name].sheds == "any" else {}
