"""Rows of one batch that a `series` stream would merge, losing a value.

That is seldom meant. Most often a key that names the machine has not been made a tag.
"""

from narrows.model.batch import Batch
from narrows.model.names import NANOS, TIME


def overwritten(batch: Batch) -> list[int]:
    """The rows of which a later one has another value for some field."""
    table = batch.table
    keys = [name for name in table.column_names if name in (TIME, NANOS, *batch.tags)]
    table = table.set_column(0, TIME, table[TIME].cast("int64"))
    if len(table.select(keys).group_by(keys, use_threads=False).aggregate([])) == len(table):
        return []
    merged: dict[tuple[object, ...], dict[str, str]] = {}
    lost = []
    for number, row in reversed(list(enumerate(table.to_pylist()))):
        kept = merged.setdefault(tuple(map(row.pop, keys)), {})
        # As text, since NaN differs from itself.
        given = {name: repr(value) for name, value in row.items() if value is not None}
        if given != {name: kept.setdefault(name, value) for name, value in given.items()}:
            lost.append(number)
    return lost
