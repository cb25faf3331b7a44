"""Gives a box's tasks the state that was saved, whatever has changed that it can survive."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import Progress
from narrows_analytics.engine.batch import KEY, conformed, hashes, visible
from narrows_analytics.engine.operator import Operator
from narrows_analytics.engine.steps import is_number
from narrows_analytics.engine.store import Store
from narrows_analytics.messages import SavedBox


def restore(
    operators: Sequence[Operator],
    saved: SavedBox,
    chunks: Mapping[str, pa.Table],
    *,
    is_update: bool,
) -> tuple[Progress, bool]:
    """Returns the progress to go on from, and whether the state was carried over."""
    first, progress = operators[0], min(task.progress for task in saved.tasks)
    held = [
        (number, store, name, chunks[name])
        for number, task in enumerate(saved.tasks)
        for store, names in task.stores.items()
        for name in names
    ]
    fitting = (
        store in first.stores and _fits(rows, first.stores[store], is_update)
        for _, store, _, rows in held
    )
    if saved.shape != first.shape or not all(fitting):
        # Without their rows, the results that have been given cannot be revised.
        return progress._replace(horizon=progress.watermark) if first.stores else Progress(), False
    has_same_tasks = len(saved.tasks) == len(operators)
    for number, store, name, rows in held:
        if has_same_tasks:
            own = operators[number].stores[store]
            is_same = rows.schema == own.schema
            own.chunks.append(own.chunk_of(conformed(rows, own.schema), name * is_same))
            continue
        for number, operator in enumerate(operators):
            operator.stores[store].add(rows.filter(share_of(rows, len(operators)) == number))
    values = sorted((item for task in saved.tasks for item in task.values.items()), reverse=True)
    for number, operator in enumerate(operators):
        # Where the tasks are others, each takes the least of every value.
        operator.values = dict(saved.tasks[number].values if has_same_tasks else values)
    return progress, True


def share_of(rows: pa.Table, tasks: int) -> np.ndarray:
    """The task that each keyed row belongs to."""
    return np.asarray(hashes(rows, KEY) % np.uint64(tasks))


def _fits(rows: pa.Table, store: Store, is_update: bool) -> bool:
    """Without an update, a column is new to its stream or table, so the rows never had it."""

    def has(field: pa.Field) -> bool:
        if field.name not in rows.column_names:
            return store.lenient or (not is_update and field.name in visible(store.schema))
        return _widens(rows.schema.field(field.name).type, field.type)

    return all(map(has, store.schema))


def _widens(old: pa.DataType, new: pa.DataType) -> bool:
    if old == new or (is_number(old) and new == pa.float64()):
        return True
    if old.id != new.id or not 0 < old.num_fields == new.num_fields:
        return False
    pairs = ((old.field(number), new.field(number)) for number in range(old.num_fields))
    is_struct = pa.types.is_struct(old)
    return all((a.name == b.name or not is_struct) and _widens(a.type, b.type) for a, b in pairs)
