"""What this site's manager needs to know of a stream, to judge a requirement."""

import numpy as np
import pyarrow as pa
from fastapi import APIRouter

from narrows.model.names import TIME, fold
from narrows.model.requirements import CAPACITY_PATH, Capacity, Traffic
from narrows_datastore.holdings import Holdings
from narrows_datastore.storage.files import DamagedFile, Files
from narrows_datastore.storage.partition import encode, time_spans
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import concat, group_codes, integers

_LEAST_ROWS, _ENOUGH_ROWS, _MOST_PARTITIONS = 100, 50_000, 16
_MOST_CELLS = 1_000_000


def router(holdings: Holdings) -> APIRouter:
    routes, store = APIRouter(), holdings.store

    @routes.get(CAPACITY_PATH, include_in_schema=False)
    def capacity(stream: str) -> Capacity:
        with holdings.view() as view:
            if (held := view.own(key := fold(stream))) is None:
                return Capacity()
            summarised, partitions = store.rollups.progress(key, held)
            return Capacity(
                stream_schema=held.schema,
                traffic=_traffic(held, store.files),
                has_quota=store.settings.max_data_bytes is not None,
                summarised=summarised,
                partitions=partitions,
            )

    return routes


def _traffic(stream: Stream, files: Files) -> Traffic | None:
    rows, size = _latest(stream, files)
    if len(rows) < _LEAST_ROWS:
        return None
    series = len(np.unique(group_codes(rows, stream.schema.tags)))
    seconds = sum(last - first for first, last in time_spans(integers(rows, TIME))) / 10**6
    # Until the series have repeated, their rate cannot be told.
    if not seconds or len(rows) < 2 * series:
        return None
    return Traffic(
        rows_per_s=(len(rows) - series) / seconds, series=series, bytes_per_row=size / len(rows)
    )


def _latest(stream: Stream, files: Files) -> tuple[pa.Table, int]:
    """The times and tags of some of the latest rows, and what those rows take when sealed."""
    schema, tables, size = stream.schema, [], 0
    for partition in reversed(stream.partitions[-_MOST_PARTITIONS:]):
        try:
            tables.append(files.read(partition, [TIME, *schema.tags]))
        except DamagedFile:
            continue
        size += partition.contents.size
        if sum(map(len, tables)) >= _ENOUGH_ROWS:
            return concat(schema, tables), size
    if stream.head.rows <= sum(map(len, tables)):
        return concat(schema, tables), size
    most = min(_ENOUGH_ROWS, _MOST_CELLS // (len(schema.columns) + 2))
    unsealed = stream.head.table(schema)[-most:]
    return unsealed, encode(schema, unsealed)[0].size
