"""A trigger's state as bytes, which do not depend on how its series are numbered."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from narrows.algorithms.alarms import Alarms, Integers, Mask, Silences
from narrows.formats.ipc import pack, unpack
from narrows.formats.parts import join_parts, split_parts
from narrows_datastore.triggers.worker.series import Series
from narrows_datastore.triggers.worker.windows import Windows

_FEW_SERIES = 1000


class Memory:
    def __init__(self, series: Series, machine: Alarms | Silences, windows: Windows | None) -> None:
        self.series = series
        self.machine = machine
        self.windows = windows
        self.held: dict[int, dict[str, Any]] = {}
        """For each series in a hold, the values with which that began."""
        self._parts: Sequence[Alarms | Silences | Windows] = (
            [machine, windows] if windows else [machine]
        )

    def take_late_rows(self) -> int:
        """Since the last call."""
        count = sum(part.late_rows for part in self._parts)
        for part in self._parts:
            part.late_rows = 0
        return count

    def busy(self) -> Mask:
        for part in self._parts:
            part.state.grow(len(self.series.keys))
        return np.asarray(np.logical_or.reduce([part.busy for part in self._parts]))

    def next_due(self) -> int:
        return min(part.next_due() for part in self._parts)

    def resume(self, now: int) -> None:
        for part in self._parts:
            part.resume(now)

    def save(self, *, only_busy: bool = False) -> bytes:
        """Of many series, those at rest are left out. All that they know is their newest time."""
        kept = self.busy() | (not only_busy and len(self.series.keys) <= _FEW_SERIES)
        places = np.cumsum(kept) - 1
        arrays = {k: v[kept] for part in self._parts for k, v in part.state.arrays.items()}
        held = [(int(places[n]), values) for n, values in self.held.items() if kept[n]]
        about = {"held": held, "recipe": self.windows and self.windows.recipe}
        tables = [pa.table({"key": self.series.keys.filter(kept), **arrays})]
        if self.windows:
            self.windows.fold()
            if (partials := self.windows.partials) is not None:
                owners = np.asarray(partials["series"])
                tables.append(_owned_by(partials, places[owners]).filter(kept[owners]))
        return b"".join(
            join_parts(
                [
                    orjson.dumps(about, default=str),
                    *(pack(one, "lz4" if len(one) > _FEW_SERIES else None) for one in tables),
                ]
            )
        )

    def restore(self, saved: bytes) -> None:
        """Into a new Memory. Windows begin afresh if their aggregates have changed."""
        head, *rest = split_parts(saved)
        about, tables = orjson.loads(head), list(map(unpack, rest))
        numbers = self.series.numbers(tables[0]["key"])
        self.held = {int(numbers[place]): values for place, values in about["held"]}
        has_windows = self.windows is not None and self.windows.recipe == about["recipe"]
        for part in self._parts if has_windows else [self.machine]:
            part.state.grow(len(self.series.keys))
            for name, values in part.state.arrays.items():
                values[numbers] = np.asarray(tables[0][name])
        if self.windows and has_windows and tables[1:]:
            self.windows.partials = _owned_by(tables[1], numbers[np.asarray(tables[1]["series"])])


def _owned_by(partials: pa.Table, series: Integers) -> pa.Table:
    return partials.set_column(0, "series", pa.array(series, pa.int64()))
