"""Finding the rows that the datastore has refused, of which it names only the first."""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import Mask
from narrows.model.batch import ARROW_TYPES, Batch, column_type, rfc3339
from narrows.model.errors import BadInput
from narrows.model.names import TIME, fold
from narrows.model.schema import NUMBERS, StreamSchema
from narrows_collector.payloads.messages import Letter, Rows

_TOO_OLD = "older than the raw rows"


def at_fault(batch: Batch, error: BadInput, schema: StreamSchema | None) -> Mask | None:
    """The row that `error` names, and those sure to share its fate. None if it names no row."""
    table, name = batch.table, error.facts.get("column")
    number = error.facts.get("row") or error.facts.get("line") or 0
    named: Mask = np.arange(1, len(table) + 1) == number
    if number and too_old(error):
        micros = table[TIME].cast(pa.int64()).to_numpy()
        return np.asarray(micros <= micros[number - 1])
    own = next((each for each in table.column_names if fold(each) == fold(str(name))), None)
    if own and schema and (stored := schema.column(own)):
        types = {column_type(table[own].type), stored.type}
        is_new_tag = own in batch.tags and (stored.role, schema.identity) == ("field", "series")
        if is_new_tag or (stored.role == "field" and len(types) > 1 and not types <= NUMBERS):
            named |= np.asarray(table[own].is_valid())
        elif number and len(types) > 1 and types <= NUMBERS:
            there = table[own].cast(ARROW_TYPES[stored.type], safe=False)
            changed = pc.not_equal(there.cast(table[own].type, safe=False), table[own])
            named |= np.asarray(changed.fill_null(False))
    return named if named.any() else None


def too_old(error: BadInput) -> bool:
    return error.facts.get("column") == TIME and _TOO_OLD in error.detail


def latest_first(rows: Rows) -> Rows:
    """Then one more refusal finds every row that is too old. Rows of one time keep their order."""
    micros = rows.batch.table[TIME].cast(pa.int64()).to_numpy()
    return rows.take(np.argsort(-micros, kind="stable"))


def letters_of(rows: Rows, reason: str) -> list[Letter]:
    table = rows.batch.table
    times = map(rfc3339, table[TIME].cast(pa.int64()).to_pylist())
    letters = []
    for origin, time, row in zip(rows.origins, times, table.drop(TIME).to_pylist(), strict=True):
        values = {k: v if v - v == 0 else str(v) for k, v in row.items() if type(v) is float}
        present = {k: values.get(k, v) for k, v in row.items() if v is not None}
        content = {"stream": rows.batch.stream, "row": {TIME: time} | present}
        letters.append(Letter(rows.places[origin], reason, orjson.dumps(content).decode()))
    return letters
