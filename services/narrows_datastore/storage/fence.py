"""Refuses rows that retention has passed, since they could no longer merge with their twins."""

import numpy as np
import pyarrow as pa

from narrows.model.batch import rfc3339
from narrows.model.names import NANOS, SEQ, TIME
from narrows.model.schema import StreamSchema
from narrows_datastore.storage.evolution import Misfit
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.overwrites import sealed_twins
from narrows_datastore.storage.partition_list import PartitionList
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import concat, in_ranges, integers, key_order


def check_age(stream: Stream, rows: pa.Table, expires_before: int | None) -> None:
    limits = [time for time in (stream.aged.raw_from, expires_before) if time is not None]
    if limits and (old := integers(rows, TIME) < (limit := max(limits))).any():
        found = rfc3339(int(integers(rows, TIME)[old][0]))
        reason = (
            f"is {found}, older than the raw rows that its retention keeps, which begin at "
            f"{rfc3339(limit)}. Correct the time, or write such rows to another stream."
        )
        raise Misfit(stream.schema.name, TIME, reason, old)


def check_not_handed(stream: Stream, schema: StreamSchema, rows: pa.Table, files: Files) -> None:
    """The parent's archive of a commit cannot follow a change to one of its rows."""
    if not (handed := stream.aged.handed) or schema.identity != "series":
        return
    with files.pinned():
        holding = PartitionList(stream.partitions.with_commits(handed))
        found = sealed_twins(schema, rows, holding, files)
        keys = {TIME, NANOS, SEQ, *schema.tags}
        twins = [files.read(p, keys).take(found[p.file]) for p in holding.named(found)]
    twins = [one.filter(in_ranges(one, handed)) for one in twins]
    if count := sum(map(len, twins)):
        order, starts = key_order(schema, concat(schema, [*twins, rows]))
        groups = np.empty(len(order), np.int64)
        groups[order] = np.cumsum(starts)
        reason = (
            "names a row that was written together with rows that have aged, and that the parent "
            "has archived with them. Delete that time first, and then write it."
        )
        raise Misfit(schema.name, TIME, reason, np.isin(groups[count:], groups[:count]))
