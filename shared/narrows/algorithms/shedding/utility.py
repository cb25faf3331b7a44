"""Which outputs shed first when tasks share too few cores, after Aurora's static shedding.

>>> ends = {"video": End(1, [{0: 1, 1: 0.9}]), "alarms": End(1, [{0: 1, 1: 0}])}
>>> loads = {frozenset(["video"]): 1.0, frozenset(["alarms"]): 1.0}
>>> {end: round(share, 2) for end, share in thinned({"p": (loads, ends)}, 1.5)["p"].items()}
{'video': 0.5, 'alarms': 1.0}
"""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from narrows.model.shedding import DEFAULT_DELAY_S, Curve

LEAST_KEPT = 0.01
"""No plan silences a task."""
MOST_URGENT, LEAST_URGENT = 3, -7

_LEVELS = np.geomspace(1, LEAST_KEPT, 152)
# Each step counts as a little worse than the last, so that equal outputs share the drops.
_WEARINESS = 1 + np.arange(len(_LEVELS) - 1) / 100

Loads = Mapping[frozenset[str], float]
"""The cores that tasks use, by the ends that they feed."""


class End(NamedTuple):
    kept: float
    """The share of its rows that is left before any is dropped to spare the cores."""
    curves: Sequence[Curve | None]
    """Over the share dropped, for each output that it feeds."""


class _Step(NamedTuple):
    loss_per_core: float
    cores: float
    pipeline: str
    ends: frozenset[str]


def utility_at(curve: Curve, at: np.ndarray) -> np.ndarray:
    return np.asarray(np.interp(at, list(curve), list(curve.values())))


def urgency(delay_s: float | None) -> int:
    """Two steps of priority for each halving of the delay that an output can bear.

    >>> urgency(1), urgency(None), urgency(20)
    (3, 0, -4)
    """
    steps = round(2 * math.log2(DEFAULT_DELAY_S / (delay_s or DEFAULT_DELAY_S)))
    return max(LEAST_URGENT, min(MOST_URGENT, steps))


def thinned(
    pipelines: Mapping[str, tuple[Loads, Mapping[str, End]]], cores: float
) -> dict[str, dict[str, float]]:
    """The share that each end keeps. What loses the least utility for a core goes first."""
    excess = sum(sum(loads.values()) for loads, _ in pipelines.values()) - cores
    levels = {name: dict.fromkeys(ends, 0) for name, (_, ends) in pipelines.items()}
    maps = (_road_map(name, *both) for name, both in pipelines.items())
    for step in heapq.merge(*maps, key=attrgetter("loss_per_core")) if excess > 0 else ():
        for end in step.ends:
            levels[step.pipeline][end] += 1
        if (excess := excess - step.cores) <= 0:
            break
    return {
        name: {end: float(_LEVELS[level]) for end, level in ends.items()}
        for name, ends in levels.items()
    }


def _road_map(pipeline: str, loads: Loads, ends: Mapping[str, End]) -> Iterator[_Step]:
    """A task keeps as much as any end after it does, so some ends save only together."""
    losses = {name: _losses(end) for name, end in ends.items()}
    levels, savings = dict.fromkeys(ends, 0), (-np.diff(_LEVELS)).tolist()
    while True:
        gains: dict[frozenset[str], float] = {}
        for fed, load in loads.items():
            if load and (top := min(levels[end] for end in fed)) < len(savings):
                leading = frozenset(end for end in fed if levels[end] == top)
                gains[leading] = gains.get(leading, 0) + load * savings[top]
        if not gains:
            return
        steps = []
        for chosen in gains:
            cores = sum(gain for leading, gain in gains.items() if leading <= chosen)
            loss = sum(losses[end][levels[end]] for end in chosen)
            steps.append(_Step(loss / cores, cores, pipeline, chosen))
        yield (best := min(steps, key=attrgetter("loss_per_core")))
        for end in best.ends:
            levels[end] += 1


def _losses(end: End) -> list[float]:
    """Without a graph, utility is the square root of the share kept, as precision is."""
    kept = end.kept * _LEVELS
    utility = sum(utility_at(one, 1 - kept) if one else np.sqrt(kept) for one in end.curves)
    # Where utility is level, the share kept still breaks ties.
    return list(-np.diff(utility + kept / 1e6) * _WEARINESS)
