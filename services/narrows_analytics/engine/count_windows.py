"""Aggregates over windows of so many rows of a key, counted in order of event time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import EVER, NEVER, Progress
from narrows.algorithms.pipelines.windows import Windows
from narrows.model import boxes
from narrows.model.names import INTERNAL_PREFIX, TIME, sql_name
from narrows_analytics.engine.aggregate import Aggregate, extremes_by_key
from narrows_analytics.engine.batch import (
    AT,
    AT_FIELD,
    CARRIED,
    KEY,
    KEY_FIELD,
    Batch,
    Hashes,
    Integers,
    conformed,
    hashes,
    integers,
    joined,
    retractions,
)
from narrows_analytics.engine.operator import Setting
from narrows_analytics.engine.store import Store
from narrows_analytics.engine.window_sql import Region

_LAST_TIME, _LAST_ROW = f"{INTERNAL_PREFIX} last time", f"{INTERNAL_PREFIX} last row"
_FIRST_TIME = f"{INTERNAL_PREFIX} first time"


class CountWindows(Aggregate):
    """A row gets its number once the watermark has passed it. A result has its last row's time."""

    def __init__(self, setting: Setting, spec: boxes.Aggregate) -> None:
        assert spec.rows is not None
        windows = Windows(spec.rows, spec.every_rows or spec.rows)
        waiting = setting.inputs[0].append(KEY_FIELD)
        own = {_FIRST_TIME: "min(time)", _LAST_TIME: "max(time)", _LAST_ROW: f"max({sql_name(AT)})"}
        super().__init__(setting, spec, windows, waiting.append(AT_FIELD), sql_name(AT), own)
        self.schema = pa.schema([*CARRIED, *map(self._computed.field, self._names)])
        self._waiting = self.stores["waiting"] = Store(waiting)
        self.stores["emitted"] = Store(pa.schema([*self.schema, KEY_FIELD, AT_FIELD]), lenient=True)

    def process(self, batches: Sequence[Batch], before: Progress, now: Progress) -> Batch:
        rows, retracted, _ = batches[0]
        gone = self._rows.retract(retracted, before.horizon)
        self._waiting.retract(retracted, before.horizon)
        self._waiting.add(self._accepted(self._in_time(rows, before)))
        passed = self._waiting.expire(now.watermark, 0)
        changed = joined([one.select([KEY, TIME]) for one in (gone, passed)])
        old = new = self.stores["emitted"].schema.empty_table()
        if len(changed):
            old, new = self._compute(*self._renumber(changed, passed), before.horizon, early=False)
        if self._has_timed_out(changed=bool(len(changed))) and len(held := self._rows.near()):
            keys, _, last = extremes_by_key(hashes(held, KEY), integers(held, AT))
            # What the first step has just given is up to date, so this takes none of it back.
            _, early = self._compute(keys, last + 1, before.horizon, early=True)
            new = joined([new, early])
        self._forget(now.horizon)
        return Batch(conformed(new, self.schema), retractions(old), now)

    def _renumber(self, changed: pa.Table, passed: pa.Table) -> tuple[Hashes, Integers]:
        """Returns the keys, and for each the first number that has changed."""
        keys, since, _ = extremes_by_key(hashes(changed, KEY), integers(changed))
        later = Region(since, np.full(len(keys), EVER), keys)
        moved = self._rows.take(
            lambda some: later.holds(hashes(some, KEY), integers(some)), since.min()
        )
        held, counts = self._rows.near(), np.zeros(len(keys), np.int64)
        ours = np.isin(hashes(held, KEY), keys)
        places = np.searchsorted(keys, hashes(held, KEY)[ours])
        np.maximum.at(counts, places, integers(held, AT)[ours] + 1)

        rows = joined([conformed(moved, self._waiting.schema), passed])
        rows = rows.take(np.lexsort((hashes(rows), integers(rows), hashes(rows, KEY))))
        of_rows = hashes(rows, KEY)
        within = np.arange(len(rows)) - np.searchsorted(of_rows, of_rows)
        numbers = counts[np.searchsorted(keys, of_rows)] + within
        self._rows.add(rows.append_column(AT_FIELD, [pa.array(numbers)]))
        return keys, counts

    def _compute(
        self, keys: Hashes, numbers: Integers, horizon: int, *, early: bool
    ) -> tuple[pa.Table, pa.Table]:
        """Each window that has, or would have, a key's row with that number or a later one."""
        starts = np.maximum(0, self.windows.first_open(numbers))
        region, rows = Region(starts, np.full(len(keys), EVER), keys), self._rows.near()
        old = self.stores["emitted"].near(horizon)
        old = old.filter(
            region.holds(hashes(old, KEY), integers(old, AT)) & (integers(old) >= horizon)
        )
        if not self._latch:
            rows = rows.filter(region.holds(hashes(rows, KEY), integers(rows, AT)))
        found = self._results(region, rows)
        is_due = integers(found, _LAST_ROW) - integers(found, AT) + 1 == self.windows.size
        if self._timeout_s is not None:
            is_due |= early | np.isin(hashes(found), hashes(old))
        found = found.filter(is_due & (integers(found, _LAST_TIME) >= horizon))
        found = self._marked(found, integers(found, _FIRST_TIME), integers(found, _LAST_TIME))
        return self._revise(old, found.append_column(TIME, found[_LAST_TIME]))

    def _forget(self, horizon: int) -> None:
        """A key's last row before the horizon stays, since the count goes on from it."""
        self.stores["emitted"].expire(horizon, self._slack)
        if horizon <= self.values.get("forgotten", NEVER) + self._slack:
            return
        self.values["forgotten"], held = horizon, self._rows.near(last=horizon - 1)
        if len(held := held.filter(integers(held) < horizon)):
            keys, _, last = extremes_by_key(hashes(held, KEY), integers(held, AT))
            done = Region(np.zeros(len(keys), np.int64), self.windows.first_open(last) - 1, keys)
            old = self._rows.take(
                lambda some: done.holds(hashes(some, KEY), integers(some, AT)), last=horizon
            )
            if self._latch and len(old):
                before_all = pa.array(np.full(len(old), -1))
                self._fold(old.set_column(old.column_names.index(AT), AT_FIELD, before_all), None)
