"""The library's aggregators as functions of SQL, each called once for a group."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import duckdb
import orjson
import pyarrow as pa

from narrows.algorithms.summaries.aggregator import Aggregator, create, deserialise
from narrows.algorithms.summaries.distinct import Distinct
from narrows.algorithms.summaries.quantiles import Quantiles
from narrows.model.errors import BadInput
from narrows.model.names import INTERNAL_PREFIX, sql_text

ADD, TRY_ADD, MERGE, QUANTILES, COUNT = (
    f"{INTERNAL_PREFIX}_{name}" for name in ("add", "try_add", "merge", "quantiles", "count")
)


def register_sketches(db: duckdb.DuckDBPyConnection) -> None:
    functions: dict[str, tuple[Callable[..., pa.Array], str]] = {
        ADD: (_add, "BLOB"),
        TRY_ADD: (_try_add, "BLOB"),
        MERGE: (_merge, "BLOB"),
        QUANTILES: (_quantiles, "DOUBLE[]"),
        COUNT: (_count, "BIGINT"),
    }
    options: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
    for name, (function, result) in functions.items():
        db.create_function(name, function, None, db.sqltype(result), **options)


def kind_sql(form: str, settings: Mapping[str, Any]) -> str:
    """The first argument of the functions that make a sketch."""
    return sql_text(orjson.dumps([form, settings], option=orjson.OPT_SORT_KEYS).decode())


def rows_sql(columns: tuple[str, ...]) -> str:
    members = ", ".join(f"c{number} := {sql}" for number, sql in enumerate(columns))
    return f"list(struct_pack({members}))"


def coarsest(form: str, settings: Mapping[str, Any], max_error: float) -> dict[str, Any]:
    sketch = create(form, **settings)
    within = sketch.settings
    while sketch.coarsen() and 0 < sketch.error <= max_error:
        within = sketch.settings
    return within


def _groups(kinds: pa.ChunkedArray, lists: pa.ChunkedArray) -> Iterator[tuple[Aggregator, Any]]:
    """For each group an empty sketch, and its list, which is None if it has no rows."""
    form, settings = orjson.loads(kinds[0].as_py())
    return ((create(form, **settings), one.values) for one in lists)


def _filled(sketch: Aggregator, rows: pa.StructArray | None) -> bytes | None:
    if rows is None:
        return None
    sketch.add(pa.Table.from_struct_array(rows))
    return sketch.serialise()


def _add(kinds: pa.ChunkedArray, lists: pa.ChunkedArray) -> pa.Array:
    return pa.array([_filled(*group) for group in _groups(kinds, lists)], pa.binary())


def _try_add(kinds: pa.ChunkedArray, lists: pa.ChunkedArray) -> pa.Array:
    """NULL for a group whose rows the aggregator refuses."""
    sketches: list[bytes | None] = []
    for group in _groups(kinds, lists):
        try:
            sketches.append(_filled(*group))
        except BadInput:
            sketches.append(None)
    return pa.array(sketches, pa.binary())


def _merge(kinds: pa.ChunkedArray, lists: pa.ChunkedArray) -> pa.Array:
    merged = []
    for sketch, values in _groups(kinds, lists):
        parts = [] if values is None else values.drop_null().to_pylist()
        for part in parts:
            sketch.merge(deserialise(part))
        merged.append(sketch.serialise() if parts else None)
    return pa.array(merged, pa.binary())


def _quantiles(sketches: pa.ChunkedArray, ranks: pa.ChunkedArray) -> pa.Array:
    values = []
    for content in sketches.to_pylist():
        sketch = deserialise(content) if content else Quantiles()
        assert isinstance(sketch, Quantiles)
        found = sketch.values(ranks[0].as_py())
        values.append(None if None in found else found)
    return pa.array(values, pa.list_(pa.float64()))


def _count(sketches: pa.ChunkedArray) -> pa.Array:
    counts = []
    for content in sketches.to_pylist():
        sketch = deserialise(content) if content else Distinct()
        assert isinstance(sketch, Distinct)
        counts.append(sketch.count())
    return pa.array(counts, pa.int64())
