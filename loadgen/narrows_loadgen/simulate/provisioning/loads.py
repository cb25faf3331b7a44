"""How many machines are at work in each minute."""

import itertools
import random
from collections.abc import Callable, Iterator

FEWEST, MOST = 2, 8


def _stepwise(_: random.Random) -> Iterator[int]:
    return itertools.cycle([*range(FEWEST, MOST), *range(MOST, FEWEST, -1)])


def _two_level(_: random.Random) -> Iterator[int]:
    return itertools.cycle([FEWEST] * 4 + [MOST] * 4)


def _random_walk(chance: random.Random) -> Iterator[int]:
    machines = (FEWEST + MOST) // 2
    while True:
        yield machines
        machines = min(MOST, max(FEWEST, machines + chance.choice((-1, 0, 1))))


LOADS: dict[str, Callable[[random.Random], Iterator[int]]] = {
    "stepwise": _stepwise,
    "two-level": _two_level,
    "random-walk": _random_walk,
}


def machines_by_minute(load: str, minutes: int, step_minutes: int, seed: int) -> list[int]:
    """
    >>> machines_by_minute("stepwise", 7, 2, seed=0)
    [2, 2, 3, 3, 4, 4, 5]
    """
    steps = list(itertools.islice(LOADS[load](random.Random(seed)), minutes))
    return [steps[minute // step_minutes] for minute in range(minutes)]
