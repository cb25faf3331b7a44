"""The change feed: the rows that were written or changed after a position."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from narrows.model.batch import MAX_TIME_US, MIN_TIME_US
from narrows.model.coverage import Position, Ranges
from narrows.model.errors import Conflict
from narrows.model.names import SEQ, TIME
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.overwrites import resolve
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import concat, in_ranges, integers


def changes(
    stream: Stream,
    files: Files,
    after: Position | None,
    limit: int,
    columns: Collection[str] | None = None,
    since: int | None = None,
) -> tuple[pa.Table, Position]:
    """The next rows by `_seq`, and the position to ask from next. The files must be pinned.

    A page ends with the commit that holds its `limit`-th row. An overwritten row comes whole, at
    the commit that changed it last. Rows before the microsecond `since` are left out.
    """
    if after is not None and not stream.has_passed(after):
        raise Conflict(
            f"Stream {stream.schema.name!r} never had the position {after}: its data folder may "
            "have been restored or replaced. Read it again from the start."
        )
    wanted = Ranges([(after.seq + 1 if after else 1, stream.seq)])
    tables, rows, reached = [], 0, stream.seq
    read = None if columns is None else {TIME, SEQ, *columns}
    times = Ranges([(MIN_TIME_US if since is None else since, MAX_TIME_US)])
    for partition in stream.partitions.select(
        lambda commits, spans: commits.meets(wanted) and Ranges(spans).meets(times)
    ):
        live = stream.live_rows(files, partition, wanted, read)
        tables.append(live if since is None else live.filter(in_ranges(live, times, TIME)))
        rows += len(tables[-1])
        if rows >= limit:
            break
    else:
        head = _unsealed(stream, files, wanted)
        head = head.select([name for name in head.column_names if read is None or name in read])
        tables.append(head.filter(in_ranges(head, wanted) & in_ranges(head, times, TIME)))

    table = concat(stream.schema, tables)
    if len(table) >= limit:
        seqs = integers(table, SEQ)
        reached = int(np.partition(seqs, limit - 1)[limit - 1])
        table = table.filter(seqs <= reached)
    order = np.lexsort((integers(table, TIME), integers(table, SEQ)))
    return table.take(order), stream.position_of(reached)


def _unsealed(stream: Stream, files: Files, wanted: Ranges) -> pa.Table:
    """At least the wanted rows. Only those at the same times can bear on them."""
    head = stream.head.table(stream.schema)
    if not wanted:
        return head[:0]
    first = int(np.searchsorted(integers(head, SEQ), wanted[0][0]))
    if stream.schema.identity == "append" or first == len(head):
        return head[first:]
    times = integers(head, TIME)
    near = head.filter(np.isin(times, times[first:]))
    return resolve(stream.schema, near, stream.partitions, files).table
