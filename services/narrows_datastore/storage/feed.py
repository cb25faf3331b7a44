"""The change feed: the rows that were written or changed after a position."""

import numpy as np
import pyarrow as pa

from narrows.model.coverage import Position, Ranges
from narrows.model.errors import Conflict
from narrows.model.names import SEQ, TIME
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import concat, in_ranges, integers


def changes(
    stream: Stream, files: Files, after: Position | None, limit: int
) -> tuple[pa.Table, Position]:
    """The next rows by `_seq`, and the position to ask from next. The files must be pinned.

    A page ends with the commit that holds its `limit`-th row. An overwritten row comes whole, at
    the commit that changed it last.
    """
    if after is not None and not stream.has_passed(after):
        raise Conflict(
            f"Stream {stream.schema.name!r} never had the position {after}: its data folder may "
            "have been restored or replaced. Read it again from the start."
        )
    wanted = Ranges([(after.seq + 1 if after else 1, stream.seq)])
    tables, rows, reached = [], 0, stream.seq
    for partition in stream.partitions:
        if partition.ranges & wanted:
            tables.append(stream.live_rows(files, partition, wanted))
            rows += len(tables[-1])
            if rows >= limit:
                break
    else:
        head = stream.resolved(files).table
        tables.append(head.filter(in_ranges(head, wanted)))

    table = concat(stream.schema, tables)
    if len(table) >= limit:
        seqs = integers(table, SEQ)
        reached = int(np.partition(seqs, limit - 1)[limit - 1])
        table = table.filter(seqs <= reached)
    order = np.lexsort((integers(table, TIME), integers(table, SEQ)))
    return table.take(order), stream.position_of(reached)
