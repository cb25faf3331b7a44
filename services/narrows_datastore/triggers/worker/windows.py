"""Aggregates over windows of each series' own time, from partial states of each step.

Steps and ends are counted from 1970 in units of `every`. The window with the end `e` holds the
steps from `e - steps` to `e - 1`, and closes when its series has a row in step `e` or later.
"""

import numpy as np
import pyarrow as pa

from narrows.algorithms.alarms import (
    LONG_AGO,
    MAX_AHEAD_US,
    NEVER,
    Integers,
    Mask,
    PerSeries,
    edges,
    running_max,
)
from narrows.backends.sql.confined import Connection
from narrows_datastore.triggers.worker.conditions import Conditions, aggregate

_MAX_UNFOLDED_ROWS = 50_000
_MAX_UNFOLDED_BATCHES = 256


class Windows:
    def __init__(self, db: Connection, conditions: Conditions) -> None:
        self._db = db
        self._conditions = conditions
        self._step_us = 1000 * conditions.spec.step_ms
        self._steps = conditions.spec.steps
        self._grace_us = round(1e6 * conditions.spec.grace)
        self.state = PerSeries(reached=LONG_AGO, heard=NEVER, judged=NEVER)
        """The newest time, its arrival, and the last end that was judged."""
        self.partials: pa.Table | None = None
        """`series`, `step`, the first end that it `opens`, and the states."""
        self.late_rows = 0
        self._unfolded: list[pa.Table] = []
        self._merged_rows = 0

    @property
    def recipe(self) -> str:
        """Partial states are of use while this stays the same."""
        found = self._conditions
        return repr((self._step_us, found.where, found.inputs, [sql for _, sql in found.states]))

    @property
    def busy(self) -> Mask:
        return np.asarray(self.state["judged"] < self._first_empty())

    def add(self, series: Integers, times: Integers, inputs: pa.Table, now: int) -> None:
        """Rows are grouped by series. One counts only for the windows that no row has closed."""
        if (ahead := times > now + MAX_AHEAD_US).any():
            self.late_rows += int(ahead.sum())
            series, times, inputs = series[~ahead], times[~ahead], inputs.filter(~ahead)
        if not len(series):
            return
        state, (first, last) = self.state, edges(series)
        state.grow(int(series.max()) + 1)
        reached = running_max(np.maximum(times, state["reached"][series]), first)
        state["reached"][series[last]], state["heard"][series[last]] = reached[last], now
        steps, opens = times // self._step_us, reached // self._step_us + 1
        counts = opens <= steps + self._steps
        self.late_rows += int((~counts).sum())
        # Windows that only the clock has closed are judged again with these rows.
        np.minimum.at(state["judged"], series[counts], opens[counts] - 1)
        for name, values in (("series", series), ("step", steps), ("opens", opens)):
            inputs = inputs.append_column(name, pa.array(values))
        if self._unfolded and self._unfolded[0].schema != inputs.schema:
            self.fold()
        self._unfolded.append(inputs if counts.all() else inputs.filter(counts))

    def has_work(self, now: int | None) -> bool:
        """For `close`."""
        return self._is_full() or bool((self._ended(now) > self.state["judged"]).any())

    def close(self, now: int | None) -> pa.Table | None:
        """The windows that have ended, in order: `series`, `end`, `code` and the aggregates.

        With `now`, each series' time has run on since its last row. Of a run of empty windows,
        only the first is given. `code` is NULL where the condition failed.
        """
        state, found = self.state, self._conditions
        if self._is_full():
            self.fold()
        upto = self._ended(now)
        if not len(series := np.flatnonzero(upto > state["judged"])):
            return None
        due = pa.table({"series": series, "after": state["judged"][series], "upto": upto[series]})
        state["judged"][series] = upto[series]
        is_due = np.zeros(len(upto), bool)
        is_due[series] = True
        if not (partials := self._of_series(is_due)):
            return None
        self._db.register("due", due)
        states = ", ".join(
            f"{kind.merge.format(f's{n}')} AS s{n}" for n, (kind, _) in enumerate(found.states)
        )
        within = ", ".join(
            f'CASE WHEN "end" <= step + {self._steps} THEN s{n} END AS s{n}'
            for n in range(len(found.states))
        )
        ends = f"range(greatest(opens, after + 1), least(step + {self._steps + 1}, upto) + 1)"
        spread = f'SELECT *, unnest({ends}) AS "end" FROM ({partials}) JOIN due USING (series)'
        merged = (
            f'SELECT series, "end", {states} FROM (SELECT series, "end", {within} FROM ({spread})) '
            'GROUP BY series, "end"'
        )
        values = ", ".join(map(aggregate, range(len(found.aggregates))))
        return self._db.sql(
            f'SELECT series, "end" * {self._step_us} AS "end", TRY({found.code}) AS code, {values} '
            f"FROM ({found.finished(merged)}) ORDER BY 1, 2"
        ).to_arrow_table()

    def next_due(self) -> int:
        state, busy = self.state, self.busy
        ends = (state["judged"][busy] + 1) * self._step_us
        due = state["heard"][busy] + self._grace_us + ends - state["reached"][busy]
        return int(due.min(initial=NEVER))

    def resume(self, now: int) -> None:
        self.state["heard"][:] = np.maximum(self.state["heard"], now)

    def fold(self) -> None:
        """Turn the rows that have been added into partial states."""
        if not self._unfolded:
            return
        sql = self._of_unfolded(pa.concat_tables(self._unfolded))
        self._unfolded, parts = [], [self._db.sql(sql).to_arrow_table()]
        parts += [] if self.partials is None else [self.partials]
        done = np.minimum(self.state["reached"] // self._step_us, self.state["judged"])
        for n, part in enumerate(parts):
            steps, owners = (np.asarray(part[name]) for name in ("step", "series"))
            parts[n] = part.filter(steps + self._steps + 1 > done[owners])
        # Merging takes longer, so it waits until they have doubled or a type has widened.
        fit = parts[0].schema == parts[-1].schema
        if fit and sum(map(len, parts)) <= 2 * max(self._merged_rows, len(parts[0])):
            self.partials = pa.concat_tables(parts).combine_chunks()
            return
        self._db.register("unfolded", parts[0])
        self._db.register("partials", parts[1])
        states = enumerate(self._conditions.states)
        merged = ", ".join(f"{kind.merge.format(f's{n}')} AS s{n}" for n, (kind, _) in states)
        both = "FROM partials UNION ALL BY NAME FROM unfolded"
        sql = f"SELECT series, step, opens, {merged} FROM ({both}) GROUP BY 1, 2, 3"
        self.partials = self._db.sql(sql).to_arrow_table()
        self._merged_rows = len(self.partials)

    def _of_series(self, wanted: Mask) -> str:
        """A query for the partial states of some series, folded or not."""

        def own(table: pa.Table) -> pa.Table:
            return table.filter(wanted[np.asarray(table["series"])])

        queries = []
        if self._unfolded:
            self._unfolded = [pa.concat_tables(self._unfolded).combine_chunks()]
            queries.append(self._of_unfolded(own(self._unfolded[0])))
        if self.partials is not None:
            self._db.register("partials", own(self.partials))
            queries.append("FROM partials")
        return " UNION ALL BY NAME ".join(queries)

    def _of_unfolded(self, rows: pa.Table) -> str:
        self._db.register("unfolded", rows.combine_chunks())
        states = (f"{sql} AS s{n}" for n, (_, sql) in enumerate(self._conditions.states))
        return f"SELECT series, step, opens, {', '.join(states)} FROM unfolded GROUP BY 1, 2, 3"

    def _is_full(self) -> bool:
        rows = sum(map(len, self._unfolded))
        return rows > _MAX_UNFOLDED_ROWS or len(self._unfolded) > _MAX_UNFOLDED_BATCHES

    def _ended(self, now: int | None) -> Integers:
        """The last end that each series has passed."""
        reached = self.state["reached"]
        if now is not None:
            reached = reached + np.maximum(now - self.state["heard"] - self._grace_us, 0)
        return np.asarray(np.minimum(reached // self._step_us, self._first_empty()))

    def _first_empty(self) -> Integers:
        return np.asarray(self.state["reached"] // self._step_us + self._steps + 1)
