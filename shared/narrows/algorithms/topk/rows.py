"""Rows of keys and a score. Scores are added in their own type, and bounded as floats."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from narrows.algorithms.keys import Hashes, hashes_of, names_of
from narrows.model.topk import Opening

Floats = npt.NDArray[np.float64]
Indices = npt.NDArray[np.int64]
Mask = npt.NDArray[np.bool_]

SLACK = 1e-9
"""Every upper bound is widened by this share, which is far more than floats can round away."""

# Sums of more could overflow.
_MAX_SCORE = 1e300


def keys_of(rows: pa.Table) -> pa.Table:
    return rows.remove_column(rows.num_columns - 1)


def hashed_keys(rows: pa.Table, opening: Opening) -> Hashes:
    return hashes_of(names_of(keys_of(rows)), opening.salt, opening.hash_bits)


def scores_of(rows: pa.Table) -> pa.Array:
    return rows.columns[-1].combine_chunks()


def with_scores(keys: pa.Table, scores: pa.Array, like: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays([*keys.columns, scores], schema=like)


def floats_of(rows: pa.Table) -> Floats:
    """The scores. A NULL adds nothing to a total, and so is 0."""
    return np.asarray(scores_of(rows).cast(pa.float64(), safe=False).fill_null(0))


def is_whole(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and not kind.scale))


def are_finite(scores: Floats) -> bool:
    return bool((np.abs(scores) < _MAX_SCORE).all())


def kth_largest(scores: Floats, k: int) -> float:
    return float(np.partition(scores, -k)[-k]) if len(scores) >= k else -np.inf


def summed(tables: Sequence[pa.Table]) -> tuple[pa.Table, Indices]:
    """Each key's total, and for each row of the tables its key's place among those."""
    rows = pa.concat_tables(tables).combine_chunks()
    places = np.asarray(names_of(keys_of(rows)).dictionary_encode().indices, np.int64)
    columns = {"place": places, "row": np.arange(len(rows)), "score": scores_of(rows)}
    groups = pa.table(columns).group_by("place", use_threads=False)
    sums = groups.aggregate([("row", "min"), ("score", "sum")]).sort_by("place")
    keys = keys_of(rows).take(sums["row_min"])
    return with_scores(keys, sums["score_sum"].combine_chunks(), rows.schema), places


def leading(totals: pa.Table, k: int) -> Indices:
    """The first k rows by falling score and rising key, and any that tie with the last of them.

    As in SQL, NaN is above every number, and NULL comes last.
    """
    scores = scores_of(totals)
    is_null, rough = np.asarray(scores.is_null()), floats_of(totals)
    is_nan = np.isnan(rough)
    rough = np.where(is_null, -np.inf, np.where(is_nan, np.inf, rough))
    near = np.flatnonzero(rough >= kth_largest(rough, k))
    columns = [is_nan[near], scores.take(near), *keys_of(totals).take(near).columns]
    names = list(map(str, range(len(columns))))
    ways = [(name, "descending" if n < 2 else "ascending") for n, name in enumerate(names)]
    order: Indices = near[np.asarray(pc.sort_indices(pa.table(columns, names), ways))]
    if len(order) <= k:
        return order
    alike = names_of(pa.table([scores.take(order[k - 1 :])], ["score"]))
    return order[: k - 1 + pc.equal(alike, alike[0]).true_count]
