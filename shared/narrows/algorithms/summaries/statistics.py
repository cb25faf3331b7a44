"""Exact statistics of readings in bins of time, for each series.

A **run** is some of one series' readings within one bin. Runs stay apart while they are few, so
that one which arrives later can still fall between them.
"""

from typing import Any, Self

import numpy as np
import pyarrow as pa

from narrows.algorithms.keys import can_name, names_of
from narrows.algorithms.summaries.aggregator import Aggregator
from narrows.algorithms.summaries.columns import (
    Floats,
    Integers,
    common_width,
    expect,
    numbers,
    restored,
    stored,
    within,
)
from narrows.model.batch import TIME_TYPE
from narrows.model.errors import BadInput
from narrows.model.names import MAX_COLUMNS

MAX_RUNS_A_BIN = 8
"""On average."""

_US = 10**6
_DAY_S = 86_400
_LADDER_S = (1, 60, 3600, _DAY_S)
_FIELDS = ("count", "sum", "min", "max", "first_time", "first", "last_time", "last")
_BETWEEN = ("integral", "increase")
"""Over the intervals within a run. NaN where runs that overlap in time have been fused."""
_WHOLE = ("count", "first_time", "last_time")
_STORED = pa.schema({n: pa.int64() if n in _WHOLE else pa.float64() for n in _FIELDS + _BETWEEN})

_Runs = dict[str, np.ndarray]


class Statistics(Aggregator):
    """Takes a time, a number and any columns that name its series.

    It skips a row without a time or a finite number. Bins start at multiples of `width_s`.
    """

    kind = "statistics"

    def __init__(self, width_s: int = 60) -> None:
        self._width_s = within("width_s", width_s, 1, 366 * _DAY_S)
        self._runs: pa.Table | None = None
        """The series' columns, and then the fields."""

    @property
    def settings(self) -> dict[str, Any]:
        return {"width_s": self._width_s}

    @property
    def error(self) -> float:
        return 0

    def add(self, rows: pa.Table) -> None:
        expect(rows, "a time, a number and the columns of a series", 2, MAX_COLUMNS)
        if not pa.types.is_timestamp(rows[0].type):
            raise BadInput(f"The first column must be a time, and not {rows[0].type}.")
        values = numbers(rows[1])
        rows = rows.filter(usable := np.isfinite(values) & np.asarray(rows[0].is_valid()))
        times, values = (
            np.asarray(rows[0].cast(TIME_TYPE, safe=False).cast("int64")),
            values[usable],
        )
        ones, nothing = np.ones(len(rows), np.int64), np.zeros(len(rows))
        each = ones, values, values, values, times, values, times, values, nothing, nothing
        series = rows.select(range(2, rows.num_columns))
        if clash := {"bin", *_FIELDS, *_BETWEEN}.intersection(series.column_names):
            raise BadInput(f"A series' column is named {clash.pop()!r}, as a statistic is.")
        readings = _table(_plain(series), dict(zip(_FIELDS + _BETWEEN, each, strict=True)))
        self._take(_fused(readings, self._width_s), self._width_s)

    def merge(self, other: Self) -> None:
        self._take(other._runs, common_width(self._width_s, other._width_s))

    def coarsen(self) -> bool:
        """To minutes, hours and then days."""
        wider = (w for w in _LADDER_S if w > self._width_s and not w % self._width_s)
        if (width_s := next(wider, None)) is None:
            return False
        self._width_s = width_s
        self._runs = self._runs and _fused(self._runs, width_s)
        return True

    def query(self, width_s: int | None = None) -> pa.Table:
        """A row for each series and `bin` with a reading. `width_s` is a multiple of its own.

        `integral`, in units times seconds, is under straight lines between readings. `increase`
        takes a fall as a counter's reset to zero. An interval between bins is shared by time.
        Both are NULL in a bin where readings came between others that were fused already.
        """
        if (width_s := width_s or self._width_s) < 0 or width_s % self._width_s:
            raise BadInput(f"The bins are of {self._width_s} s. Ask for a multiple of that.")
        empty = dict.fromkeys(_FIELDS + _BETWEEN, np.zeros(0, np.int64))
        keys, series, runs = _parts(_fused(self._runs or pa.table(empty), width_s))
        starts = runs["first_time"] // (width_s * _US) * (width_s * _US)
        _share_gaps(runs, series, starts, width_s * _US)
        fields = {"bin": starts, **runs}
        for name in ("bin", "first_time", "last_time"):
            fields[name] = pa.array(fields[name], TIME_TYPE)
        return _table(keys, fields | {n: pa.array(runs[n], from_pandas=True) for n in _BETWEEN})

    def estimate_bytes(self, rows: float) -> float:
        return min(300 + 40 * rows, 2**12)

    def content(self) -> bytes:
        return stored(self._runs) if self._runs else b""

    def restore(self, content: bytes) -> None:
        self._runs = restored(content, _STORED) if content else None

    def _take(self, runs: pa.Table | None, width_s: int) -> None:
        if runs and self._runs and runs.schema != self._runs.schema:
            raise BadInput("The series have other columns or types than those in the summary.")
        self._width_s = width_s
        if some := [table for table in (self._runs, runs) if table]:
            self._runs = pa.concat_tables(some)
            if len(self._runs) > MAX_RUNS_A_BIN * len(fused := _fused(self._runs, width_s)):
                self._runs = fused


