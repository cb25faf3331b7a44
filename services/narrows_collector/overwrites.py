"""Rows of one batch that a `series` stream would merge, losing a value.

That is seldom meant. Most often a key that names the machine has not been made a tag.
"""

import numpy as np

from narrows.model.batch import Batch
from narrows.model.names import NANOS, TIME
from narrows.model.subscriptions import Subscription
from narrows_collector.payloads.messages import Letter, Rows
from narrows_collector.refusals import letters_of

_OVERWRITTEN = "A later row with the same time and tags has overwritten its values."


def letters_for(spec: Subscription, rows: Rows) -> list[Letter]:
    if spec.identity != "series" or not (lost := _overwritten(rows.batch)):
        return []
    if spec.opcua or spec.sparkplug:
        remedy = "Have the source give each value a time of its own."
    elif spec.format == "json":
        remedy = "Name what tells them apart in `tags`, or set `identity: append`."
    else:
        remedy = "Give each a time or a tag of its own, or set `identity: append`."
    return letters_of(rows.take(np.array(lost[::-1])), f"{_OVERWRITTEN} {remedy}")


def _overwritten(batch: Batch) -> list[int]:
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
