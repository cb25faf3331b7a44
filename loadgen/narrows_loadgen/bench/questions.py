"""What an engineer's everyday questions cost: the latest values, a join, and energy by shift.

Each is asked of the cloud, and checked against a calculation that uses no SQL.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from narrows.model.batch import TIME_TYPE
from narrows.model.errors import NarrowsError
from narrows_loadgen.demo.oracle import difference
from narrows_loadgen.demo.run import Run
from narrows_loadgen.fleet import Fleet
from narrows_loadgen.plant import START_S, Plant, machine_tags

_US = 1_000_000
_HOUR_S, _DAY_S = 3600, 86_400
_MACHINES = 100
_SILENT_S = START_S - 120 * _DAY_S
_UNSEALED_S = 10
_WRITE_ROWS = 250_000
_REPEATS = 15
_BUCKET_S = 600
_ZONE = ZoneInfo("Europe/Berlin")
# The clocks go forward in the following night. No reading falls on the edge of a shift.
_SHIFTS_FROM = datetime(2025, 3, 29, 0, 0, 3, tzinfo=_ZONE)
_SHIFT_DAYS = 2

_LATEST = "SELECT machine, last(power, time) AS power, max(time) AS heard{} FROM {} GROUP BY ALL"
_ENERGY = (
    "SELECT model, time_bucket(INTERVAL 8 HOUR, time, 'Europe/Berlin', TIME '06:00') AS shift, "
    "integral(time_weight('linear', time, power), 'hour') AS kwh "
    "FROM turbines JOIN assets USING (machine) GROUP BY ALL"
)


@dataclass(frozen=True)
class Cost:
    socket_bytes: int
    ms: float


@dataclass(frozen=True)
class Latency:
    rows: int
    warm_ms: float
    restarted_ms: float
    scan_warm_ms: float
    scan_restarted_ms: float


@dataclass(frozen=True)
class Join:
    filtered: bool
    bucketed: bool
    joined_bytes: int
    by_key_bytes: int


@dataclass(frozen=True)
class Energy:
    rows: int
    at_the_site: Cost
    shipping_rows: Cost


@dataclass(frozen=True)
class _Readings:
    """`power` has a row for each time and a column for each machine."""

    times_s: np.ndarray
    power: np.ndarray

    @property
    def machines(self) -> pa.Array:
        return machine_tags(self.power.shape[1])["machine"]

    def table(self) -> pa.Table:
        steps, machines = self.power.shape
        return pa.table(
            {
                "time": _times(np.repeat(self.times_s, machines)),
                "machine": self.machines.take(np.tile(np.arange(machines), steps)),
                "power": self.power.ravel(),
            }
        )


class Questions:
    """A cloud and one plant. The cloud copies nothing, so the plant computes every answer."""

    def __init__(self, fleet: Fleet) -> None:
        self._run = Run(fleet, "ship-only", ["plant"])
        self._cloud, (self._plant,) = self._run.cloud, self._run.plants
        self._streams = 0
        fleet.wait()
        self._models = machine_tags(_MACHINES)["model"].to_pylist()
        machines = machine_tags(_MACHINES)["machine"].to_pylist()
        assets = [{"machine": a, "model": b} for a, b in zip(machines, self._models, strict=True)]
        self._cloud.http.put(f"{self._cloud.url}/v1/tables/assets", json=assets).raise_for_status()
        self._write("warm_up", _readings(Plant(1), 1))

    def latest_bytes(self, machines: int) -> int:
        """The first run, over ten minutes of readings. One of the machines is silent."""
        stream, readings = self._new_stream(machines - 1, 600)
        self._write_silent(stream)
        return self._cost(_LATEST.format("", stream), _latest(readings)).socket_bytes

    def latest_latency(self, rows: Sequence[int]) -> list[Latency]:
        """One stream grows to each of these sizes. The last seconds are left unsealed."""
        stream, source, written_s = "history", Plant(_MACHINES), 0
        peaks, results = np.full(_MACHINES, -np.inf), []
        self._write_silent(stream)
        for size in rows:
            while (left_s := size // _MACHINES - written_s) > 0:
                sealed = left_s > _UNSEALED_S
                seconds = min(left_s - _UNSEALED_S, _WRITE_ROWS // _MACHINES) if sealed else left_s
                readings = _readings(source, seconds, START_S + written_s)
                self._write(stream, readings, sealed=sealed)
                peaks = np.maximum(peaks, readings.power.max(axis=0))
                written_s += seconds
            latest = _LATEST.format("", stream), _latest(readings)
            scan = (
                _LATEST.format(", max(power) AS peak", stream),
                _latest(readings).append_column("peak", pa.array([*peaks, 0.0])),
            )
            self._restart()
            first, scan_first = self._ask(*latest), self._ask(*scan)
            pairs = [(self._ask(*latest), self._ask(*scan)) for _ in range(_REPEATS)]
            warm, scan_warm = map(statistics.median, zip(*pairs, strict=True))
            results.append(Latency(written_s * _MACHINES, warm, first, scan_warm, scan_first))
        return results

    def join(self, *, filtered: bool, bucketed: bool) -> Join:
        """Mean power over an hour by model, and by machine for the same machines."""
        kept = [n for n, model in enumerate(self._models) if not filtered or model == "press"]
        bucket = f"time_bucket(INTERVAL {_BUCKET_S} SECOND, time) AS bucket, " if bucketed else ""
        sizes = []
        for key in "model", "machine":
            # A stream for each, or the second would find its groups remembered.
            stream, readings = self._new_stream(_MACHINES, _HOUR_S // 10, step_s=10)
            if key == "model":
                names, source = self._models, f"{stream} JOIN assets USING (machine)"
            else:
                names, source = readings.machines.to_pylist(), stream
            if filtered:
                source += f" WHERE {key} IN ({', '.join(sorted({repr(names[n]) for n in kept}))})"
            sql = f"SELECT {key}, {bucket}avg(power) AS mean FROM {source} GROUP BY ALL"
            means = _means(readings, key, {n: names[n] for n in kept}, bucketed=bucketed)
            sizes.append(self._cost(sql, means).socket_bytes)
        return Join(filtered, bucketed, *sizes)

    def energy(self, rows: int) -> Energy:
        """Two days of about this many rows, across a change of the clocks."""
        steps = max(100, rows // _MACHINES)
        start_s, step_s = int(_SHIFTS_FROM.timestamp()), max(1, _SHIFT_DAYS * _DAY_S // steps)
        readings = _readings(Plant(_MACHINES), steps, start_s, step_s)
        self._write("turbines", readings)
        return Energy(
            readings.power.size,
            self._cost(_ENERGY, _energy(readings, self._models)),
            self._cost("SELECT time, machine, power FROM turbines", readings.table()),
        )

    def _new_stream(self, machines: int, steps: int, step_s: int = 1) -> tuple[str, _Readings]:
        self._streams += 1
        readings = _readings(Plant(machines, seed=self._streams), steps, step_s=step_s)
        self._write(stream := f"hall_{self._streams}", readings)
        return stream, readings

    def _write(self, stream: str, readings: _Readings, *, sealed: bool = True) -> None:
        self._plant.append_table(stream, readings.table(), ["machine"])
        if sealed:
            self._plant.client.flush()

    def _write_silent(self, stream: str) -> None:
        row = pa.table({"time": _times([_SILENT_S]), "machine": ["silent"], "power": [0.0]})
        self._plant.append_table(stream, row, ["machine"])
        self._plant.client.flush()

    def _restart(self) -> None:
        """Then start both sites' workers, and let the cloud learn of new streams."""
        self._plant.stop()
        self._plant.restart()
        self._cloud.client.streams()
        self._cloud.query_table("SELECT machine, avg(power) FROM warm_up GROUP BY ALL")

    def _cost(self, sql: str, expected: pa.Table) -> Cost:
        """On a new link, whose compressor cannot have seen an earlier question or its answer."""
        self._restart()
        before = self._run.settled_bytes()
        ms = self._ask(sql, expected)
        return Cost(self._run.settled_bytes() - before, ms)

    def _ask(self, sql: str, expected: pa.Table) -> float:
        """The milliseconds that it took. Raises NarrowsError if the answer is wrong."""
        started = time.perf_counter()
        answer = self._cloud.query_table(sql)
        ms = round(1000 * (time.perf_counter() - started), 1)
        if fault := difference(expected, answer):
            raise NarrowsError(f"An answer is wrong, as {fault}: {sql}")
        return ms


