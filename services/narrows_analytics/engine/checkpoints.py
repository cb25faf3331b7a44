"""Gives a box's tasks the state that was saved, whatever has changed that it can survive."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import Progress
from narrows.formats.ipc import unpack
from narrows_analytics.engine.batch import KEY, conformed, hashes
from narrows_analytics.engine.operator import Operator
from narrows_analytics.engine.steps import is_number
from narrows_analytics.engine.store import Store
from narrows_analytics.messages import SavedBox


def restore(
    operators: Sequence[Operator], saved: SavedBox, chunks: Mapping[str, bytes]
) -> tuple[Progress, bool]:
    """Returns the progress to go on from, and whether the state was carried over."""
    first, progress = operators[0], min(task.progress for task in saved.tasks)
    held = [
        (number, store, name, unpack(chunks[name]))
        for number, task in enumerate(saved.tasks)
        for store, names in task.stores.items()
        for name in names
    ]
    fitting = (
        store in first.stores and _fits(rows, first.stores[store]) for _, store, _, rows in held
    )
    if saved.shape != first.shape or not all(fitting):
        # Without their rows, the results that have been given cannot be revised.
        return progress._replace(horizon=progress.watermark) if first.stores else Progress(), False
    for number, store, name, rows in held:
        if len(saved.tasks) == len(operators):
            own = operators[number].stores[store]
            is_same = rows.schema == own.schema
            own.chunks.append(own.chunk_of(conformed(rows, own.schema), name * is_same))
            continue
        for number, operator in enumerate(operators):
            operator.stores[store].add(rows.filter(share_of(rows, len(operators)) == number))
    for operator in operators:
        operator.values = {key: v for task in saved.tasks for key, v in task.values.items()}
    return progress, True


def share_of(rows: pa.Table, tasks: int) -> np.ndarray:
    """The task that each keyed row belongs to."""
    return np.asarray(hashes(rows, KEY) % np.uint64(tasks))


def _fits(rows: pa.Table, store: Store) -> bool:
    def has(field: pa.Field) -> bool:
        if field.name not in rows.column_names:
            return store.lenient
        kind = rows.schema.field(field.name).type
        return bool(kind == field.type or (is_number(kind) and field.type == pa.float64()))

    return all(map(has, store.schema))
