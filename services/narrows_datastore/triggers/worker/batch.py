"""Evaluates the conditions of many triggers on a batch of rows, with one query."""

from collections.abc import Iterable, Sequence

import duckdb
import numpy as np
import pyarrow as pa

from narrows.algorithms.alarms import TRUE, UNKNOWN
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.syntax import identifier
from narrows.model.schema import StreamSchema
from narrows_datastore.triggers.jobs import Loss
from narrows_datastore.triggers.worker.binding import nulls, reason_of, types_in
from narrows_datastore.triggers.worker.conditions import Conditions
from narrows_datastore.triggers.worker.writing import as_json, plain_rows


class Batch:
    def __init__(
        self,
        db: Connection,
        rows: pa.Table,
        schema: StreamSchema | None,
        triggers: Sequence[Conditions],
    ) -> None:
        self._db = db
        self._rows = rows
        self._triggers = triggers
        needed = {identifier(tag): tag for tag in (schema.tags if schema else ())}
        needed |= {key: name for one in triggers for key, name in one.columns.items()}
        lacking = needed.keys() - set(map(identifier, rows.column_names))
        gaps = nulls([needed[key] for key in lacking], types_in(schema)) if lacking else []
        self._source = f"(SELECT *, {', '.join(gaps)} FROM batch)" if gaps else "batch"

    def evaluate(self, also: Sequence[str]) -> tuple[list[pa.ChunkedArray], list[pa.ChunkedArray]]:
        """Each trigger's `of_a_row`, with NULL where that fails, and the values of `also`."""
        try:
            # The bare conditions take half as long to plan, and planning is most of the cost.
            bare = (sql for one in self._triggers for sql in _bare(one))
            found = self._select(self._rows, [*bare, *also])
            outcomes = [self._combined(one, found) for one in self._triggers]
        except duckdb.Error:
            guarded = [f"TRY({one.of_a_row})" for one in self._triggers]
            found = self._select(self._rows, [*guarded, *also])
            outcomes = [found[sql] for sql in guarded]
        return outcomes, [found[sql] for sql in also]

    def failure(self, trigger: Conditions, outcomes: pa.ChunkedArray) -> Loss:
        """The first row that failed is tried again, alone, to learn why."""
        row = self._rows.slice(int(np.argmax(np.asarray(outcomes.is_null()))), 1)
        place, reason = "when", "The condition failed."
        tests = {"when": trigger.of_a_row} if trigger.spec.window else trigger.tests
        for name, sql in {"where": trigger.where, **tests}.items():
            try:
                self._select(row, [sql])
            except duckdb.Error as error:
                place, reason = name, reason_of(error)
                break
        return Loss(place, reason, outcomes.null_count, as_json(plain_rows(row, 1)[0]).decode())

    def _select(self, rows: pa.Table, items: Iterable[str]) -> dict[str, pa.ChunkedArray]:
        distinct = list(dict.fromkeys(items))
        listed = ", ".join(f"{sql} AS __narrows_c{n}" for n, sql in enumerate(distinct))
        self._db.register("batch", rows)
        found = self._db.sql(f"SELECT {listed} FROM {self._source}").to_arrow_table()
        return dict(zip(distinct, found.columns, strict=True))

    def _combined(self, trigger: Conditions, found: dict[str, pa.ChunkedArray]) -> pa.ChunkedArray:
        if trigger.spec.window:
            return found[trigger.of_a_row]
        codes = np.full(len(self._rows), UNKNOWN if trigger.tests else TRUE, np.int8)
        for weight, sql in zip((1, 3), trigger.tests.values(), strict=False):
            codes += weight * _coded(found[sql])
        if trigger.spec.where:
            codes *= _coded(found[trigger.where]) == TRUE
        return pa.chunked_array([codes])


def _bare(trigger: Conditions) -> list[str]:
    if trigger.spec.window:
        return [trigger.of_a_row]
    return [*trigger.tests.values(), *([trigger.where] if trigger.spec.where else [])]


def _coded(truths: pa.ChunkedArray) -> np.ndarray:
    if truths.null_count:
        truths = truths.cast(pa.int8()).fill_null(-1)
    return np.asarray(truths).astype(np.int8) + 1
