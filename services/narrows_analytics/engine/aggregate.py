"""What windows by time and by count share.

The rows within the history are kept, and a window is computed afresh when it is due or has changed.
So any aggregate of DuckDB's can be revised. Older rows are folded into partial states, if they can.
"""

from collections.abc import Mapping, Set

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import EVER, NEVER
from narrows.algorithms.pipelines.windows import Windows
from narrows.model import boxes
from narrows.model.errors import BadInput, TooCostly
from narrows.model.names import SITE, fold, sql_name
from narrows.model.pipelines import KEPT
from narrows_analytics.engine.batch import (
    AT,
    KEY,
    Hashes,
    Integers,
    conformed,
    hashes,
    integers,
    joined,
    microseconds,
    with_kept,
)
from narrows_analytics.engine.identities import differences, keyed, paired
from narrows_analytics.engine.operator import Operator, Setting
from narrows_analytics.engine.steps import writable
from narrows_analytics.engine.store import Store
from narrows_analytics.engine.window_sql import LATCHING, Region, WindowSql
from narrows_analytics.engine.workbench import at, column_of
from narrows_analytics.messages import ID

_SHARE_KEPT = f"count(*) / sum(1 / {sql_name(KEPT)})"
# The rows that stay cannot show that others have gone, if they were sure to stay.
_NEARLY_ALL = 0.999999


class Aggregate(Operator):
    def __init__(
        self,
        setting: Setting,
        spec: boxes.Aggregate,
        windows: Windows,
        held: pa.Schema,
        position: str,
        own: Mapping[str, str],
    ) -> None:
        """`held` is of its rows, `position` their SQL, and `own` the aggregates that it needs."""
        super().__init__(setting)
        bench, schema = self.bench, setting.inputs[0]
        with at("by"):
            named = (column_of(schema, name) for name in spec.by)
            self.by = tuple(dict.fromkeys(n if n == SITE else writable(schema, n) for n in named))
        self.windows, self._latch, self._timeout_s = windows, spec.latch, spec.timeout
        self._sql, self._reads = WindowSql(bench, held, self.by, windows, position), set(self.by)
        taken = set(map(fold, self.by))
        for name, sql in spec.aggregate.items():
            with at(f"aggregate.{name}"):
                if fold(writable(schema, name)) in taken:
                    raise BadInput("The result has a column of that name already. Use another.")
                taken.add(fold(name))
                self._sql.add(name, expression := bench.expression(sql, schema, groups=True))
                self._reads |= expression.reads(schema.names)
                if spec.latch and not self._sql.latches:
                    raise BadInput(
                        f"A latching window keeps no old rows, so it has only {LATCHING}."
                    )
        for name, sql in {KEPT: _SHARE_KEPT, **own}.items():
            self._sql.add(name, bench.expression(sql, held, groups=True, hidden=True))
        self.shape = repr([windows, spec.latch, spec.rows, [held.field(n) for n in self.by]])
        self._rows = self.stores["rows"] = Store(held)
        self._folded = self.stores["folded"] = Store(self._sql.folded_schema(), AT)
        self._computed = self._query(Region.of_all(0, 0).table(), self._rows.near()).schema
        self._names = [*self.by, *spec.aggregate]

    def needs(self, wanted: Set[str]) -> list[set[str]]:
        return [self._reads]

    def note_loss(self, first: int, last: int) -> tuple[int, int]:
        # Where tasks' values are merged, the least stands.
        for name, value in ("first lost", first), ("minus last lost", -last):
            self.values[name] = min(value, self.values.get(name, EVER))
        return first, last

    def _marked(self, found: pa.Table, first: Integers, last: Integers) -> pa.Table:
        """The results, of rows between these times, with those that may lack any saying so."""
        if "first lost" not in self.values:
            return found
        has_begun = last >= self.values["first lost"]
        may_lack = has_begun & (self._latch | (first <= -self.values["minus last lost"]))
        return with_kept(found, np.minimum(found[KEPT], np.where(may_lack, _NEARLY_ALL, np.inf)))

    def _accepted(self, rows: pa.Table) -> pa.Table:
        return keyed(
            self.bench, self.bench.screened(self.place, rows, self._sql.arguments), self.by
        )

    def _has_timed_out(self, *, changed: bool) -> bool:
        """Whether a change to a window that is still open has waited for the timeout."""
        if self._timeout_s is None:
            return False
        now = microseconds(self.bench.now_s)
        since = self.values.setdefault("waiting", now) if changed else self.values.get("waiting")
        if since is None or self.more_follows or 0 <= now - since < microseconds(self._timeout_s):
            return False
        del self.values["waiting"]
        return True

    def _results(self, region: Region, rows: pa.Table) -> pa.Table:
        """With ids. A window that cannot be computed becomes a dead letter."""
        if region.keys is not None:
            rows = rows.filter(np.isin(hashes(rows, KEY), region.keys))
        try:
            found = self._query(region.table(), rows)
        except TooCostly:
            raise
        except BadInput:
            sql = self._sql.windows_with_rows(keyed=region.keys is not None)
            each = self.bench.query(
                sql, rows=rows, folded=self._folded.near(), region=region.table()
            )

            def of_some(some: pa.Table) -> pa.Table:
                starts, keys = integers(some, "window start"), hashes(some, KEY)
                near = rows.filter(np.isin(hashes(rows, KEY), keys) & self._bear_on(rows, starts))
                return self._query(some, near)

            found = self.bench.bisected(self.place, each, of_some, self._computed.empty_table())
        ids = paired(self.place, hashes(found, KEY), integers(found, AT).view(np.uint64))
        return conformed(found, self._computed).append_column(ID, ids)

    def _bear_on(self, rows: pa.Table, starts: Integers) -> np.ndarray:
        position = integers(rows, AT) if AT in rows.column_names else integers(rows)
        first = NEVER if self._latch else starts.min()
        return np.asarray((first <= position) & (position < starts.max() + self.windows.size))

    def _query(self, region: pa.Table, rows: pa.Table) -> pa.Table:
        is_keyed, folded = KEY in region.column_names, self._folded.near()
        sql = self._sql.results(keyed=is_keyed, latch=self._latch, folded=bool(len(folded)))
        return self.bench.query(sql, rows=rows, folded=folded, region=region)

    def _revise(self, old: pa.Table, new: pa.Table) -> tuple[pa.Table, pa.Table]:
        """Enter the results that differ from those given before."""
        emitted = self.stores["emitted"]
        old, new = differences(self.bench, old, conformed(new, emitted.schema))
        emitted.retract(old, NEVER)
        emitted.add(new)
        return old, new

    def _fold(self, rows: pa.Table, floor: int | None) -> None:
        folded, schema = self._folded, self._folded.schema

        def fold_in(some: pa.Table, states: pa.Table) -> pa.Table:
            return conformed(
                self.bench.query(self._sql.folding(floor), rows=some, folded=states), schema
            )

        none = schema.empty_table()
        states = self.bench.bisected(self.place, rows, lambda some: fold_in(some, none), none)
        states, folded.chunks = fold_in(rows[:0], joined([folded.near(), states])), []
        folded.add(states)


def extremes_by_key(keys: Hashes, values: Integers) -> tuple[Hashes, Integers, Integers]:
    """The distinct keys in order, and the least and greatest value of each."""
    distinct, codes = np.unique(keys, return_inverse=True)
    least, most = np.full(len(distinct), EVER), np.full(len(distinct), NEVER)
    np.minimum.at(least, codes, values)
    np.maximum.at(most, codes, values)
    return distinct, least, most
