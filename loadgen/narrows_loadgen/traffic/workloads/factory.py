"""Machine readings, with the columns and levels of the simulated plant."""

import numpy as np
import pyarrow as pa

from narrows.model.batch import TIME_TYPE
from narrows_loadgen.plant import TAGS, WALKS, machine_tags
from narrows_loadgen.traffic.workloads.base import Workload, times_us
from narrows_loadgen.traffic.workloads.noise import Noise

MAX_MACHINES = 10_000

_DRIFT_PERIODS_S = (60, 1800)
_STATUS_PERIOD_S = 600
# Running, idle and faulty take 90, 7 and 3 percent of the time.
_STATUS_BOUNDS = np.array([0.90, 0.97])


class Readings:
    """Machines that report in turn: each once a second, or faster past MAX_MACHINES.

    A random walk would need its whole past, and over days would leave every plausible range. So a
    reading is its machine's level, plus drift between random knots, plus jitter.
    """

    def __init__(self, seed: int, site: str, rate: int) -> None:
        self._noise = Noise("factory", seed, site)
        self._rate = rate
        self._machines = min(rate, MAX_MACHINES)
        self._tags = machine_tags(self._machines)

    def take(self, first: int, count: int) -> pa.Table:
        numbers = np.arange(first, first + count)
        machines = numbers % self._machines
        times = times_us(numbers, self._rate)
        seconds = times / 1e6

        def trait(name: str) -> np.ndarray:
            values: np.ndarray = self._noise.uniform(f"{name} trait", 0, self._machines)[machines]
            return values

        columns = {"time": pa.array(times, TIME_TYPE)}
        columns |= {name: values.take(machines) for name, values in self._tags.items()}
        for name, (level, step, decimals) in WALKS.items():
            values = level * (0.9 + 0.2 * trait(name))
            values += step * (2 * self._noise.uniform(name, first, count) - 1)
            for period_s in _DRIFT_PERIODS_S:
                knots, share = np.divmod(seconds / period_s, 1)
                before = self._at_knots(f"{name} {period_s}", knots, machines)
                after = self._at_knots(f"{name} {period_s}", knots + 1, machines)
                values += step * period_s**0.5 * (2 * (before + share * (after - before)) - 1)
            columns[name] = values.round(decimals)
        columns["cycles"] = (seconds * (0.5 + trait("cycles"))).astype(np.int64)
        spells = seconds / _STATUS_PERIOD_S + trait("status")
        columns["status"] = _STATUS_BOUNDS.searchsorted(self._at_knots("status", spells, machines))
        return pa.table(columns)

    def _at_knots(self, name: str, knots: np.ndarray, machines: np.ndarray) -> np.ndarray:
        """One random number for each machine and whole knot."""
        places = knots.astype(np.int64) * self._machines + machines
        low, high = int(places.min()), int(places.max())
        values: np.ndarray = self._noise.uniform(name, low, high - low + 1)[places - low]
        return values


def _panels(rows: str) -> dict[str, str]:
    return {
        "trend": "SELECT _site, time_bucket(INTERVAL 1 MINUTE, time) AS minute, "
        f"avg(temperature) AS mean, max(vibration) AS peak {rows} GROUP BY ALL",
        "lines": "SELECT _site, line, count(*) FILTER (status = 2) AS faulty, "
        f"avg(current) AS current {rows} GROUP BY ALL",
        "hottest": "SELECT _site, machine, max(temperature) AS peak, arg_max(status, time) AS "
        f"status {rows} GROUP BY ALL ORDER BY peak DESC, _site, machine LIMIT 10",
    }


def _questions(rows: str, round_number: int) -> dict[str, str]:
    field = list(WALKS)[round_number % len(WALKS)]
    return {
        "quantiles": f"SELECT _site, model, median({field}) AS median, "
        f"quantile_cont({field}, 0.99) AS p99 {rows} GROUP BY ALL",
        "jumps": "SELECT _site, line, max(abs(step)) AS largest FROM (SELECT _site, line, "
        f"{field} - lag({field}) OVER (PARTITION BY _site, machine ORDER BY time) AS step {rows}) "
        "GROUP BY ALL",
        "one machine": f"SELECT * {rows} AND machine = 'machine-{round_number % 10:04}'",
    }


FACTORY = Workload("series", TAGS, Readings, _panels, _questions)
