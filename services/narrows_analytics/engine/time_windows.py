"""Aggregates over windows of event time."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import EVER, NEVER, Progress
from narrows.algorithms.pipelines.windows import Windows
from narrows.algorithms.shedding.sampling import window_draws
from narrows.model import boxes
from narrows.model.batch import TIME_TYPE
from narrows.model.errors import BadInput
from narrows.model.names import TIME, fold
from narrows.model.pipelines import KEPT, WINDOW_END
from narrows_analytics.engine.aggregate import Aggregate, extremes_by_key
from narrows_analytics.engine.batch import (
    AT,
    CARRIED,
    KEY,
    KEY_FIELD,
    Batch,
    conformed,
    hashes,
    integers,
    joined,
    microseconds,
    retractions,
    with_kept,
)
from narrows_analytics.engine.operator import Setting
from narrows_analytics.engine.store import Store
from narrows_analytics.engine.window_sql import Region

_CUT, _WHOLE = "cut ", 2**32


class TimeWindows(Aggregate):
    """A result's time is its window's start."""

    def __init__(self, setting: Setting, spec: boxes.Aggregate) -> None:
        assert spec.window is not None
        size, step = microseconds(spec.window), microseconds(spec.every or spec.window)
        windows, held = Windows(size, step, microseconds(spec.offset)), setting.inputs[0]
        super().__init__(setting, spec, windows, held.append(KEY_FIELD), "epoch_us(time)", {})
        if WINDOW_END in map(fold, self._names):
            raise BadInput(f"The result has its own column {WINDOW_END}. Rename the other.")
        columns = map(self._computed.field, self._names)
        self.schema = pa.schema([*CARRIED, (WINDOW_END, TIME_TYPE), *columns])
        self.stores["emitted"] = Store(self.schema.append(KEY_FIELD), lenient=True)

    def cut(self, shares: Mapping[int, float]) -> None:
        """Of the windows with each start, all but this share may lack rows, and give nothing."""
        for start, share in shares.items():
            name = f"{_CUT}{start}"
            self.values[name] = min(self.values.get(name, _WHOLE), int(share * _WHOLE))

    def note_loss(self, first: int, last: int) -> tuple[int, int]:
        super().note_loss(first, last)
        return self.windows.first_open(first), last

    def process(self, batches: Sequence[Batch], before: Progress, now: Progress) -> Batch:
        (rows, retracted, _), windows = batches[0], self.windows
        gone = self._rows.retract(retracted, before.horizon)
        self._rows.add(rows := self._accepted(self._in_time(rows, before)))
        changed = joined([one.select([KEY, TIME]) for one in (gone, rows)])
        none = self.stores["emitted"].schema.empty_table()
        revisions = [(none, none), *map(self._compute, self._regions(changed, before, now))]
        self._forget(now.horizon)
        old, new = (joined(tables) for tables in zip(*revisions, strict=True))
        marks = windows.first_open(now.watermark), windows.first_open(now.horizon)
        progress = Progress(*marks, now.idle, now.away)
        return Batch(conformed(new, self.schema), retractions(old), progress)

    def _regions(self, changed: pa.Table, before: Progress, now: Progress) -> Iterator[Region]:
        windows, times = self.windows, integers(changed)
        was_open, is_open = windows.first_open(before.watermark), windows.first_open(now.watermark)
        last_closed = was_open - windows.step
        if (late := times < last_closed + windows.size).any():
            keys, least, most = extremes_by_key(hashes(changed, KEY)[late], times[late])
            last = np.full(len(keys), EVER) if self._latch else windows.last_begun(most)
            yield Region(windows.first_open(least), np.minimum(last, last_closed), keys)
        if self._has_timed_out(changed=bool((times >= (NEVER if self._latch else is_open)).any())):
            yield Region.of_all(was_open, EVER)
        elif is_open > was_open:
            yield Region.of_all(was_open, is_open - windows.step)

    def _compute(self, region: Region) -> tuple[pa.Table, pa.Table]:
        first, last, emitted = region.first.min(), region.last.max(), self.stores["emitted"]
        old, end = emitted.near(first, last), last + self.windows.size - 1
        old = old.filter(region.holds(hashes(old, KEY), integers(old)))
        if not (len(self._rows.near(first, end)) or len(self._folded.near(first, end))):
            return self._revise(old, old[:0])
        first = NEVER if self._latch else first
        times = integers(rows := self._rows.near(first, end))
        found = self._whole(self._results(region, rows.filter((first <= times) & (times <= end))))
        starts = integers(found, AT)
        found = self._marked(found, starts, starts + self.windows.size - 1)
        found = found.append_column(TIME, pa.array(starts, TIME_TYPE))
        ends = pa.array(starts + self.windows.size, TIME_TYPE)
        return self._revise(old, found.append_column(WINDOW_END, ends))

    def _whole(self, found: pa.Table) -> pa.Table:
        if not any(name.startswith(_CUT) for name in self.values):
            return found
        distinct, codes = np.unique(starts := integers(found, AT), return_inverse=True)
        cuts = [self.values.get(f"{_CUT}{start}", _WHOLE) for start in distinct.tolist()]
        shares = np.array(cuts)[codes] / _WHOLE
        draws = window_draws(hashes(found, KEY), starts // self.windows.step)
        return with_kept(found, np.asarray(found[KEPT]) * shares).filter(draws < shares)

    def _forget(self, horizon: int) -> None:
        first = self.windows.first_open(horizon)
        for name in [name for name in self.values if name.startswith(_CUT)]:
            if int(name.removeprefix(_CUT)) < first:
                del self.values[name]
        self.stores["emitted"].expire(first, self._slack)
        old = self._rows.expire(horizon if self._sql.splits else first, self._slack)
        if not self._latch:
            old = old.filter(integers(old) >= first)
            self._folded.expire(first, 0)
        if len(old):
            self._fold(old, first - self.windows.size if self._latch else None)