def _readings(source: Plant, steps: int, start_s: int = START_S, step_s: int = 1) -> _Readings:
    power = source.advance(steps)["current"].to_numpy().reshape(steps, -1)
    return _Readings(start_s + step_s * np.arange(steps), power)


def _times(seconds: Sequence[int] | np.ndarray) -> pa.Array:
    return pa.array(np.asarray(seconds) * _US, TIME_TYPE)


def _latest(readings: _Readings) -> pa.Table:
    """With the silent machine last."""
    machines = readings.machines.to_pylist()
    return pa.table(
        {
            "machine": [*machines, "silent"],
            "power": [*readings.power[-1], 0.0],
            "heard": _times([readings.times_s[-1]] * len(machines) + [_SILENT_S]),
        }
    )


def _means(readings: _Readings, key: str, groups: dict[int, str], *, bucketed: bool) -> pa.Table:
    """`groups` names the group of each machine that counts."""
    starts_s = readings.times_s // _BUCKET_S * _BUCKET_S * bucketed
    values = defaultdict(list)
    for start_s in np.unique(starts_s):
        for machine, name in groups.items():
            values[name, start_s].append(readings.power[starts_s == start_s, machine])
    columns: dict[str, Any] = {key: [name for name, _ in values]}
    if bucketed:
        columns["bucket"] = _times([start_s for _, start_s in values])
    return pa.table(columns | {"mean": [np.mean(parts) for parts in values.values()]})


def _energy(readings: _Readings, models: Sequence[str]) -> pa.Table:
    # Adding to a time that has a zone moves its wall clock, as shifts do.
    first = _SHIFTS_FROM.replace(hour=6, second=0) - timedelta(hours=8)
    edges_s = [(first + timedelta(hours=8 * n)).timestamp() for n in range(3 * _SHIFT_DAYS + 3)]
    times_s, totals = readings.times_s, defaultdict[tuple[str, int], float](float)
    for start_s, end_s in pairwise(edges_s):
        cut_s = np.unique(np.clip(times_s, start_s, end_s))
        if len(cut_s) > 1:
            for model, power in zip(models, readings.power.T, strict=True):
                area = np.trapezoid(np.interp(cut_s, times_s, power), cut_s)
                totals[model, int(start_s)] += float(area) / _HOUR_S
    return pa.table(
        {
            "model": [model for model, _ in totals],
            "shift": _times([start_s for _, start_s in totals]),
            "kwh": list(totals.values()),
        }
    )
