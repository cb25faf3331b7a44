"""The policies, against the thesis's word count and a linear program."""

import math

import numpy as np
import pytest
from scipy.optimize import linprog

from narrows.algorithms.shedding.flows import Graph, Task
from narrows.algorithms.shedding.policies import POLICIES, two_pass


def word_count(slow):
    """Section 7.4, with one task's delay doubled."""
    tasks, edges = {"Src": Task(input=40), "Sink": Task(1000)}, []
    for n in "123":
        tasks |= {f"FM{n}": Task(1000 / 3, selectivity=20)}
        tasks |= {f"M{n}": Task(1000 / 3), f"R{n}": Task(1000 / 3)}
        edges += [("Src", f"FM{n}", 1 / 3), (f"FM{n}", f"M{n}", 1), (f"R{n}", "Sink", 1)]
        edges += [(f"M{n}", f"R{other}", 1 / 3) for other in "123"]
    return Graph(tasks, edges).limited({slow: tasks[slow].capacity / 2})


def drops(flow):
    found = {name: round(flow.inflow[name] - flow.admitted[name], 6) for name in flow.inflow}
    return {name: rows for name, rows in found.items() if rows}


@pytest.mark.parametrize(
    ("slow", "policies", "dropped", "output"),
    [
        *((slow, ["none"], {}, 500) for slow in ("Sink", "R1", "M1")),
        *((slow, ["source"], {"Src": 15}, 500) for slow in ("Sink", "R1", "M1")),
        ("Sink", ["local"], {"Sink": 300}, 500),
        ("Sink", ["mera", "two-pass"], {"Src": 15}, 500),
        ("R1", ["local", "mera", "two-pass"], {"R1": 100}, 700),
        ("M1", ["local"], {"M1": 100}, 700),
        ("M1", ["mera", "two-pass"], {"FM1": 5}, 700),
    ],
)
def test_the_word_count(slow, policies, dropped, output):
    graph = word_count(slow)
    for policy in policies:
        flow = POLICIES[policy](graph)
        assert (drops(flow), graph.output(flow)) == (dropped, pytest.approx(output))


@pytest.mark.parametrize(
    ("slow", "local_s"), [("Sink", 300 * 0.006 + 15 * 0.003), ("M1", 5 * 0.003)]
)
def test_dropping_early_wastes_no_work(slow, local_s):
    graph = word_count(slow)
    wasted = [graph.wasted_s(POLICIES[one](graph)) for one in ("local", "mera", "two-pass")]
    assert wasted == pytest.approx([local_s, 0, 0], abs=1e-12)


IN_SERIES = Graph(
    {"s": Task(input=100), "a": Task(50), "b": Task(), "c": Task(30), "d": Task()},
    [("s", "a", 1), ("a", "b", 1), ("b", "c", 0.5), ("b", "d", 0.5)],
)
MEETING = Graph(
    {"a": Task(20, 100), "b": Task(input=100), "c": Task(120)}, [("a", "c", 1), ("b", "c", 1)]
)


@pytest.mark.parametrize(("graph", "mera", "best"), [(IN_SERIES, 30, 50), (MEETING, 80, 120)])
def test_mera_drops_too_much_where_bottlenecks_follow_or_meet(graph, mera, best):
    outputs = [graph.output(POLICIES[one](graph)) for one in ("mera", "two-pass", "none")]
    assert outputs == pytest.approx([mera, best, best])


def generated(random):
    """Layers of tasks, with edges that may skip some, and up to five bottlenecks."""
    layers = [
        [f"{n}.{k}" for k in range(random.integers(1, 5))] for n in range(random.integers(3, 7))
    ]
    tasks, edges = {}, []
    for number, layer in enumerate(layers):
        for name in layer:
            tasks[name] = Task(
                math.inf, random.uniform(10, 100) * (not number), random.uniform(0.3, 3)
            )
            later = [
                one
                for some in layers[number + 1 : number + 2 + (random.random() < 0.2)]
                for one in some
            ]
            chosen = random.permutation(later)[: random.integers(1, 5)].tolist()
            shares = random.dirichlet(np.ones(len(chosen))) if chosen else []
            edges += [(name, child, share) for child, share in zip(chosen, shares, strict=True)]
    graph = Graph(tasks, edges)
    demand = graph.demand()
    slow = random.permutation(list(tasks))[: random.integers(1, 6)].tolist()
    return graph.limited({name: demand[name] * random.uniform(0.2, 0.95) for name in slow})


def linear_program(graph):
    """The greatest output, and the fewest rows handled that give it. It reads only the input."""
    names = list(graph.tasks)
    inflow = np.zeros((len(names), len(names)))
    for parent, child, share in graph.edges:
        inflow[names.index(child), names.index(parent)] = share * graph.tasks[parent].selectivity
    is_sink = ~inflow.any(axis=0)
    output = is_sink * [task.selectivity for task in graph.tasks.values()]
    limits, inputs = np.eye(len(names)) - inflow, [task.input for task in graph.tasks.values()]
    bounds = [(0, task.capacity) for task in graph.tasks.values()]
    best = -linprog(-output, limits, inputs, bounds=bounds).fun
    least = linprog(
        np.ones(len(names)), [*limits, -output], [*inputs, -best * (1 - 1e-9)], bounds=bounds
    )
    return best, least.fun


def test_two_pass_gives_the_output_of_a_linear_program_for_nearly_its_work():
    random, ratios = np.random.default_rng(7), []
    for _ in range(400):
        flow = two_pass(graph := generated(random))
        best, least = linear_program(graph)
        assert graph.output(flow) == pytest.approx(best, rel=1e-6)
        ratios.append(sum(flow.admitted.values()) / least)
    print(f"Work over the least: mean {np.mean(ratios):.4f}, worst {max(ratios):.3f}")
    assert min(ratios) > 1 - 1e-6
    assert np.mean(ratios) < 1.05


@pytest.mark.parametrize("policy", POLICIES)
def test_no_task_gets_more_than_it_can_take_and_none_drops_without_need(policy):
    random = np.random.default_rng(8)
    for _ in range(200):
        flow = POLICIES[policy](graph := generated(random))
        for name, task in graph.tasks.items():
            assert 0 <= flow.admitted[name] <= min(flow.inflow[name], task.capacity * (1 + 1e-9))
        assert graph.output(flow) <= graph.output(two_pass(graph)) * (1 + 1e-9)
        roomy = Graph(
            {n: t._replace(capacity=math.inf) for n, t in graph.tasks.items()}, graph.edges
        )
        assert POLICIES[policy](roomy).admitted == pytest.approx(roomy.demand())


@pytest.mark.parametrize("sheds", ["never", "own"])
@pytest.mark.parametrize("policy", ["source", "mera", "two-pass"])
def test_drops_stop_short_of_a_task_that_may_not_take_them(policy, sheds):
    tasks = {"s": Task(input=100, sheds=sheds), "a": Task(), "b": Task(40)}
    assert drops(POLICIES[policy](Graph(tasks, [("s", "a", 1), ("a", "b", 1)]))) == {"a": 60}
