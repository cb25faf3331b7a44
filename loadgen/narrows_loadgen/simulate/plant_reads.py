"""Eight generated days of reads at a plant: dashboards, reports and drill-downs.

Each stream seals a partition an hour. Each use picks its streams by lot, so a stream may have
several uses, and most have none.
"""

from collections.abc import Iterator

import numpy as np

from narrows.algorithms.replication.history import Read
from narrows_loadgen.simulate.trace import in_windows

_STREAMS = 24
_DAYS = 8
_HOUR_S = 3600
_DAY_S = 24 * _HOUR_S

_Use = Iterator[tuple[float, int, float]]
"""The time of a read, the hour of its partition, and its result's share of that partition."""


def plant_windows(seed: int) -> list[list[Read]]:
    """A window a day. A partition enters with an empty read, so that `replicate-all` pays."""
    random = np.random.default_rng(seed)
    hours = range(_DAYS * 24)
    sizes = 1e6 * random.lognormal(0, 1, (_STREAMS, 1))
    sizes = (sizes * random.uniform(0.8, 1.2, (_STREAMS, len(hours)))).round()

    def read(stream: int, time: float, hour: int, share: float) -> Read:
        size = float(sizes[stream, hour])
        return Read(time, f"stream-{stream}", f"hour-{hour}", size, round(size * share))

    reads = [read(stream, hour * _HOUR_S, hour, 0) for stream in range(_STREAMS) for hour in hours]
    for use, count in (_dashboard, 3), (_report, 4), (_drill_downs, 4):
        for stream in random.choice(_STREAMS, count, replace=False).tolist():
            reads += [
                read(stream, time, hour, share)
                for time, hour, share in use(random)
                if 0 <= hour <= time // _HOUR_S < len(hours)
            ]
    return in_windows(sorted(reads), _DAY_S)


def _dashboard(random: np.random.Generator) -> _Use:
    """The last few hours, every five minutes, while someone has it open."""
    span, share = int(random.integers(1, 9)), _log_uniform(random, 0.002, 0.1)
    for day in range(_DAYS):
        opened = day * _DAY_S + random.uniform(5, 9) * _HOUR_S
        for time in np.arange(opened, opened + random.uniform(4, 15) * _HOUR_S, 300).tolist():
            now = int(time // _HOUR_S)
            for hour in range(now - span, now):
                yield time, hour, share * random.uniform(0.8, 1.2)


def _report(random: np.random.Generator) -> _Use:
    """All of yesterday, each morning, and now and then again."""
    share = _log_uniform(random, 0.01, 0.5)
    for day in range(1, _DAYS):
        for run in range(random.geometric(0.7)):
            for hour in range((day - 1) * 24, day * 24):
                yield day * _DAY_S + (6 + run) * _HOUR_S, hour, share * random.uniform(0.8, 1.2)


def _drill_downs(random: np.random.Generator) -> _Use:
    """Raw rows around an incident. Most looks are brief, and a few go on and on."""
    for start in random.uniform(0, _DAYS * _DAY_S, random.poisson(3 * _DAYS)).tolist():
        last = int(start // _HOUR_S - random.geometric(0.1))
        hours = range(last - int(random.integers(0, 3)), last + 1)
        queries = min(int(random.zipf(1.7)), 100)
        for time in (start + random.exponential(120, queries).cumsum()).tolist():
            share = _log_uniform(random, 0.05, 1)
            for hour in hours:
                yield time, hour, share


def _log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())
