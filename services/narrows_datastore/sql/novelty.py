"""Finds the groups of a result that the asker does not remember as they now are."""

import numpy as np
import pyarrow as pa

from narrows.backends.sql.confined import Connection
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import DROPPED, IDLE, USED
from narrows_datastore.sql.sources import register

# A sum of floats depends on the order of its terms, which sealing and threads change.
_ROUNDING = 1e-14


def novel(
    db: Connection, fragment: Fragment, result: pa.Table, memory: pa.Table
) -> tuple[np.ndarray, bytes]:
    """Which rows of `result` must be sent, and the fate of each row of `memory`."""
    keys, number = len(fragment.keys), f"c{memory.num_columns}"
    same_key = [_equal(f"c{n}") for n in range(keys)]
    same_value = [
        _same_state(f"c{n}", state.kind, result.schema.types[n])
        for n, state in enumerate(fragment.states, keys)
    ]
    new, old = (
        register(db, table.append_column("", pa.array(np.arange(len(table)))))
        for table in (result, memory)
    )
    pairs = db.sql(
        f"SELECT a.{number} AS new, b.{number} AS old, coalesce({_all(same_value)}, false) AS same "
        f"FROM {new} a JOIN {old} b ON {_all(same_key)}"
    ).fetchnumpy()
    send, fates = np.ones(len(result), bool), np.full(len(memory), IDLE, np.uint8)
    send[pairs["new"]] = ~np.asarray(pairs["same"])
    fates[pairs["old"]] = np.where(pairs["same"], USED, DROPPED)
    return send, fates.tobytes()


def _same_state(column: str, kind: str, stored: pa.DataType) -> str:
    if kind == "moments":
        return _all([_equal(f"{column}.n"), _close(f"{column}.mean"), _close(f"{column}.m2")])
    return _close(column) if kind == "sum" and stored == pa.float64() else _equal(column)


def _equal(value: str) -> str:
    return f"(a.{value} IS NOT DISTINCT FROM b.{value})"


def _close(value: str) -> str:
    near = f"isfinite(a.{value}) AND abs(a.{value} - b.{value}) <= {_ROUNDING} * abs(a.{value})"
    return f"({_equal(value)} OR ({near}))"


def _all(conditions: list[str]) -> str:
    return " AND ".join(conditions) or "true"
