"""Top-k by counting centrally, in plain Python, and lists to count."""

import math
from decimal import Decimal

import pyarrow as pa


def count_centrally(lists, k=None):
    """`lists` hold rows of keys and then a score. Gives such rows, in the order of an answer."""
    totals = {}
    for *key, score in (row for rows in lists for row in rows):
        before = totals.get(key := tuple(key))
        totals[key] = before if score is None else score if before is None else before + score

    def place(key):
        total = totals[key]
        kind = 2 if total is None else 0 if total != total else 1
        return kind, -total if kind == 1 else 0, [(part is None, part) for part in key]

    return [(*key, totals[key]) for key in sorted(totals, key=place)[:k]]


def rows_of(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def as_list(rows, *types):
    """A node's table. `types` are those of the keys and then the score."""
    columns = list(zip(*rows, strict=True)) or [()] * len(types)
    arrays = [pa.array(column, kind) for column, kind in zip(columns, types, strict=True)]
    return pa.table(arrays, [*(f"k{n}" for n in range(len(types) - 1)), "s0"])


def same_rows(got, expected):
    def same(a, b):
        if isinstance(a, float) and isinstance(b, float | Decimal):
            return math.isclose(a, b, rel_tol=1e-12) or (a != a and b != b)
        return a == b

    pairs = zip(got, expected, strict=False)
    return len(got) == len(expected) and all(all(map(same, a, b)) for a, b in pairs)
