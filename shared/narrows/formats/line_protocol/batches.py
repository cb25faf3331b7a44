"""Lays out the lines of a measurement that were not refused as a table."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from narrows.formats.line_protocol.cells import Cells, Indices, Kind, arrow_type
from narrows.formats.line_protocol.measurements import Measurement
from narrows.formats.line_protocol.refusals import Refusals
from narrows.formats.line_protocol.rules import Settled
from narrows.model.batch import NANOS_TYPE, TIME_TYPE, Batch
from narrows.model.names import NANOS, TIME


@dataclass(frozen=True)
class LineBatch:
    batch: Batch
    lines: Indices
    """The 1-based line number of each row."""


def to_batch(
    stream: str, measurement: Measurement, settled: Settled, refusals: Refusals
) -> LineBatch | None:
    """Columns come in order of first appearance. None if every line is refused."""
    points = measurement.points
    spared = refusals.spares(points.lines)
    if not spared.any():
        return None
    whole = spared.all()
    if not whole:
        points = points.take(np.flatnonzero(spared))

    found = []
    for key, (name, kind) in settled.items():
        parts = [use.cells for use in measurement.uses[key]]
        if not whole:
            parts = [cells.take(np.flatnonzero(refusals.spares(cells.lines))) for cells in parts]
            parts = [cells for cells in parts if len(cells.lines)]
        if parts:
            found.append((min(int(cells.offsets[0]) for cells in parts), name, kind, parts))
    found.sort()

    columns = {TIME: pa.array(np.ascontiguousarray(points.micros), TIME_TYPE)}
    if points.nanos.any():
        columns[NANOS] = pa.array(points.nanos.astype(np.int16), NANOS_TYPE)
    for _, name, kind, parts in found:
        columns[name] = _column(kind, parts, points.lines)
    tags = tuple(name for _, name, kind, _ in found if kind == "tag")
    table = pa.Table.from_arrays(list(columns.values()), names=list(columns))
    return LineBatch(Batch(stream, table, tags), points.lines)


def _column(kind: Kind, parts: list[Cells], lines: Indices) -> pa.Array:
    # The rules have refused whatever these casts would change.
    arrow = arrow_type(kind)
    arrays = [c.values if c.kind == kind else c.values.cast(arrow, safe=False) for c in parts]
    values = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
    if len(parts) > 1 or len(values) < len(lines):
        rows = np.searchsorted(lines, np.concatenate([cells.lines for cells in parts]))
        sources = np.full(len(lines), -1)
        sources[rows] = np.arange(len(rows))
        values = values.take(pa.array(sources, mask=sources < 0))
    return values.dictionary_encode() if kind == "tag" else values
