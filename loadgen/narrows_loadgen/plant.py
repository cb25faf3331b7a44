"""A simulated plant: machines that each report three tags and eight fields once a second."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from narrows.formats.wire.baseline import as_lines
from narrows.model.batch import TIME_TYPE

START_S = 1_735_689_600
"""2025-01-01T00:00:00Z."""

# The random walks: their level, the deviation of one step, and the decimals reported.
WALKS = {
    "temperature": (70.0, 0.05, 2),
    "pressure": (6.0, 0.005, 3),
    "vibration": (2.5, 0.005, 3),
    "current": (40.0, 0.05, 2),
    "speed": (1480.0, 0.5, 2),
    "flow": (120.0, 0.1, 2),
}
TAGS = ("line", "machine", "model")
FIELDS = (*WALKS, "cycles", "status")

_MACHINES_PER_LINE = 10
_MODELS = ("press", "lathe", "pump", "conveyor")
_STATUS_CHANGES_PER_S = 1 / 600


def machine_tags(machines: int) -> dict[str, pa.Array]:
    """Each tag's value for each machine."""
    return {
        "line": pa.array(f"line-{n // _MACHINES_PER_LINE:02}" for n in range(machines)),
        "machine": pa.array(f"machine-{n:04}" for n in range(machines)),
        "model": pa.array(_MODELS[n % len(_MODELS)] for n in range(machines)),
    }


class Plant:
    """The same seed and the same calls give the same rows."""

    def __init__(self, machines: int, *, seed: int | Sequence[int] = 0):
        self._random = np.random.default_rng(seed)
        self._machines = machines
        self._now_s = START_S
        self._tags = machine_tags(machines)
        self._levels: dict[str, np.ndarray] = {
            name: level * self._random.uniform(0.9, 1.1, machines)
            for name, (level, _, _) in WALKS.items()
        }
        self._levels["cycles"] = self._random.integers(0, 1_000_000, machines)
        self._levels["status"] = np.zeros(machines, np.int64)

    def advance(self, seconds: int) -> pa.Table:
        """The rows of the next `seconds`, by time and then machine."""
        shape = (seconds, self._machines)
        times_us = np.arange(self._now_s, self._now_s + seconds) * 1_000_000
        self._now_s += seconds
        machines = np.tile(np.arange(self._machines), seconds)
        columns = {"time": pa.array(np.repeat(times_us, self._machines), TIME_TYPE)}
        columns |= {name: values.take(machines) for name, values in self._tags.items()}
        for name, (_, step, decimals) in WALKS.items():
            columns[name] = self._walk(name, self._random.normal(0, step, shape)).round(decimals)
        columns["cycles"] = self._walk("cycles", self._random.integers(0, 3, shape))
        changes = self._random.random(shape) < _STATUS_CHANGES_PER_S
        columns["status"] = self._walk("status", changes) % 3
        return pa.table(columns)

    def _walk(self, name: str, steps: np.ndarray) -> np.ndarray:
        values: np.ndarray = self._levels[name] + steps.cumsum(axis=0)
        self._levels[name] = values[-1]
        return values.ravel()


def line_protocol(measurement: str, table: pa.Table, tags: Sequence[str] = TAGS) -> bytes:
    return as_lines(measurement, table, tags)
