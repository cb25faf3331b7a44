"""The bounded sort."""

from collections.abc import Sequence, Set

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import Progress
from narrows.model import boxes
from narrows.model.names import sql_name
from narrows_analytics.engine.batch import Batch, conformed, integers, joined
from narrows_analytics.engine.operator import Operator, Setting
from narrows_analytics.engine.store import Store
from narrows_analytics.engine.workbench import column_of


class Sort(Operator):
    """Holds back the last `slack` rows of the order, but none that the watermark has passed."""

    def __init__(self, setting: Setting, spec: boxes.Sort) -> None:
        super().__init__(setting)
        self.schema, self._most = setting.inputs[0], spec.slack
        self._columns = [column_of(self.schema, name) for name in spec.sort]
        order = (sql_name(name) + " DESC" * spec.descending for name in self._columns)
        self._sql = f"FROM rows ORDER BY {', '.join(order)}"
        self.stores = {"held": Store(self.schema, lenient=True)}

    def needs(self, wanted: Set[str]) -> list[set[str]]:
        return [{*wanted, *self._columns}]

    def process(self, batches: Sequence[Batch], before: Progress, now: Progress) -> Batch:
        (rows, retracted, _), held = batches[0], self.stores["held"]
        held.retract(retracted, before.horizon)
        if len(rows) or any(chunk.first < now.watermark for chunk in held.chunks):
            rows = conformed(
                self.bench.query(self._sql, rows=joined([held.near(), rows])), self.schema
            )
            passed = np.flatnonzero(integers(rows) < now.watermark)
            going = max(len(rows) - self._most, passed[-1] + 1 if len(passed) else 0)
            held.chunks = []
            held.add(rows.take(pa.array(np.arange(going, len(rows)))))
            rows = rows[:going]
        return Batch(rows, retracted, now)
