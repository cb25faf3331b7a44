"""Joining and ordering a stream's rows in memory."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from narrows.model.batch import NANOS_TYPE, TIME_TYPE
from narrows.model.coverage import Deletion, Ranges
from narrows.model.names import NANOS, SEQ, TIME
from narrows.model.schema import StreamSchema
from narrows_datastore.storage.evolution import Mask, stored_type

Integers = npt.NDArray[np.int64]


def concat(schema: StreamSchema, tables: Sequence[pa.Table]) -> pa.Table:
    """One table, in today's types, of tables that were written as the schema grew."""
    present = {name for table in tables for name in table.column_names}
    fields = [(TIME, TIME_TYPE), (SEQ, pa.int64())]
    if NANOS in present:
        fields.append((NANOS, NANOS_TYPE))
    fields += [(c.name, stored_type(c)) for c in schema.columns if c.name in present]
    target = pa.schema(fields)
    return pa.concat_tables([_align(table, target) for table in tables] or [target.empty_table()])


def _align(table: pa.Table, target: pa.Schema) -> pa.Table:
    if table.schema == target:
        return table
    own = dict(zip(table.column_names, table.columns, strict=True))
    # One array serves every absent column of a type, so a wide stream's gaps take no memory.
    gaps = {
        kind: pa.nulls(len(table), kind) for kind in {f.type for f in target if f.name not in own}
    }
    if NANOS_TYPE in gaps:
        gaps[NANOS_TYPE] = gaps[NANOS_TYPE].fill_null(0)
    columns = [
        own[f.name].cast(f.type, safe=False) if f.name in own else gaps[f.type] for f in target
    ]
    return pa.table(columns, schema=target)


def integers(table: pa.Table, name: str) -> Integers:
    return np.asarray(table[name].cast(pa.int64()))


def in_ranges(table: pa.Table, ranges: Ranges, column: str = SEQ) -> Mask:
    edges = [edge for first, last in ranges for edge in (first, last + 1)]
    return np.asarray(np.searchsorted(edges, integers(table, column), side="right") % 2 == 1)


def deleted_by(deletion: Deletion, rows: pa.Table) -> Mask:
    return in_ranges(rows, Ranges([deletion.times]), TIME) & (integers(rows, SEQ) <= deletion.upto)


def spans_of(values: Integers, most: int, min_gap: int) -> tuple[tuple[int, int], ...]:
    """At most `most` ranges that hold every value, parted at the widest gaps over `min_gap`."""
    if not len(values):
        return ()
    values = np.sort(values)
    gaps = np.diff(values)
    wide = np.flatnonzero(gaps > min_gap)
    cuts = np.sort(wide[np.argsort(gaps[wide])[1 - most :]])
    firsts, lasts = values[np.append(0, cuts + 1)], values[np.append(cuts, -1)]
    return tuple(zip(firsts.tolist(), lasts.tolist(), strict=True))


def key_order(schema: StreamSchema, table: pa.Table) -> tuple[Integers, Mask]:
    """The stable order of the rows by tags and time, and which of them starts a new key in it."""
    keys = [integers(table, name) for name in (NANOS, TIME) if name in table.column_names]
    keys.append(group_codes(table, schema.tags))
    order = np.argsort(keys[0], kind="stable")
    for key in keys[1:]:
        order = order[np.argsort(key[order], kind="stable")]
    starts = np.zeros(len(table), bool)
    starts[:1] = True
    for key in keys:
        ordered = key[order]
        starts[1:] |= ordered[1:] != ordered[:-1]
    return order, starts


def group_codes(table: pa.Table, names: Sequence[str]) -> Integers:
    """A small number for each row's values in these columns, which sorts as they do."""
    codes, count = np.zeros(len(table), np.int64), 1
    for name in names:
        if name not in table.column_names:
            continue
        values = table[name].dictionary_encode().unify_dictionaries().combine_chunks()
        ranks = np.append(pc.rank(values.dictionary, tiebreaker="dense"), np.uint64(0))
        codes = codes * len(ranks) + ranks.astype(np.int64)[values.indices.fill_null(-1)]
        count *= len(ranks)
        if count > 2**16:
            distinct, codes = np.unique(codes, return_inverse=True)
            count = len(distinct)
    # numpy sorts 16-bit integers by radix, several times faster.
    return codes.astype(np.uint16) if count <= 2**16 else codes
