"""One trigger: from what its SQL says of each row to its firings."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.algorithms.alarms import (
    FALSE,
    LONG_AGO,
    MAX_AHEAD_US,
    NEVER,
    TRUE,
    Alarms,
    Integers,
    PerSeries,
    Silences,
    Turns,
)
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.syntax import identifier
from narrows.model.errors import BadInput
from narrows.model.firings import MAX_FIRINGS
from narrows.model.names import NANOS, TIME
from narrows.model.schema import StreamSchema
from narrows.model.triggers import MAX_VALUES
from narrows_datastore.storage.tables import integers
from narrows_datastore.triggers.jobs import MAX_CONTROL_AGE_US, Fired, Loss, Verdict
from narrows_datastore.triggers.worker.binding import absent, bind, types_in
from narrows_datastore.triggers.worker.conditions import Conditions
from narrows_datastore.triggers.worker.memory import Memory
from narrows_datastore.triggers.worker.series import Grouped, Series, key_sql
from narrows_datastore.triggers.worker.windows import Windows
from narrows_datastore.triggers.worker.writing import Writer, plain_rows

_CONFIRM_EVERY_US = 5 * 10**6


class Watch:
    def __init__(self, db: Connection, conditions: Conditions, writer: Writer) -> None:
        self.conditions = conditions
        self.spec = conditions.spec
        self.verdict = Verdict()
        """Of the job under way."""
        self.by: Sequence[str] = ()
        self.waits_since = NEVER
        """To close its windows."""
        self.key = ""
        """The SQL that names a row's series."""
        self.missing: tuple[str, ...] = ()
        self.fault: str | None = None
        """Why it cannot judge rows of the present schema."""
        self._db = db
        self._writer = writer
        self._schema: StreamSchema | bool | None = False
        self._values: Sequence[str] = ()
        self._confirmed = PerSeries(at=LONG_AGO)
        self.memory: Memory

    def remember(self, series: Series, saved: bytes | None) -> None:
        spec = self.spec
        hold_us, grace_us = round(1e6 * spec.hold), round(1e6 * spec.grace)
        machine = Silences(round(1e6 * spec.silent)) if spec.silent else Alarms(hold_us, grace_us)
        windows = Windows(self._db, self.conditions) if spec.window else None
        self.memory = Memory(series, machine, windows)
        if saved:
            self.memory.restore(saved)

    def bind(self, schema: StreamSchema | None) -> None:
        if schema is self._schema:
            return
        self._schema, self.fault, spec = schema, None, self.spec
        types = types_in(schema)
        self.missing = tuple(absent(self.conditions, types))
        own = {identifier(name): name for name in types}

        def spelled(names: Sequence[str]) -> list[str]:
            return list(dict.fromkeys(own[k] for k in map(identifier, names) if k in own))

        self.by = spelled((schema.tags if schema else ()) if spec.by is None else spec.by)
        self.key = key_sql(self.by, types)
        others = spelled([*self.conditions.columns, *types])
        others = [name for name in others if name not in (TIME, NANOS, *self.by)]
        self._values = others[:MAX_VALUES] if spec.values is None else spelled(spec.values)
        try:
            bind(self._db, self.conditions, schema)
        except BadInput as error:
            self.fault = error.detail
            if self.missing:
                self.fault += f" It may only need the stream to get {', '.join(self.missing)}."

    def take(self, rows: pa.Table, grouped: Grouped, outcomes: pa.ChunkedArray, now: int) -> None:
        """`outcomes` are the values of `Conditions.of_a_row`, and NULL where that failed."""
        order, series, times = grouped
        machine, windows = self.memory.machine, self.memory.windows
        if windows:
            inputs = pa.Table.from_struct_array(outcomes.drop_null())
            if outcomes.null_count:
                valid = np.asarray(outcomes.is_valid())
                kept = valid[order]
                order, series, times = (
                    (np.cumsum(valid) - 1)[order[kept]],
                    series[kept],
                    times[kept],
                )
            counts = np.asarray(inputs["counts"])[order]
            windows.add(series[counts], times[counts], inputs.take(order[counts]), now)
            return
        codes = np.asarray(outcomes.fill_null(0) if outcomes.null_count else outcomes)[order]
        if isinstance(machine, Silences):
            self._tell(machine.hear(series, times, codes == TRUE, now), None)
        elif self.spec.each:
            at = np.flatnonzero(codes == TRUE)
            at = at[np.argsort(order[at])]
            times = np.where(times[at] > now + MAX_AHEAD_US, now, times[at])
            turns = Turns(order[at], series[at], times, np.ones(len(at), bool))
            self._tell(turns, self._shown(rows))
        else:
            self._judge(machine, grouped, codes, rows, now)

    def finish(self, now: int, *, caught_up: bool) -> None:
        """Judge the windows that have ended, and let the clock act."""
        memory, machine = self.memory, self.memory.machine
        if isinstance(machine, Silences):
            if self.spec.by == () or (self._schema and not self.by and not self.missing):
                machine.expect(int(memory.series.numbers(pa.array(["{}"]))[0]), now)
        elif memory.windows and (closed := memory.windows.close(now if caught_up else None)):
            if failed := closed["code"].null_count:
                reason = "The condition failed on the aggregates of a window."
                self.verdict.losses.append(Loss("when", reason, failed))
            machine.state["newest"][:] = LONG_AGO  # A window may be judged again, and is not late.
            grouped = Grouped(
                np.arange(len(closed)), *(integers(closed, n) for n in ("series", "end"))
            )
            codes = np.asarray(closed["code"].fill_null(0), np.int64)
            values = closed.drop_columns(["series", "end", "code"])
            self._judge(machine, grouped, codes, values, now)
        if caught_up:
            self._tell(machine.tick(now), None)
        if memory.held:
            due = machine.state["due"]
            numbers = np.fromiter(memory.held, np.int64)
            for number in numbers[due[numbers] == NEVER].tolist():
                del memory.held[number]

    def _judge(
        self, alarms: Alarms, grouped: Grouped, codes: Integers, rows: pa.Table, now: int
    ) -> None:
        order, series, times = grouped
        when = codes % 3
        clears = codes // 3 == TRUE if self.spec.clear else when == FALSE
        turns = alarms.judge(series, times, when, clears, now)
        if len(turns.rows):
            self._tell(turns._replace(rows=order[turns.rows]), self._shown(rows))
        if self.spec.controller:
            self._confirm(grouped, alarms.confirmed(series, times, when), turns, rows, now)
        if len(begun := alarms.holds_begun):
            values = plain_rows(self._shown(rows).take(order[begun]), len(begun))
            self.memory.held.update(zip(series[begun].tolist(), values, strict=True))

    def _confirm(
        self, grouped: Grouped, at: Integers, turns: Turns, rows: pa.Table, now: int
    ) -> None:
        """An alarm that began in old rows, or while the controller was down, must still count."""
        order, series, times = grouped
        self._confirmed.grow(len(self.memory.series.keys))
        last = self._confirmed["at"]
        last[turns.series] = turns.times
        is_fresh = now - times[at] < MAX_CONTROL_AGE_US
        at = at[is_fresh & (np.abs(times[at] - last[series[at]]) >= _CONFIRM_EVERY_US)]
        if len(at := at[:MAX_FIRINGS]):
            last[series[at]] = times[at]
            again = Turns(order[at], series[at], times[at], np.ones(len(at), bool))
            self.verdict.confirmed += self._written(again, self._shown(rows))

    def _shown(self, rows: pa.Table) -> pa.Table:
        if self.spec.window:
            return rows.rename_columns(list(self.conditions.aggregates))
        return rows.select([name for name in self._values if name in rows.column_names])

    def _tell(self, turns: Turns, rows: pa.Table | None) -> None:
        if not len(turns.rows):
            return
        turns = self._writer.within_limit(turns, self.verdict, has_state=not self.spec.each)
        self.verdict.fired += self._written(turns, rows)

    def _written(self, turns: Turns, rows: pa.Table | None) -> list[Fired]:
        if rows is None:
            values = [self.memory.held.get(number, {}) for number in turns.series.tolist()]
        else:
            values = plain_rows(rows.take(turns.rows), len(turns.rows))
        keys = pc.take(self.memory.series.keys, turns.series).to_pylist()
        return self._writer.write(turns, keys, values, has_state=not self.spec.each)
