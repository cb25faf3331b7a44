"""The `series` identity: rows with equal tags and time are one row.

A changed row moves to the commit that changed it last, taking its other fields along. A write
that changes nothing, such as a retry, leaves the row where it is, so its replicas stay valid.
A row's place is thus the same however its commits were grouped for sealing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.model.coverage import Ranges
from narrows.model.names import NANOS, SEQ, TIME
from narrows.model.schema import StreamSchema
from narrows_datastore.storage.evolution import Mask
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.partition_list import PartitionList
from narrows_datastore.storage.tables import Integers, concat, integers, key_order

_MAX_VICTIM_RANGES = 256
_MAX_ENTRIES = 8

Overwrites = tuple[tuple[int, Ranges], ...]
"""A commit, and the sealed commits that had lost rows by then."""


@dataclass(frozen=True)
class Resolved:
    """Unsealed rows as readers see them."""

    table: pa.Table
    superseded: dict[str, Integers] = field(default_factory=dict)
    """For each partition's file, the numbers of its rows that `table` replaces."""
    overwrites: Overwrites = ()
    """Covers every commit that those rows came from."""
    order: Integers | None = None
    """Of `table` by its keys, if that is known."""


def resolve(
    schema: StreamSchema, head: pa.Table, partitions: PartitionList[Partition], files: Files
) -> Resolved:
    if schema.identity == "append" or not len(head):
        return Resolved(head)
    twins = sealed_twins(schema, head, partitions, files)
    sealed = [files.read(p).take(twins[p.file]) for p in partitions.named(twins)]
    sealed_rows = sum(map(len, sealed))
    table = concat(schema, [*sealed, head])
    order, starts = key_order(schema, table)
    if starts.all():
        return Resolved(head, order=order)

    table, firsts = table.take(order), np.flatnonzero(starts)
    # The sort is stable, so a key's rows are in commit order, and a sealed one comes first.
    changes = _changes(schema, table, starts) & ~starts
    last_change = np.maximum.reduceat(_numbers(starts | changes), firsts)
    merged = pa.table(
        {
            name: values.take(last_change) if name == SEQ else _last_value(values, firsts)
            for name, values in zip(table.column_names, table.columns, strict=True)
        }
    )
    if not twins:
        return Resolved(merged)

    is_sealed, changed = order[firsts] < sealed_rows, last_change > firsts
    replaced = is_sealed & changed
    lost = np.zeros(sealed_rows, bool)
    lost[order[firsts[replaced]]] = True
    by_file = np.split(lost, np.cumsum([len(numbers) for numbers in twins.values()])[:-1])
    seqs = integers(table, SEQ)
    first_change = np.minimum.reduceat(np.where(changes, seqs, seqs.max()), firsts)
    return Resolved(
        merged.filter(changed | ~is_sealed),
        {f: n[mask] for (f, n), mask in zip(twins.items(), by_file, strict=True) if mask.any()},
        _overwrites(first_change[replaced], seqs[firsts[replaced]]),
    )


def sealed_twins(
    schema: StreamSchema, rows: pa.Table, partitions: PartitionList[Partition], files: Files
) -> dict[str, Integers]:
    """For each partition's file, the numbers of its rows whose key is also in `rows`."""
    times = np.sort(integers(rows, TIME))
    near = partitions.during(int(times[0]), int(times[-1])) if len(times) else ()
    suspects = [partition for partition in near if _spans_any(partition, times)]
    # Where series come one after another, every partition has these times.
    if len(suspects) > 1:
        tags = _tag_values(schema, rows)
        suspects = [partition for partition in suspects if _may_have(partition, tags)]
    return {
        partition.file: numbers
        for partition in suspects
        if len(numbers := _twins(schema, rows, partition, files, times))
    }


def _tag_values(schema: StreamSchema, rows: pa.Table) -> dict[str, pa.Array]:
    """Of the tags that every row has."""
    full = (tag for tag in schema.tags if tag in rows.column_names and not rows[tag].null_count)
    return {tag: pc.unique(rows[tag]).cast(pa.string()) for tag in full}


def _may_have(partition: Partition, tags: Mapping[str, pa.Array]) -> bool:
    """Whether, for each tag, one of these values is within the partition's extremes."""
    for tag, values in tags.items():
        least, most = partition.contents.extremes.get(tag, (None, None))
        if least is not None and most is not None:
            within = pc.and_(pc.greater_equal(values, least), pc.less_equal(values, most))
            if not pc.any(within).as_py():
                return False
    return True


def _overwrites(at: Integers, victims: Integers) -> Overwrites:
    """A row is lost to its commit once, so changing it again does not invalidate a new copy."""
    commits = np.unique(at)[-_MAX_ENTRIES:]
    entry = np.searchsorted(commits, at)
    lost = (np.unique(victims[entry == number]).tolist() for number in range(len(commits)))
    ranges = (Ranges((seq, seq) for seq in seqs).coarsened(_MAX_VICTIM_RANGES) for seqs in lost)
    return tuple(zip(commits.tolist(), ranges, strict=True))


def _spans_any(partition: Partition, sorted_times: Integers) -> bool:
    return any(
        np.searchsorted(sorted_times, first) < np.searchsorted(sorted_times, last, side="right")
        for first, last in partition.contents.spans
    )


def _twins(
    schema: StreamSchema, head: pa.Table, partition: Partition, files: Files, times: Integers
) -> Integers:
    """The numbers of the partition's rows whose key is also in `head`."""
    keys = {TIME, NANOS, SEQ, *schema.tags}
    sealed = files.read(partition, keys)
    sealed_times = integers(sealed, TIME)
    numbers = np.flatnonzero(np.isin(sealed_times, times))
    if not len(numbers):
        return numbers
    near = head.select([name for name in head.column_names if name in keys])
    near = near.filter(np.isin(integers(head, TIME), sealed_times[numbers]))
    order, starts = key_order(schema, concat(schema, [sealed.take(numbers), near]))
    repeated = order[:-1][~starts[1:]]
    return np.sort(numbers[repeated[repeated < len(numbers)]])


def _last_value(values: pa.ChunkedArray, firsts: Integers) -> pa.ChunkedArray:
    """Each key's last value that is not NULL."""
    last = np.maximum.reduceat(_numbers(values.is_valid()), firsts)
    return values.take(pa.array(last, mask=last < 0))


def _changes(schema: StreamSchema, table: pa.Table, starts: Mask) -> Mask:
    """Which rows give some field another value than the earlier rows of their key left it with."""
    first_of_key = np.maximum.accumulate(_numbers(starts))
    changes = np.zeros(len(table), bool)
    for column in schema.columns:
        if column.role == "field" and column.name in table.column_names:
            values = table[column.name].combine_chunks()
            if column.type == "DOUBLE":
                values = values.view(pa.int64())  # NaN equals itself, and -0.0 is not 0.0.
            before = np.append(-1, np.maximum.accumulate(_numbers(values.is_valid()))[:-1])
            earlier = values.take(pa.array(before, mask=before < first_of_key))
            unequal = pc.not_equal(values, earlier).fill_null(True)
            changes |= np.asarray(pc.and_(unequal, values.is_valid()))
    return changes


def _numbers(chosen: Mask) -> Integers:
    """Each chosen row's number, and -1 for the others."""
    return np.where(chosen, np.arange(len(chosen)), -1)