def _plain(series: pa.Table) -> pa.Table:
    kinds = [k.value_type if pa.types.is_dictionary(k) else k for k in series.schema.types]
    if odd := [kind for kind in kinds if not can_name(kind)]:
        raise BadInput(f"A series cannot be named by {odd[0]}. Cast the column.")
    return series.cast(pa.schema(zip(series.column_names, kinds, strict=True)))


def _table(keys: pa.Table, fields: dict[str, Any]) -> pa.Table:
    return pa.table([*keys.columns, *fields.values()], [*keys.column_names, *fields])


def _parts(table: pa.Table) -> tuple[pa.Table, Integers, _Runs]:
    """The series' columns, a number for each row's series, and the fields."""
    keys, series = table.drop_columns([*_FIELDS, *_BETWEEN]), np.zeros(len(table), np.int64)
    if keys.num_columns:
        series = np.asarray(names_of(keys).dictionary_encode().indices, np.int64)
    return keys, series, {name: np.array(table[name]) for name in _FIELDS + _BETWEEN}


def _fused(table: pa.Table, width_s: int) -> pa.Table:
    """One run for each series and bin, in that order. Equal times go by value."""
    if not len(table):
        return table
    keys, series, runs = _parts(table)
    order = np.lexsort((runs["last_time"], runs["first"], runs["first_time"], series))
    series, runs = series[order], {name: values[order] for name, values in runs.items()}
    bins = runs["first_time"] // (width_s * _US)
    goes_on = (series[1:] == series[:-1]) & (bins[1:] == bins[:-1])
    starts = np.flatnonzero(np.append(True, ~goes_on))

    fused = {name: runs[name][starts] for name in _FIELDS}
    for name, combine in (
        ("count", np.add),
        ("sum", np.add),
        ("min", np.minimum),
        ("max", np.maximum),
    ):
        fused[name] = combine.reduceat(runs[name], starts)
    by_end = np.lexsort((runs["last"], runs["last_time"], np.append(0, np.cumsum(~goes_on))))
    latest = by_end[np.append(starts[1:], len(order)) - 1]
    fused |= {name: runs[name][latest] for name in ("last_time", "last")}
    seconds, before, after = _gaps(runs)
    overlaps = (seconds < 0) | ((seconds == 0) & (after < before))
    for name, gap in zip(
        _BETWEEN, (seconds * (before + after) / 2, _rise(before, after)), strict=True
    ):
        bridged = np.where(goes_on, np.where(overlaps, np.nan, gap), 0)
        fused[name] = np.add.reduceat(runs[name] + np.append(bridged, 0), starts)
    return _table(keys.take(order[starts]) if keys.num_columns else keys, fused)


def _gaps(runs: _Runs) -> tuple[Floats, Floats, Floats]:
    """From each run to the next: the seconds, and the values at either end."""
    seconds = (runs["first_time"][1:] - runs["last_time"][:-1]) / _US
    return seconds, runs["last"][:-1], runs["first"][1:]


def _rise(before: Floats, after: Floats) -> Floats:
    return np.where(after >= before, after - before, after)


def _share_gaps(runs: _Runs, series: Integers, starts: Integers, width_us: int) -> None:
    """Add to each bin its part of the intervals to the bins before and after it."""
    seconds, before, after = _gaps(runs)
    at = np.flatnonzero(series[1:] == series[:-1])
    seconds, before, after = seconds[at], before[at], after[at]
    leaving = (starts[at] + width_us - runs["last_time"][at]) / _US
    arriving = (runs["first_time"][at + 1] - starts[at + 1]) / _US
    for name in _BETWEEN:
        runs[name] = runs[name].astype(np.float64)
    for place, part, own, other in (
        (at, leaving, before, after),
        (at + 1, arriving, after, before),
    ):
        runs["integral"][place] += part * (own + (other - own) * part / seconds / 2)
        runs["increase"][place] += _rise(before, after) * part / seconds
