"""Stateless steps in one task. It measures them as it runs, reorders them, and fuses the SQL."""

from collections.abc import Mapping, Sequence, Set
from itertools import groupby

import pyarrow as pa

from narrows.algorithms.pipelines.ordering import Measured, cheapest_order
from narrows.algorithms.pipelines.progress import Progress
from narrows.model.boxes import Python
from narrows.model.errors import BadInput, TooCostly
from narrows.model.names import sql_name
from narrows_analytics.engine.batch import CARRIED, Batch, conformed, narrowed
from narrows_analytics.engine.operator import Operator, Setting
from narrows_analytics.engine.steps import Query, SqlStep, Stateless, Step, steps_of
from narrows_analytics.engine.workbench import at, column_of
from narrows_analytics.messages import StepFigures

# One batch in so many runs step by step, which measures each. So do the first few.
_MEASURE_EVERY, _FIRST_MEASURED = 32, 3
_KEPT_WEIGHT = 0.7


class _Tally:
    """Older batches count for less."""

    def __init__(self) -> None:
        self.rows_in = self.rows_out = self.seconds = 0.0

    def add(self, rows_in: int, rows_out: int, seconds: float) -> None:
        if rows_in:
            self.rows_in = _KEPT_WEIGHT * self.rows_in + rows_in
            self.rows_out = _KEPT_WEIGHT * self.rows_out + rows_out
            self.seconds = _KEPT_WEIGHT * self.seconds + seconds

    def of(self, step: Step) -> Measured:
        if not self.rows_in:
            return Measured(step.reads, step.writes, 0)
        cost, selectivity = self.seconds / self.rows_in, self.rows_out / self.rows_in
        return Measured(step.reads, step.writes, cost, selectivity)


class Chain(Operator):
    def __init__(
        self, setting: Setting, specs: Mapping[str, Stateless], wanted: Set[str] | None = None
    ) -> None:
        """With `wanted`, `setting` still has the whole input, and batches have what it `needs`."""
        super().__init__(setting)
        self._written: list[Step] = []
        self.schema = setting.inputs[0]
        for box, spec in specs.items():
            with at(f"boxes.{box}"):
                if isinstance(spec, Python) and spec.by:
                    with at("by"):
                        self.by = tuple(column_of(self.schema, name) for name in spec.by)
                for step in steps_of(self.bench, box, spec, self.schema):
                    self._written.append(step)
                    self.schema = step.apply(self.schema.empty_table()).schema
        self.schema = pa.schema(
            [*CARRIED, *(f for f in self.schema if f.name not in CARRIED.names)]
        )
        if wanted is not None:
            self._written, self.schema = self._used(wanted)[0], narrowed(self.schema, wanted)
        self._order = self._written
        self._tallies = {step: _Tally() for step in self._written}
        self._batches = 0

    @property
    def writes(self) -> set[str]:
        return {name for step in self._written for name in step.writes}

    @property
    def is_spared(self) -> bool:
        return any(step.is_spared for step in self._written)

    @property
    def stalls(self) -> int:
        return sum(step.stalls for step in self._written)

    def note_following(self, rows: int) -> None:
        for step in self._written:
            step.following = rows

    def needs(self, wanted: Set[str]) -> list[set[str]]:
        return [self._used(wanted)[1].union(self.by)]

    def figures(self) -> list[StepFigures]:
        found = []
        for step in self._order:
            found.append(StepFigures(box=step.box))
            if (tally := self._tallies[step]).rows_in:
                _, _, cost, found[-1].selectivity = tally.of(step)
                found[-1].cost_ns = round(cost * 1e9, 1)
        return found

    def process(self, batches: Sequence[Batch], before: Progress, now: Progress) -> Batch:
        rows, retracted, _ = batches[0]
        if not len(rows):
            return Batch(self.schema.empty_table(), retracted, now)
        self._batches += 1
        is_measured = self._batches <= _FIRST_MEASURED or not self._batches % _MEASURE_EVERY
        try:
            rows = self._measured(rows) if is_measured else self._fused(rows)
        except TooCostly:
            raise
        except BadInput:
            # In the written order, a filter still guards the steps after it.
            for step in self._written:
                rows = step.salvage(rows)
        return Batch(conformed(rows, self.schema), retracted, now)

    def _used(self, wanted: Set[str]) -> tuple[list[Step], set[str]]:
        steps, needed = list[Step](), set(wanted)
        for step in reversed(self._written):
            if step.writes & needed or not step.is_optional:
                steps.insert(0, step)
                needed = needed - step.writes | step.reads
        return steps, needed

    def _measured(self, rows: pa.Table) -> pa.Table:
        for step in self._order:
            count, started = len(rows), step.clock()
            rows = step.apply(rows)
            self._tallies[step].add(count, len(rows), step.clock() - started)
        order = cheapest_order([self._tallies[step].of(step) for step in self._order])
        self._order = [self._order[number] for number in order]
        return rows

    def _fused(self, rows: pa.Table) -> pa.Table:
        for is_sql, run in groupby(self._order, lambda step: isinstance(step, SqlStep)):
            query = Query.of(rows)
            for step in run:
                if isinstance(step, SqlStep):
                    query = step.over(query)
                else:
                    rows = step.apply(rows)
            if is_sql:
                names = self.schema.names if step is self._order[-1] else query.names
                listed = ", ".join(map(sql_name, names))
                rows = self.bench.query(f"SELECT {listed} FROM ({query.sql})", rows=rows)
        return rows
