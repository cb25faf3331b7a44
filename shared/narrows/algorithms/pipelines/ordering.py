"""Orders a chain of stateless steps by their measured cost and selectivity.

Carney et al., "Monitoring streams" (VLDB 2002): neighbours that commute are swapped while that
lowers the cost of a row.

>>> model = Measured(reads={"v"}, writes={"score"}, cost=50)
>>> cheapest_order([model, Measured({"score"}, set(), 1, 0.1), Measured({"v"}, set(), 1, 0.5)])
[2, 0, 1]
"""

from collections.abc import Sequence, Set
from typing import NamedTuple

# A smaller gain may be noise, and would have the order change back and forth.
_WORTHWHILE = 0.9


class Measured(NamedTuple):
    reads: Set[str]
    writes: Set[str]
    """A filter has none."""
    cost: float
    """For each row that comes in."""
    selectivity: float = 1


def cheapest_order(steps: Sequence[Measured]) -> list[int]:
    """The steps' numbers. Only filters change places, and never with what writes their columns."""
    best = order = list(range(len(steps)))
    while moves := [
        moved for moved in _moves(steps, order) if _cost(steps, moved) < _cost(steps, order)
    ]:
        order = min(moves, key=lambda moved: _cost(steps, moved))
    return order if _cost(steps, order) < _WORTHWHILE * _cost(steps, best) else best


def _moves(steps: Sequence[Measured], order: list[int]) -> list[list[int]]:
    """Each order that one filter reaches by a run of swaps. A single swap may gain nothing."""
    found = []
    for place, number in enumerate(order):
        rest = order[:place] + order[place + 1 :]
        for places in (range(place - 1, -1, -1), range(place + 1, len(order))):
            for to in () if steps[number].writes else places:
                if steps[order[to]].writes & steps[number].reads:
                    break
                found.append([*rest[:to], number, *rest[to:]])
    return found


def _cost(steps: Sequence[Measured], order: Sequence[int]) -> float:
    total, rows = 0.0, 1.0
    for step in (steps[number] for number in order):
        total, rows = total + rows * step.cost, rows * step.selectivity
    return total
